"""Planar images and frames. Video is rendered in its own YUV and converted only on demand."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.geometry import Size, Xywh

type AxisIndex = slice | Array
"""A NumPy index along one axis."""


def view_read_only(array: Array) -> Array:
    """Return `array` itself if it is read-only, or else a read-only view of it."""
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


class PlanarImage(ABC):
    """An image stored as three uint8 planes.

    The first plane has the size of the image. The other two may be subsampled by 2 on both axes.
    """

    size: Size
    alpha: Array | None = None
    icc_profile: bytes | None = None

    @property
    @abstractmethod
    def planes(self) -> list[Array]: ...

    @abstractmethod
    def to_bgr(self) -> Array:
        """Return the full-size image as (H, W, 3) BGR."""

    @abstractmethod
    def to_resized_bgr(self, size: Size) -> Array:
        """Return the image as BGR at `size`, without a full-size color conversion."""

    @abstractmethod
    def sample_thumbnail(self, box: Xywh, size: Size) -> Array:
        """Return the region `box` as BGR at `size`, from 16 samples per output pixel.

        It aliases more than `to_resized_bgr`, but is fast at any image size.
        """

    @abstractmethod
    def convert_from_bgr(self, bgr: Array) -> Array:
        """Convert an (H, W, 3) BGR array to the color space of the planes."""

    @abstractmethod
    def allocate_like(self, size: Size) -> Self:
        """Return an uninitialized image of `size` with the same type and color space."""

    def make_read_only(self) -> None:
        """Make every array of this image read-only, without copying it."""
        self.planes[:] = map(view_read_only, self.planes)
        if self.alpha is not None:
            self.alpha = view_read_only(self.alpha)

    def convert_color(self, color: tuple[int, int, int]) -> list[int]:
        """Return the value in each plane of the BGR `color`."""
        return list(self.convert_from_bgr(np.array([[color]], np.uint8)).ravel().tolist())

    def sample_luma(self, rows: AxisIndex, columns: AxisIndex) -> Array:
        """Return the uint8 luma at `rows` and `columns`, with black at 0.

        This implementation assumes limited-range luma.
        """
        return np.asarray(np.maximum(self.planes[0][rows, columns], 16) - 16)

    def get_guide(self) -> Array:
        """Return the full-size guide image: luma or BGR, whichever needs no conversion."""
        return self.planes[0]

    def to_guide_luma(self, bgr: Array) -> Array:
        """Convert an (H, W, 3) BGR array to luma in the value range of `get_guide`."""
        return self.convert_from_bgr(bgr)[..., 0]

    def get_plane_views(self, box: Xywh) -> list[Array]:
        """Return a view of the region `box` in each plane."""
        x, y, width, height = box
        subsampling_factors = (
            1 if plane.shape == self.planes[0].shape else 2 for plane in self.planes
        )
        return [
            plane[y // factor : -(-(y + height) // factor), x // factor : -(-(x + width) // factor)]
            for plane, factor in zip(self.planes, subsampling_factors, strict=True)
        ]

    def get_region(self, box: Xywh) -> Self:
        """Return the region `box` for reading. It may share memory with this image."""
        return self if box[2:] == self.size else self.crop_copy(*box[:2], box[2:])

    def copy(self) -> Self:
        return self.crop_copy(0, 0, self.size)

    def crop_copy(self, x: int, y: int, size: Size) -> Self:
        """Copy the region of `size` at (`x`, `y`). Odd offsets interpolate chroma."""
        cropped = self.allocate_like(size)
        for source, target in zip(self.planes, cropped.planes, strict=True):
            factor = 1 if source.shape == self.planes[0].shape else 2
            (width, height), left, top = get_size(target), x // factor, y // factor
            if x % factor or y % factor:
                center = x / 2 + (width - 1) / 2, y / 2 + (height - 1) / 2
                target[:] = cv2.getRectSubPix(source, (width, height), center)
            else:
                target[:] = source[top : top + height, left : left + width]
        if self.alpha is not None:
            cropped.alpha = self.alpha[y : y + size[1], x : x + size[0]].copy()
        return cropped


class BgrImage(PlanarImage):
    """An image from OpenCV, a camera or an image file, with blue, green and red planes."""

    def __init__(
        self, bgr: Array, alpha: Array | None = None, icc_profile: bytes | None = None
    ) -> None:
        self.icc_profile = icc_profile
        """The image file's ICC profile. Without it, wide-gamut images appear desaturated."""
        self._bgr, self.alpha, self.size = bgr, alpha, get_size(bgr)

    @cached_property
    def planes(self) -> list[Array]:
        planes: list[Array] = list(cv2.split(self._bgr))
        return planes if self._bgr.flags.writeable else list(map(view_read_only, planes))

    def make_read_only(self) -> None:
        self._bgr = view_read_only(self._bgr)
        if "planes" in vars(self):  # otherwise they are split on first use
            super().make_read_only()
        elif self.alpha is not None:
            self.alpha = view_read_only(self.alpha)

    def to_bgr(self) -> Array:
        return cv2.merge(self.planes) if "planes" in vars(self) else self._bgr

    def to_resized_bgr(self, size: Size) -> Array:
        return resize_array(self.flatten_alpha(), size)

    def sample_luma(self, rows: AxisIndex, columns: AxisIndex) -> Array:
        return cv2.cvtColor(self.flatten_alpha()[rows, columns], cv2.COLOR_BGR2GRAY)

    def get_guide(self) -> Array:
        return self.flatten_alpha()

    def to_guide_luma(self, bgr: Array) -> Array:
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)

    def sample_thumbnail(self, box: Xywh, size: Size) -> Array:
        x, y, width, height = box
        region = self.flatten_alpha()[y : y + height, x : x + width]
        return resize_array(cv2.resize(region, (2 * size[0], 2 * size[1])), size)

    def get_region(self, box: Xywh) -> Self:
        x, y, width, height = box
        window = np.s_[y : y + height, x : x + width]
        alpha = None if self.alpha is None else self.alpha[window]
        return type(self)(self.to_bgr()[window], alpha, self.icc_profile)

    def flatten_alpha(self) -> Array:
        """Return BGR composited over white, so that colors of transparent pixels have no effect."""
        if self.alpha is None:
            return self.to_bgr()
        inverted = cv2.multiply(~self.to_bgr(), cv2.merge([self.alpha] * 3), scale=1 / 255)
        return cv2.bitwise_not(inverted)

    def convert_from_bgr(self, bgr: Array) -> Array:
        return bgr

    def allocate_like(self, size: Size) -> Self:
        image = type(self)(np.empty((size[1], size[0], 3), np.uint8), icc_profile=self.icc_profile)
        image.planes = list(np.empty((3, size[1], size[0]), np.uint8))
        return image


@dataclass(frozen=True)
class Frame:
    """An image with its frame index, timestamp and duration. Times are in seconds."""

    image: PlanarImage
    index: int = 0
    time: float = 0.0
    duration: float = 0.0
    arrival_time: float = 0.0
    """The `time.monotonic` value at which a live source delivered the frame."""
