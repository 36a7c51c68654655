"""The frame-skip policy: a frame nearly identical to the last analyzed one reuses its map."""

import math

import cv2
import numpy as np

from salstream.arrays import Array, resize_array

_COMPARISON_SIZE = 56, 32
_REFERENCE_WHITE_LEVEL = 200  # the difference thresholds are scaled down for darker frames
_MAX_PEAK_DIFFERENCE_LEVELS, _MAX_MEAN_DIFFERENCE_LEVELS, _MAX_NOISE_LEVELS = (30, 60), 2.5, 7
"""Thresholds on the absolute frame difference.

The two peak values correspond to an edge that has moved by one and by two pixels of the map.
"""
_LOW_MOTION_INTERVAL_SECONDS, _STATIC_INTERVAL_SECONDS, _EMPTY_INTERVAL_SECONDS = (
    (0.095, 0.23),
    0.29,
    0.95,
)
_SUBJECT_AREA_FRACTIONS = 0.08, 0.25
"""The subject areas at which the first and the second value of each pair above apply.

A small subject can move far with little frame difference, so it gets the lower values.
"""
_MAX_EMPTY_POSTERIOR = 0.1


class FrameSkipPolicy:
    def __init__(self) -> None:
        self._last_gray: Array | None = None
        self._last_analysis_time = -math.inf
        self._low_motion_interval, self._static_interval = (
            _LOW_MOTION_INTERVAL_SECONDS[0],
            _STATIC_INTERVAL_SECONDS,
        )
        self._max_peak_difference: float = _MAX_PEAK_DIFFERENCE_LEVELS[0]
        self._exterior_mask: Array | None = None

    def update_thresholds(self, posterior: Array) -> None:
        """Adapt the thresholds to the subject's area in `posterior`, and mask out its interior.

        Motion in the interior, such as of lips or hands, does not change the subject's contour.
        """
        interior = cv2.erode(resize_array(posterior, _COMPARISON_SIZE), np.ones((3, 3), np.uint8))
        self._exterior_mask = (interior < 0.9).view(np.uint8)
        self._low_motion_interval, self._max_peak_difference = (
            float(np.interp(cv2.mean(interior)[0], _SUBJECT_AREA_FRACTIONS, pair))
            for pair in (_LOW_MOTION_INTERVAL_SECONDS, _MAX_PEAK_DIFFERENCE_LEVELS)
        )
        self._static_interval = (
            _STATIC_INTERVAL_SECONDS
            if posterior.max() > _MAX_EMPTY_POSTERIOR
            else _EMPTY_INTERVAL_SECONDS
        )

    def should_analyze(self, thumbnail: Array, time: float) -> bool:
        """Return True if the frame of the BGR `thumbnail` at `time` seconds needs a new map."""
        gray = resize_array(cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY), _COMPARISON_SIZE)
        if self._last_gray is not None:
            brightness_scale = min(cv2.minMaxLoc(gray)[1] / _REFERENCE_WHITE_LEVEL, 1)
            difference = cv2.absdiff(gray, self._last_gray)
            is_static = cv2.minMaxLoc(difference)[1] <= _MAX_NOISE_LEVELS * brightness_scale
            peak_difference = cv2.minMaxLoc(difference, self._exterior_mask)[1]
            is_low_motion = (
                peak_difference <= self._max_peak_difference * brightness_scale
                and cv2.mean(difference)[0] <= _MAX_MEAN_DIFFERENCE_LEVELS * brightness_scale
            )
            if is_low_motion and time - self._last_analysis_time < (
                self._static_interval if is_static else self._low_motion_interval
            ):
                return False
        self._last_gray, self._last_analysis_time = gray, time
        return True
