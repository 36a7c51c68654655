"""Virtual camera device. This is the only module that uses pyvirtualcam."""

import sys

from salstream.arrays import Array
from salstream.errors import OutputError, SetupError, describe_error, import_extra
from salstream.geometry import Size

_DRIVER_INSTRUCTIONS = {
    "linux": "install v4l2loopback, and run sudo modprobe v4l2loopback exclusive_caps=1",
    "darwin": "install OBS Studio 30 or later, and start and stop its virtual camera once",
    "win32": "install OBS Studio, and leave its own virtual camera stopped",
}


class VirtualCamera:
    def __init__(self, fps: float) -> None:
        self._pyvirtualcam = import_extra("pyvirtualcam", "virtual-camera")
        self.fps = fps

    def open_device(self, size: Size) -> None:
        # The drivers use chroma-subsampled YUV, which requires even dimensions.
        self.size: Size = size[0] + size[0] % 2, size[1] + size[1] % 2
        try:
            self._device = self._pyvirtualcam.Camera(
                *self.size, self.fps, fmt=self._pyvirtualcam.PixelFormat.BGR
            )
        except RuntimeError as error:  # pyvirtualcam's wrapper for the errors of all backends
            instructions = _DRIVER_INSTRUCTIONS.get(
                sys.platform, "this platform has no supported driver"
            )
            raise SetupError(f"no virtual camera is available: {instructions}") from error

    def send_frame(self, bgr: Array) -> None:
        try:
            self._device.send(bgr)
        except RuntimeError as error:
            raise OutputError(f"virtual camera: {describe_error(error)}") from error

    def close(self) -> None:
        self._device.close()
