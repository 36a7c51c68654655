"""Limits the foreground of a hidden background to people and objects that have moved."""

from typing import NamedTuple

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.rendering.subjects import compute_subject_weights
from salstream.results import Result, Subject

PERSON_AWARE_METHODS = ("fused", "semantic")
"""Methods that detect people. Others need `LocalMotionDetector` to keep a seated person visible."""

_CELL_PIXELS = 8  # cell side in `content_image`; averaging suppresses sensor noise
_CHANGE_THRESHOLD_LEVELS = 8.0  # 8-bit gray levels
_REFERENCE_INTERVAL_SECONDS, _MOTION_TIMEOUT_SECONDS = 0.3, 10.0
_MIN_MOVING_FRACTION = 0.1  # of a subject's mask
_GLOBAL_CHANGE_FRACTION = 0.5  # of the frame; more indicates a cut or a lighting change


class AnalyzedFrame(NamedTuple):
    result: Result
    motion_mask: Array | None = None
    """Low-resolution boolean mask of recently changed cells. None for a person-aware method."""

    def remove_static_subjects(self) -> Result:
        foreground = list(filter(self._is_foreground, self.result.subjects))
        return self.result.select_subjects(
            foreground, compute_subject_weights(foreground, self.result)
        )

    def _is_foreground(self, subject: Subject) -> bool:
        if subject.active or self.motion_mask is None:
            return subject.active
        motion = resize_array(self.motion_mask.astype(np.float32), get_size(subject.content_mask))
        return bool(motion[subject.content_mask].mean() > _MIN_MOVING_FRACTION)


class LocalMotionDetector:
    """Detects in-place motion, such as a nod, that is too small to set `Subject.active`."""

    def __init__(self) -> None:
        self._reference: Array = np.zeros((0, 0))
        self._last_change_times: Array = np.zeros((0, 0))
        self._reference_time = 0.0

    def update_mask(self, result: Result) -> Array:
        width, height = (max(side // _CELL_PIXELS, 1) for side in get_size(result.content_image))
        gray = cv2.cvtColor(result.content_image, cv2.COLOR_BGR2GRAY)
        gray = resize_array(gray, (width, height)).astype(np.float32) + 1
        change_mask = np.ones(gray.shape, bool)
        if gray.shape == self._reference.shape and not result.cut:
            exposure_gain = np.median(gray / self._reference)
            change_mask = np.abs(gray - exposure_gain * self._reference) > _CHANGE_THRESHOLD_LEVELS
        if is_global_change := change_mask.mean() > _GLOBAL_CHANGE_FRACTION:
            self._last_change_times = np.full(gray.shape, -np.inf)
        else:
            self._last_change_times[change_mask] = result.time
        if is_global_change or result.time - self._reference_time >= _REFERENCE_INTERVAL_SECONDS:
            self._reference, self._reference_time = gray, result.time
        return result.time - self._last_change_times < _MOTION_TIMEOUT_SECONDS
