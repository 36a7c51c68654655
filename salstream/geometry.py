"""The box type and its IoU. Python floats are used: NumPy is ten times slower on four values."""

from collections.abc import Sequence
from typing import NamedTuple

type Point = tuple[float, float]
Size = tuple[int, int]
"""Width and height, in pixels."""
Xywh = tuple[int, int, int, int]
"""The box format of the public API and output files: x, y, width and height, in pixels.

It has no operations. Convert it with `Box.from_xywh` and back with `to_pixel_box`.
"""


class Box(NamedTuple):
    """An axis-aligned box, in pixels or in fractions of an image."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def from_xywh(cls, box: Sequence[float]) -> Box:
        x, y, width, height = box
        return cls(x, y, x + width, y + height)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top)

    @property
    def center(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def contains_point(self, point: Point) -> bool:
        return self.left < point[0] < self.right and self.top < point[1] < self.bottom

    def normalize_to(self, size: Point) -> Box:
        """Return this box in fractions of an image of `size`, clipped to [0, 1]."""
        pairs = zip(self, size * 2, strict=True)
        return Box(*(min(max(edge / length, 0), 1) for edge, length in pairs))

    def translate_by(self, offset: Point, scale: float = 1) -> Box:
        """Return this box translated by `offset * scale`."""
        dx, dy = offset[0] * scale, offset[1] * scale
        return Box(self.left + dx, self.top + dy, self.right + dx, self.bottom + dy)

    def expand_by(self, margin: float) -> Box:
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def compute_gap(self, other: Box) -> float:
        """Return the larger of the horizontal and vertical gaps to `other`; negative on overlap."""
        return -min(self._compute_intersection_size(other))

    def compute_fraction_inside(self, other: Box) -> float:
        """Return the fraction of this box's area that is inside `other`."""
        width, height = self._compute_intersection_size(other)
        return max(width, 0) * max(height, 0) / self.area

    def compute_iou(self, other: Box) -> float:
        """Return the intersection over union, in [0, 1]; 0 if both boxes are empty."""
        width, height = self._compute_intersection_size(other)
        intersection = max(width, 0) * max(height, 0)
        return intersection / (self.area + other.area - intersection) if intersection else 0.0

    def compute_overlap_coefficient(self, other: Box) -> float:
        """Return the intersection area divided by the area of the smaller box."""
        return max(self.compute_fraction_inside(other), other.compute_fraction_inside(self))

    def estimate_translation(self, other: Box, center_weight: float = 0) -> Point:
        """Return the (dx, dy) from this box to `other`, ignoring growth on one side only.

        Each component is the median of three values: the displacements of the two opposite edges,
        and the displacement of the center multiplied by `center_weight`.
        """
        left, top, right, bottom = (
            after - before for before, after in zip(self, other, strict=True)
        )
        return (
            sorted((left, right, center_weight * (left + right) / 2))[1],
            sorted((top, bottom, center_weight * (top + bottom) / 2))[1],
        )

    def _compute_intersection_size(self, other: Box) -> Point:
        return (
            min(self.right, other.right) - max(self.left, other.left),
            min(self.bottom, other.bottom) - max(self.top, other.top),
        )


def to_pixel_box(box: Box, region: Xywh) -> Xywh:
    """Convert `box`, in fractions of `region`, to frame pixels. Its sides are at least 1."""
    x, y, width, height = region
    left, top = round(box.left * width), round(box.top * height)
    right, bottom = round(box.right * width), round(box.bottom * height)
    left, top = min(left, width - 1), min(top, height - 1)
    return x + left, y + top, max(right - left, 1), max(bottom - top, 1)
