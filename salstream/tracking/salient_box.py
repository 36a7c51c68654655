"""The temporally smoothed bounding box of the salient regions."""

import math

import cv2
import numpy as np

from salstream.arrays import Array, get_size
from salstream.geometry import Box, Xywh, to_pixel_box

MIN_AREA_FRACTION = 0.0008
_DEAD_ZONE_FRACTION = 0.008
_EXPAND_TIME_CONSTANT_SECONDS, _SHRINK_TIME_CONSTANT_SECONDS = 0.025, 0.09
_OUTWARD_SIGNS = Box(-1, -1, 1, 1)
# Hysteresis thresholds for a region's area, relative to the largest region.
_INCLUDE_AREA_FRACTION, _RETAIN_AREA_FRACTION = 0.3, 0.1


class SalientBoxTracker:
    """Tracks one bounding box of all salient regions, stored in fractions of the image."""

    def __init__(self) -> None:
        self._posterior: Array | None = None
        self._detected_box: Box | None = None
        self._smoothed_box: Box | None = None
        self._time = 0.0

    def update_box(self, posterior: Array, time: float, content_box: Xywh) -> Xywh | None:
        """Return the smoothed box in frame pixels, or None. `posterior` covers `content_box`."""
        if posterior is not self._posterior:
            self._posterior, self._detected_box = posterior, self._detect_box(posterior)
        elapsed, self._time = max(time - self._time, 1e-3), time
        if self._detected_box and self._smoothed_box:
            edges = zip(self._smoothed_box, self._detected_box, _OUTWARD_SIGNS, strict=True)
            self._smoothed_box = Box(*(_smooth_edge(*edge, elapsed) for edge in edges))
        else:
            self._smoothed_box = self._detected_box
        return to_pixel_box(self._smoothed_box, content_box) if self._smoothed_box else None

    def _detect_box(self, posterior: Array) -> Box | None:
        """Return the bounding box of the largest region and of regions with a comparable area.

        A region whose center is in the previous box has a lower area threshold.
        """
        mask = (posterior > 0.5).view(np.uint8)
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        areas = list(map(cv2.contourArea, contours))
        if (max_area := max(areas, default=0)) < MIN_AREA_FRACTION * mask.size:
            return None
        included_boxes = []
        for contour, area in zip(contours, areas, strict=True):
            region_box = Box.from_xywh(cv2.boundingRect(contour)).normalize_to(get_size(mask))
            is_in_previous_box = self._smoothed_box and self._smoothed_box.contains_point(
                region_box.center
            )
            if (
                area
                >= (_RETAIN_AREA_FRACTION if is_in_previous_box else _INCLUDE_AREA_FRACTION)
                * max_area
            ):
                included_boxes.append(region_box)
        lefts, tops, rights, bottoms = zip(*included_boxes, strict=True)
        return Box(min(lefts), min(tops), max(rights), max(bottoms))


def _smooth_edge(previous: float, detected: float, outward_sign: float, elapsed: float) -> float:
    """Smooth one edge exponentially, with a dead zone. It expands faster than it shrinks."""
    error = detected - min(
        max(detected, previous - _DEAD_ZONE_FRACTION), previous + _DEAD_ZONE_FRACTION
    )
    time_constant = (
        _EXPAND_TIME_CONSTANT_SECONDS if error * outward_sign > 0 else _SHRINK_TIME_CONSTANT_SECONDS
    )
    return previous + error * (1 - math.exp(-elapsed / time_constant))
