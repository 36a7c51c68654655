"""Camera capture and enumeration. This is the only module that uses `cv2.VideoCapture`."""

import logging
import os
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from time import monotonic, sleep
from typing import Any, NamedTuple

import cv2

from salstream.arrays import Array
from salstream.errors import InputError
from salstream.frame import BgrImage, Frame
from salstream.geometry import Size
from salstream.media.capture.connection import ConnectionSettings

logger = logging.getLogger(__name__)
_IS_LINUX, _IS_MACOS = sys.platform == "linux", sys.platform == "darwin"
_STALL_SECONDS = 0.5
_PERMISSION_ATTEMPT_COUNT, _PERMISSION_RETRY_SECONDS = 10, 3.0


class CameraInfo(NamedTuple):
    number: int
    name: str
    size: Size | None
    """(width, height) in pixels, or None if the camera cannot be opened."""


class Camera:
    is_live = True
    is_mirrored = True

    def __init__(
        self,
        device: int | str,
        size: Size | None,
        fps: float | None,
        connection: ConnectionSettings,
    ) -> None:
        self.name = f"camera {device}"
        self._device, self._size, self._fps, self._connection = device, size, fps, connection
        self._last_frame_time: float | None = None
        if _IS_MACOS:
            self._request_permission()

    @property
    def status(self) -> str | None:
        is_streaming = (
            self._last_frame_time and monotonic() - self._last_frame_time < _STALL_SECONDS
        )
        return None if is_streaming else "waiting for the camera"

    def _request_permission(self) -> None:
        """Trigger the macOS camera permission prompt, and retry until access is granted.

        macOS prompts only on the main thread, and OpenCV fails without waiting for the response.
        """
        for attempt in range(_PERMISSION_ATTEMPT_COUNT):
            capture = _open_capture(self._device)
            is_opened = capture.isOpened()
            capture.release()
            if is_opened:
                return
            if not attempt:
                logger.warning("%s: waiting for camera permission", self.name)
            sleep(_PERMISSION_RETRY_SECONDS)
        raise InputError(f"{self.name}: {_describe_open_failure(self._device)}")

    def read_frames(self, stop: threading.Event) -> Generator[Frame]:
        capture = _open_capture(self._device)
        try:
            if not capture.isOpened():
                raise InputError(f"{self.name}: {_describe_open_failure(self._device)}")
            # Without MJPG, USB cameras are limited to 5 or 10 fps at 720p.
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            if self._size:
                capture.set(cv2.CAP_PROP_FRAME_WIDTH, self._size[0])
                capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self._size[1])
            if self._fps:
                capture.set(cv2.CAP_PROP_FPS, self._fps)
            yield from self._read_capture(capture, stop)
        finally:
            capture.release()

    def _read_capture(self, capture: cv2.VideoCapture, stop: threading.Event) -> Generator[Frame]:
        start_time, indices = None, count()
        deadline = monotonic() + self._connection.open_timeout
        while not stop.is_set():
            image, now = _read_image(capture), monotonic()
            if image is not None:
                start_time, self._last_frame_time = start_time or now, now
                deadline = now + self._connection.read_timeout
                yield Frame(BgrImage(image), next(indices), now - start_time, arrival_time=now)
            elif now > deadline:
                reason = (
                    "capture stopped, or the camera was unplugged"
                    if start_time
                    else "no frames received; another program may be using it"
                )
                raise InputError(f"{self.name}: {reason}")
            else:
                stop.wait(0.02)  # the first reads fail on some cameras


def _read_image(capture: cv2.VideoCapture) -> Array | None:
    try:
        with _suppress_opencv_logs():
            success, image = capture.read()
    except cv2.error:  # an empty MJPG buffer fails an assertion in the JPEG decoder
        return None
    return image if success else None


def cameras() -> list[CameraInfo]:
    """List the cameras of this machine.

    Returns
    -------
    list of CameraInfo
        Named tuples, in ascending order of `number`:

        - `number` (int): the source argument for `live` and `stream`.
        - `name` (str): the device name on Linux, otherwise "camera N".
        - `size` (tuple of int or None): (width, height) in pixels, or None if the camera
          cannot be opened.

    Notes
    -----
    Each camera is opened briefly. Without ``/dev/video*`` devices, numbers 0 to 3 are probed.
    """
    camera_infos = []
    for number in _list_device_numbers() or range(4):
        capture = _open_capture(number)
        size = (
            int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)),
            int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)),
        )
        name = _read_sysfs_attribute(number, "name")
        if capture.isOpened() or name:
            camera_infos.append(
                CameraInfo(number, name or f"camera {number}", size if capture.isOpened() else None)
            )
        capture.release()
    return camera_infos


def find_first_camera() -> int:
    return min(_list_device_numbers(), default=0)


def _list_device_numbers() -> list[int]:
    """Return the V4L2 device numbers, excluding metadata devices (sysfs `index` other than 0)."""
    numbers = sorted(
        int(path.name[5:]) for path in Path("/dev").glob("video[0-9]*") if path.name[5:].isdigit()
    )
    return [number for number in numbers if _read_sysfs_attribute(number, "index") in ("0", None)]


def _read_sysfs_attribute(number: int, name: str) -> str | None:
    try:
        return (
            Path(f"/sys/class/video4linux/video{number}/{name}").read_text(errors="replace").strip()
        )
    except OSError:
        return None


def _open_capture(device: int | str) -> cv2.VideoCapture:
    # The default timeout blocks a read from a stalled V4L2 camera for 10 s.
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "1")
    with _suppress_opencv_logs():
        return cv2.VideoCapture(device, cv2.CAP_V4L2 if _IS_LINUX else cv2.CAP_ANY)


@contextmanager
def _suppress_opencv_logs() -> Iterator[None]:
    """Disable OpenCV's warnings, which duplicate the errors that this module raises."""
    logging_module: Any = getattr(
        cv2.utils, "logging", cv2
    )  # opencv-python 4.12 has cv2.setLogLevel
    previous_level = logging_module.setLogLevel(0)
    try:
        yield
    finally:
        logging_module.setLogLevel(previous_level)


def _describe_open_failure(device: int | str) -> str:
    if not _IS_LINUX:
        return "missing, in use, or not allowed in the system's privacy settings"
    path = f"/dev/video{device}" if isinstance(device, int) else device
    if not os.path.exists(path):
        return "not found; `salstream cameras` lists the cameras"
    if not os.access(path, os.R_OK | os.W_OK):
        return "permission denied; add your user to the group `video`"
    return "can't open the device: another program is using it, or it is not a camera"
