"""Sends frames to a virtual camera at a constant rate, independent of the source's rate."""

import threading
from contextlib import ExitStack
from time import monotonic
from typing import Self

from salstream.arrays import Array
from salstream.frame import PlanarImage
from salstream.imgproc.letterbox import letterbox_image
from salstream.media.display.virtual_camera import VirtualCamera
from salstream.preview.session import RenderedFrame


class VirtualCameraOutput:
    def __init__(self, camera: VirtualCamera) -> None:
        self._camera, self._stop = camera, threading.Event()
        self._latest_image: PlanarImage | None = None
        self._error: Exception | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._stack.close()

    def show_frame(self, rendered: RenderedFrame | None) -> None:
        if self._error:
            raise self._error
        if rendered is None:
            return
        is_first_frame, self._latest_image = self._latest_image is None, rendered.image
        if is_first_frame:
            self._camera.open_device(rendered.frame.image.size)
            self._stack.callback(self._camera.close)
            sender_thread = threading.Thread(
                target=self._send_frames, name="salstream-virtual-camera", daemon=True
            )
            sender_thread.start()
            self._stack.callback(sender_thread.join)

    def _send_frames(self) -> None:
        deadline, interval = monotonic(), 1 / self._camera.fps
        cached_conversion: tuple[PlanarImage, Array] | None = None
        try:
            while not self._stop.wait(deadline - monotonic()) and (image := self._latest_image):
                if cached_conversion is None or cached_conversion[0] is not image:
                    cached_conversion = image, letterbox_image(image, self._camera.size).to_bgr()
                self._camera.send_frame(cached_conversion[1])
                deadline = max(
                    deadline + interval, monotonic()
                )  # avoids a burst of frames after a delay
        except Exception as error:
            self._error = error
