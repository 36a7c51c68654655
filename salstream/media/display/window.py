"""An OpenCV desktop window. On macOS, every call must be on the main thread."""

import subprocess
import sys
from typing import Self

import cv2

from salstream.arrays import Array, get_size
from salstream.errors import SetupError

_TITLE = "salstream"
_ALTERNATIVES_HINT = "use --web or --no-window"
_PROBE_SCRIPT = "import cv2; cv2.namedWindow('probe')"


class Window:
    def __init__(self) -> None:
        module_names = list(sys.modules)
        if sys.platform == "linux" and "av" in module_names[: module_names.index("cv2")]:
            raise SetupError(
                "a window would hang, because av was imported before cv2: import cv2 first"
            )
        # Without a display OpenCV aborts the process, so probe in a subprocess.
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE_SCRIPT], capture_output=True, check=False
        )
        if probe.returncode:
            reason = (
                "this OpenCV build has no GUI support"
                if b"not implemented" in probe.stderr
                else "there is no display"
            )
            raise SetupError(f"can't open a window: {reason}; {_ALTERNATIVES_HINT}")
        self._is_open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_open:
            cv2.destroyAllWindows()
            cv2.waitKey(1)

    def show_image(self, image: Array) -> None:
        if not self._is_open:
            cv2.namedWindow(
                _TITLE, cv2.WINDOW_NORMAL | cv2.WINDOW_KEEPRATIO | cv2.WINDOW_GUI_NORMAL
            )
            width, height = get_size(image)
            scale = min(max(640 / width, 1), 1280 / width, 900 / height)
            cv2.resizeWindow(_TITLE, round(width * scale), round(height * scale))
            self._is_open = True
        cv2.imshow(_TITLE, image)

    def poll_key(self) -> str | None:
        """Return the pressed key, or None. Closing the window returns Escape."""
        if not self._is_open:
            return None
        key_code = cv2.waitKey(1)
        try:
            # On macOS the window has no close button, and is not visible while minimized.
            is_hidden = cv2.getWindowProperty(_TITLE, cv2.WND_PROP_VISIBLE) == 0
            is_closed = is_hidden and sys.platform != "darwin"
        except cv2.error:
            is_closed = True
        return "\x1b" if is_closed else chr(key_code & 0xFF) if key_code >= 0 else None
