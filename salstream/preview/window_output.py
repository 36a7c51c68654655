"""The window preview: the frame, a status overlay and keyboard shortcuts."""

import textwrap
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.errors import OutputError
from salstream.frame import PlanarImage
from salstream.media.display.window import Window
from salstream.preview.session import KEY_BINDINGS, LiveSession, RenderedFrame

_HELP_LINES = (
    "s  next style",
    "m  next method",
    "o  motion on or off",
    "t  temporal prior on or off",
    "space  pause",
    "p  save a snapshot",
    "h  this help",
    "q  quit",
)
_CONFIRMATION_HELP = "y  apply it   s, m  next   other keys  cancel"


class WindowOutput:
    def __init__(
        self, window: Window, session: LiveSession, save_image: Callable[[PlanarImage, Path], None]
    ) -> None:
        """`save_image` writes a snapshot or raises OutputError."""
        self._window, self._session, self._save_image = window, session, save_image
        self._displayed_state: object = None

    def show_frame(self, rendered: RenderedFrame | None) -> None:
        session, state = self._session, self._session.get_state()
        displayed_state = session.displayed_frame, state, session.is_help_visible
        if displayed_state != self._displayed_state and (
            session.displayed_frame or state["notice"]
        ):
            self._displayed_state = displayed_state
            image = self._copy_displayed_image()
            settings = [
                state["method"],
                state["style"],
                *(f"no {name}" for name in ("motion", "temporal") if not state[name]),
            ]
            _draw_text_lines(
                image,
                [
                    f"{state['fps']} fps   {state['latency']} ms   {state['dropped']} dropped",
                    "   ".join([*settings, "h: help"]),
                    *textwrap.wrap(state["notice"], 60),
                    *textwrap.wrap(state["error"], 60),
                    *((state["warning"], _CONFIRMATION_HELP) if state["warning"] else ()),
                    *(_HELP_LINES if session.is_help_visible else ()),
                ],
            )
            self._window.show_image(image)
        key = self._window.poll_key()
        action = KEY_BINDINGS.get(key.lower(), "cancel") if key else None
        if action and action != "cancel":
            session.apply_action("dismiss")
        if action == "snapshot":
            session.apply_action("cancel")
            self._save_snapshot()
        elif action:
            session.apply_action(action)

    def _copy_displayed_image(self) -> Array:
        """Return a writable BGR copy of the displayed frame, mirrored for a camera."""
        if (displayed := self._session.displayed_frame) is None:
            return np.zeros((360, 640, 3), np.uint8)
        bgr = displayed.image.to_bgr()
        return cv2.flip(bgr, 1) if self._session.source.is_mirrored else bgr.copy()

    def _save_snapshot(self) -> None:
        if self._session.displayed_frame is None:
            return
        path = Path(
            f"salstream-{datetime.now():%Y%m%d-%H%M%S}-{self._session.displayed_frame.frame.index}.png"
        )
        try:
            self._save_image(self._session.displayed_frame.image, path)
            self._session.show_notice(f"saved {path}")
        except OutputError as error:
            self._session.show_notice(str(error))


def _draw_text_lines(image: Array, lines: Sequence[str]) -> None:
    scale = max(image.shape[1] / 1280, image.shape[0] / 900, 0.7) * 0.6
    line_height, font = round(34 * scale), cv2.FONT_HERSHEY_SIMPLEX
    width = max(cv2.getTextSize(line, font, scale, 1)[0][0] for line in lines)
    image[: line_height * len(lines) + line_height // 2, : width + line_height] >>= 2
    for row, line in enumerate(lines, 1):
        cv2.putText(
            image,
            line,
            (line_height // 2, line_height * row),
            font,
            scale,
            (255, 255, 255),
            1,
            cv2.LINE_AA,
        )
