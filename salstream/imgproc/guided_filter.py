"""Edge-aware upsampling of a map with a guided filter (He et al. 2010)."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array, to_uint8
from salstream.geometry import Size

_WINDOW_SIZE = 5, 5
_NOISE_VARIANCE = 80.0  # regularization in squared gray levels; weaker texture is ignored
# The filter blurs edges. A sigmoid sharpens them again and preserves the order of low values.
_SIGMOID = np.tanh(np.linspace(-2.5, 2.5, 256))
SHARPENING_LUT_FLOAT = ((_SIGMOID / _SIGMOID[-1] + 1) / 2).astype(np.float32)
SHARPENING_LUT_UINT8 = to_uint8(SHARPENING_LUT_FLOAT)
# The uint8 lookup table maps values below `_MIN_POSTERIOR` to 0. The filter spreads a value by
# `_FILTER_RADIUS_PIXELS` at the posterior's resolution.
_MIN_POSTERIOR, _FILTER_RADIUS_PIXELS = 0.03, 4
_DOWNSCALE_THRESHOLDS_PIXELS = 1024 * 576, 2048 * 1152
type ArraySlices = tuple[slice, ...]
"""The row slice and the column slice of a rectangular region."""


class GuidedFilterCoefficients(NamedTuple):
    slope: Array
    offset: Array
    foreground_slices: ArraySlices | None
    """The region outside which the map is 0. None if it is 0 everywhere."""

    def upsample_map(self, guide: Array, lookup_table: Array, output: Array) -> None:
        """Write the upsampled map, mapped through `lookup_table`, to the zero-filled `output`.

        `guide` is the full-size image, as luma or BGR. The filter's resolution is halved for each
        of `_DOWNSCALE_THRESHOLDS_PIXELS` that it exceeds.
        """
        if self.foreground_slices is None:
            return
        filter_size = get_size(output)
        for max_pixels in _DOWNSCALE_THRESHOLDS_PIXELS:
            if filter_size[0] * filter_size[1] > max_pixels:
                filter_size = filter_size[0] // 2, filter_size[1] // 2
        slices = _scale_slices(self.foreground_slices, get_size(self.slope), filter_size)
        slope, offset = (
            cv2.resize(coefficient, filter_size)[slices]
            for coefficient in (self.slope, self.offset)
        )
        gray, target = (
            array[_scale_slices(slices, filter_size, get_size(array))] for array in (guide, output)
        )
        gray = gray if gray.ndim == 2 else cv2.cvtColor(gray, cv2.COLOR_BGR2GRAY)
        # Blurring keeps fine texture, such as fabric, from adding noise to the map.
        gray = cv2.GaussianBlur(resize_array(gray, get_size(slope)), (3, 3), 0)
        values = cv2.multiply(slope, gray, slope, dtype=cv2.CV_32F)
        levels = cv2.addWeighted(values, 255, offset, 255, 0, dtype=cv2.CV_8U)
        cv2.resize(cv2.LUT(levels, lookup_table), get_size(target), target)


def _scale_slices(slices: ArraySlices, source_size: Size, target_size: Size) -> ArraySlices:
    """Scale `slices` from `source_size` to `target_size`, rounding outward so none is empty."""
    return tuple(
        slice(
            axis_slice.start * target_length // source_length,
            -(-axis_slice.stop * target_length // source_length),
        )
        for axis_slice, source_length, target_length in zip(
            slices, source_size[::-1], target_size[::-1], strict=True
        )
    )


class GuidedFilter:
    """Models the map as a local linear function of luma.

    The coefficients are fitted lazily at the posterior's resolution and applied at full resolution.
    They remain valid for a frame with small motion, where the map's edges follow the image's.
    """

    def __init__(self, posterior: Array, image: Array) -> None:
        """`image` is the downscaled BGR image from which `posterior` was computed."""
        self._posterior, self._image = posterior, image
        self._coefficients: GuidedFilterCoefficients | None = None

    def fit_coefficients(
        self, convert_to_luma: Callable[[Array], Array]
    ) -> GuidedFilterCoefficients:
        """Return the cached coefficients. `convert_to_luma` maps BGR to the guide's luma."""
        if self._coefficients is None:
            posterior = self._posterior
            guide = (
                convert_to_luma(resize_array(self._image, get_size(posterior))).astype(np.float32)
                - 128
            )
            guide_mean, posterior_mean = (
                cv2.blur(guide, _WINDOW_SIZE),
                cv2.blur(posterior, _WINDOW_SIZE),
            )
            variance = (
                cv2.blur(guide * guide, _WINDOW_SIZE) - guide_mean * guide_mean + _NOISE_VARIANCE
            )
            slope = (
                cv2.blur(guide * posterior, _WINDOW_SIZE) - guide_mean * posterior_mean
            ) / variance
            offset = cv2.blur(posterior_mean - slope * (guide_mean + 128), (3, 3))
            self._coefficients = GuidedFilterCoefficients(
                cv2.blur(slope, (3, 3)), offset, _find_foreground_slices(posterior)
            )
        return self._coefficients


def _find_foreground_slices(posterior: Array) -> ArraySlices | None:
    x, y, width, height = cv2.boundingRect((posterior > _MIN_POSTERIOR).view(np.uint8))
    if not width:
        return None
    return tuple(
        slice(
            max(start - _FILTER_RADIUS_PIXELS, 0),
            min(start + length + _FILTER_RADIUS_PIXELS, axis_length),
        )
        for start, length, axis_length in zip((y, x), (height, width), posterior.shape, strict=True)
    )
