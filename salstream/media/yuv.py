"""Video frames stored as YUV planes, the format of decoder output and encoder input."""

import threading
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from salstream.arrays import Array, resize_array
from salstream.frame import PlanarImage
from salstream.geometry import Size, Xywh

BT709, UNSPECIFIED, BT2020 = 1, 2, 9
# The luma coefficients (Kr, Kb) by ITU-T H.273 matrix code. Other codes use BT.601, as in FFmpeg.
_LUMA_COEFFICIENTS = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    BT2020: (0.2627, 0.0593),
}
_thread_local = threading.local()


@dataclass(frozen=True)
class ColorSpec:
    """The color space of YUV planes, as ITU-T H.273 codes. The range is always limited."""

    matrix: int = BT709
    primaries: int = BT709
    transfer: int = BT709

    def apply_tags(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        target.colorspace, target.color_range = self.matrix, ColorRange.MPEG
        target.color_primaries, target.color_trc = self.primaries, self.transfer


@cache
def get_yuv_matrices(matrix: int) -> tuple[Array, Array]:
    """Return the 3x4 affine transforms (BGR to YUV, YUV to BGR) for the H.273 code `matrix`.

    Both color spaces are 8-bit, and YUV has limited range.
    """
    red_weight, blue_weight = _LUMA_COEFFICIENTS.get(matrix, (0.299, 0.114))
    luma_weights = np.array([blue_weight, 1 - red_weight - blue_weight, red_weight])
    bgr_to_yuv = np.eye(4)
    bgr_to_yuv[:3, :3] = [
        luma_weights * 219 / 255,
        (np.array([1, 0, 0]) - luma_weights) / (1 - blue_weight) * 112 / 255,
        (np.array([0, 0, 1]) - luma_weights) / (1 - red_weight) * 112 / 255,
    ]
    bgr_to_yuv[:3, 3] = 16, 128, 128
    return bgr_to_yuv[:3], np.linalg.inv(bgr_to_yuv)[:3]


def get_planes(frame: av.VideoFrame, dtype: type = np.uint8) -> list[Array]:
    """Return the planes of `frame` as 2-D array views, without row padding."""
    return [
        np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]


def get_reformatter(purpose: str) -> VideoReformatter:
    """Return the calling thread's cached reformatter for the key `purpose`.

    Initializing a reformatter takes longer than converting a frame, and it is not thread-safe.
    """
    return vars(_thread_local).setdefault(purpose, VideoReformatter())


class YuvImage(PlanarImage):
    """An 8-bit YUV 4:2:0 image.

    The decoder may still use `av_frame` as a reference frame, so draw only on copies.
    """

    def __init__(self, frame: av.VideoFrame, color_spec: ColorSpec) -> None:
        self.av_frame, self.color_spec, self.size = frame, color_spec, (frame.width, frame.height)

    @classmethod
    def from_image(cls, image: PlanarImage) -> YuvImage:
        if isinstance(image, YuvImage):
            return image
        frame = av.VideoFrame.from_ndarray(image.to_bgr(), "bgr24")
        converted = get_reformatter("from-bgr").reformat(
            frame,
            format="yuv420p",
            dst_colorspace=BT709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        return cls(converted, ColorSpec())

    @classmethod
    def allocate_empty(cls, size: Size, color_spec: ColorSpec) -> Self:
        frame = av.VideoFrame(*size, "yuv420p")
        color_spec.apply_tags(frame)
        return cls(frame, color_spec)

    @cached_property
    def planes(self) -> list[Array]:
        return get_planes(self.av_frame)

    def to_bgr(self) -> Array:
        converted = get_reformatter("to-bgr").reformat(self.av_frame, format="bgr24", threads=1)
        return np.ascontiguousarray(converted.to_ndarray())

    def to_resized_bgr(self, size: Size) -> Array:
        return self._convert_planes_to_bgr([resize_array(plane, size) for plane in self.planes])

    def sample_thumbnail(self, box: Xywh, size: Size) -> Array:
        luma, *chroma = self.get_plane_views(box)
        luma = resize_array(cv2.resize(luma, (2 * size[0], 2 * size[1])), size)
        return self._convert_planes_to_bgr([luma, *(cv2.resize(plane, size) for plane in chroma)])

    def _convert_planes_to_bgr(self, planes: list[Array]) -> Array:
        return cv2.transform(cv2.merge(planes), get_yuv_matrices(self.color_spec.matrix)[1])

    def convert_from_bgr(self, bgr: Array) -> Array:
        return cv2.transform(bgr, get_yuv_matrices(self.color_spec.matrix)[0])

    def allocate_like(self, size: Size) -> Self:
        return self.allocate_empty(size, self.color_spec)
