"""The crop boxes of a video, with interpolation between the specified frames."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from salstream.arrays import Array
from salstream.frame import Frame, PlanarImage
from salstream.geometry import Size, Xywh
from salstream.reframing.aspect_ratio import has_same_aspect_ratio
from salstream.reframing.compositing import compose_panels


def allocate_boxes(frame_count: int) -> Array:
    """Return zeros of shape (frame_count, 2, 4): x, y, width and height of two panels per frame.

    The second panel stays 0 unless the frame has the split layout.
    """
    return np.zeros((frame_count, 2, 4), np.uint16)


@dataclass(frozen=True)
class CropTrack:
    frames: Array
    """Ascending frame indices. Boxes are interpolated in gaps and constant beyond both ends."""
    boxes: Array
    """One row per entry of `frames`, in the format of `allocate_boxes`."""
    size: Size
    """The output size."""

    def render_frame(self, frame: Frame) -> PlanarImage:
        """Render the boxes of `frame.index`. Frames may be skipped or rendered in any order."""
        return compose_panels(frame.image, self.get_boxes(frame.index), self.size)

    def get_boxes(self, index: int) -> list[Xywh]:
        row = max(bisect_right(self.frames, index) - 1, 0)
        panels = self.boxes[row]
        if index > self.frames[row] and self._can_interpolate(row):
            panels = self._interpolate_boxes(row, index)
        return [(x, y, width, height) for x, y, width, height in panels.tolist() if width]

    def _can_interpolate(self, row: int) -> bool:
        """Return True if `row` and the next row have the same layout. A layout change is a cut."""
        if not 0 <= row < len(self.frames) - 1:
            return False
        before, after = self.boxes[row : row + 2, :, 2:].tolist()
        return all(
            has_same_aspect_ratio(size, next_size)
            if size[0] and next_size[0]
            else size == next_size
            for size, next_size in zip(before, after, strict=True)
        )

    def _interpolate_boxes(self, row: int, index: int) -> Array:
        """Evaluate a monotone cubic (Fritsch-Carlson): no stop at rows in a pan, no overshoot."""
        start, end = self.boxes[row : row + 2].astype(float)
        frame_gap = int(self.frames[row + 1] - self.frames[row])
        t = (index - int(self.frames[row])) / frame_gap
        start_slope, end_slope = (self._compute_velocity(i) * frame_gap for i in (row, row + 1))
        slope_term = t * (1 - t) * ((1 - t) * start_slope - t * end_slope)
        boxes = np.rint(start + (end - start) * t * t * (3 - 2 * t) + slope_term)
        max_corners = np.maximum(start[:, :2] + start[:, 2:], end[:, :2] + end[:, 2:])
        boxes[:, :2] = np.minimum(boxes[:, :2], max_corners - boxes[:, 2:])
        return np.asarray(boxes, int)

    def _compute_velocity(self, row: int) -> Array:
        """Return the slower adjacent velocity in pixels per frame, or 0 at a direction change."""
        if not (self._can_interpolate(row - 1) and self._can_interpolate(row)):
            return np.zeros((2, 4))
        neighbors = slice(row - 1, row + 2)
        steps = np.diff(self.boxes[neighbors].astype(float), axis=0)
        before, after = steps / np.diff(self.frames[neighbors])[:, None, None]
        return np.asarray(np.median([before, after, 0 * after], axis=0))
