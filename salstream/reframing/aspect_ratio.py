"""Aspect ratio calculations for crops and output panels."""

import math

from salstream.geometry import Size

type AspectRatio = tuple[float, float]
"""Relative width and height, such as (9, 16)."""

PORTRAIT_ASPECT_RATIO: AspectRatio = (9, 16)

_ROUNDING_TOLERANCE_PIXELS = 2  # error from rounding both sides to even numbers
_DISTORTION_TOLERANCE_FRACTION = 0.012  # a smaller distortion is not visible


def compute_largest_crop(size: Size, aspect_ratio: AspectRatio) -> Size:
    """Return the largest size of `aspect_ratio` within `size`, with even sides for 4:2:0 chroma."""
    scale = min(size[0] / aspect_ratio[0], size[1] / aspect_ratio[1])
    width, height = (
        max(min(2 * round(side * scale / 2), max_side & ~1), min(max_side, 2))
        for side, max_side in zip(aspect_ratio, size, strict=True)
    )
    return width, height


def get_pan_axis(size: Size, aspect_ratio: AspectRatio) -> int:
    """Return the axis along which the largest crop can move: 0 for x, 1 for y."""
    return int(size[0] / aspect_ratio[0] < size[1] / aspect_ratio[1])


def has_same_aspect_ratio(size: AspectRatio, other: AspectRatio) -> bool:
    """Return True if `size` scales to `other` without visible distortion. Both are in pixels."""
    distortion = abs(math.log(size[0] * other[1] / (size[1] * other[0])))
    return distortion <= max(
        _ROUNDING_TOLERANCE_PIXELS / min(*size, *other), _DISTORTION_TOLERANCE_FRACTION
    )
