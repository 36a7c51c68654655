"""Compares a thumbnail with an earlier one, to distinguish new objects from lighting changes."""

import math
from functools import cached_property

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.results import Result

_CHANGE_THRESHOLD_LEVELS = 10
_DAYLIGHT_STD_LEVELS, _DAYLIGHT_MEAN_LEVELS = 40, 100
_MIN_EDGE_LENGTH_RATIO = 1.5  # changed edge pixels, divided by the square root of the mask's area
_MIN_CAMERA_SHIFT_FRACTION = 0.03  # of the frame diagonal; a pole-mounted camera shakes less


def create_scene_thumbnail(result: Result) -> Array:
    width, height = get_size(result.content_map)
    return resize_array(result.content_image, (width // 2, height // 2)).astype(np.float32)


def has_camera_moved(reference: Array, current: Array) -> bool:
    reference, current = (cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in (reference, current))
    shift, _ = cv2.phaseCorrelate(
        reference, current, cv2.createHanningWindow(get_size(current), cv2.CV_32F)
    )
    return math.hypot(*shift) > _MIN_CAMERA_SHIFT_FRACTION * math.hypot(*current.shape)


class RegionChange:
    """The difference between the thumbnails `reference` and `current`, inside `mask`."""

    def __init__(self, reference: Array, current: Array, mask: Array) -> None:
        self._reference, self._current = reference, current
        self._blurred_reference, self._blurred_current = (
            cv2.blur(image, (5, 5)) + 1 for image in (reference, current)
        )
        self._gains = self._blurred_current / self._blurred_reference
        self._mask = resize_array(mask.astype(np.float32), get_size(current)) > 0
        # A night scene has a small intensity range, so the threshold is scaled down for it.
        scale = max(current.std() / _DAYLIGHT_STD_LEVELS, current.mean() / _DAYLIGHT_MEAN_LEVELS)
        self._threshold = _CHANGE_THRESHOLD_LEVELS * min(float(scale), 1)

    @cached_property
    def has_color_change(self) -> bool:
        """True if most masked pixels changed color. False for a mask that drifts over foliage."""
        gain = np.median(self._gains[::2, ::2])
        residual = np.abs(self._blurred_current - gain * self._blurred_reference)
        return bool(np.median(residual[self._mask].max(axis=1)) > self._threshold)

    @cached_property
    def has_new_edges(self) -> bool:
        """True if the region has new edges. A lighting change only rescales the existing ones."""
        dilated = cv2.dilate(self._mask.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        residual = np.abs(self._current + 1 - self._gains * (self._reference + 1))
        min_count = _MIN_EDGE_LENGTH_RATIO * math.sqrt(np.count_nonzero(self._mask))
        return bool(np.count_nonzero(residual[dilated].max(axis=1) > self._threshold) > min_count)
