"""The array type alias and array utilities shared by all layers."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from salstream.geometry import Size

Array = NDArray[Any]


def get_size(array: Array) -> Size:
    """Return the (width, height) of `array`."""
    return array.shape[1], array.shape[0]


def compute_size_for_area(reference_size: Size, pixel_count: float, multiple: int = 1) -> Size:
    """Return a size with about `pixel_count` pixels and the aspect ratio of `reference_size`.

    The aspect ratio is clamped to [1/6, 6]. Both sides are rounded to a multiple of `multiple`.
    """
    aspect_ratio = min(max(reference_size[0] / reference_size[1], 1 / 6), 6)
    width, height = (pixel_count * aspect_ratio) ** 0.5, (pixel_count / aspect_ratio) ** 0.5
    return round(width / multiple) * multiple, round(height / multiple) * multiple


def resize_array(array: Array, size: Size) -> Array:
    """Resize `array` to `size` without aliasing.

    Repeated 2x downsampling is many times faster than OpenCV's general area filter.
    """
    while True:
        width, height = get_size(array)
        if width < 2 * size[0] or height < 2 * size[1]:
            break
        even_sized = array[: height & ~1, : width & ~1]
        array = cv2.resize(even_sized, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    return array if (width, height) == size else cv2.resize(array, size)


def compute_magnitude(x: Array, y: Array) -> Array:
    """Return the element-wise magnitude of the vectors (`x`, `y`).

    `cv2.magnitude` is not used: its rounding depends on memory alignment, so maps would not be
    reproducible.
    """
    squares: Array = x * x + y * y
    return np.sqrt(squares)


def compute_channel_max(image: Array) -> Array:
    """Return the per-pixel maximum of the first three channels, faster than `max(axis=-1)`."""
    # mypy takes minutes to resolve NumPy's overloads if these calls are nested.
    first, second, third = image[..., 0], image[..., 1], image[..., 2]
    maximum: Array = np.maximum(first, second)
    return np.maximum(maximum, third)


def normalize_range(values: Array, min_range: float = 1e-6) -> Array:
    """Min-max normalize `values` to float32 in [0, 1].

    The divisor is at least `min_range`, so that low-amplitude noise is not amplified.
    """
    minimum = values.min()
    return np.asarray((values - minimum) / max(values.max() - minimum, min_range), np.float32)


def to_uint8(values: Array) -> Array:
    """Convert `values` from floats in [0, 1] to uint8 in [0, 255]."""
    return cv2.convertScaleAbs(values, alpha=255)
