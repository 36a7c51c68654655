"""Slide change detection.

Slides that share a template differ too little to be cuts, so a change is detected by the removal of
text.
"""

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.shot_detection.thumbnail import Thumbnail, ThumbnailSequence

MIN_SLIDE_SECONDS = 0.6

# Levels are in [0, 255]. Pixel counts refer to `THUMBNAIL_SIZE`.
_TEXT_CONTRAST_LEVELS = 12  # minimum difference between text and background
# This fraction of a slide is smooth and unchanged by a slide change.
_MAX_SMOOTH_GRADIENT_LEVELS, _MIN_SMOOTH_FRACTION = 2, 0.35
_MIN_REMOVED_PIXELS = 24  # a mouse pointer has fewer
_MIN_REMOVED_FRACTION = 0.06  # of all text pixels; a clock or a page number has less
_MIN_REMOVED_COLUMNS = 10  # text spans many columns
_MAX_RESIDUAL_CONTRAST_FRACTION = 0.4  # removed text retains less; a dimmed bullet retains more
_MIN_WORD_PIXELS = 4  # per row
_SUBTITLE_ROWS = 12
# Maximum motion before and after a change, relative to the change. It is measured only in the
# changed pixels, so a speaker inset may keep moving.
_MAX_MOTION_FRACTION = 0.15
_MIN_STEP_DISTANCE, _MIN_STEP_RATIO = 0.1, 1.5  # ratio to the step distances of the static frames
# Maximum difference between the middle frame and a blend of the ends, relative to the change.
_MAX_BLEND_ERROR_FRACTION = 0.2


def is_slide_change(
    earlier: Thumbnail, before: Thumbnail, after: Thumbnail, later: Thumbnail
) -> bool:
    """Return True if the slide changes from `before` to `after`.

    It must be static from `earlier` to `before`, and from `after` to `later`.
    """
    if after.step_distance < max(
        _MIN_STEP_DISTANCE, _MIN_STEP_RATIO * max(before.step_distance, later.step_distance)
    ):
        return False
    return _is_change_between_static_slides(
        *(frame.full_gray for frame in (earlier, before, after, later))
    )


def is_immediate_slide_change(before: Thumbnail, after: Thumbnail) -> bool:
    """Return True if the slide changes from `before` to `after`, in a one-frame-per-slide video."""
    return _is_text_removed(before.full_gray, after.full_gray)


def is_slide_crossfade(window: ThumbnailSequence) -> bool:
    """Return True if `window` is static at both ends and its middle frame blends two slides."""
    if window[len(window) // 2].step_distance <= _MIN_STEP_RATIO * max(
        window[1].step_distance, window[-1].step_distance
    ):
        return False
    earlier, before, middle, after, later = (
        window[i].full_gray for i in (0, 1, len(window) // 2, -2, -1)
    )
    if not _is_change_between_static_slides(earlier, before, after, later):
        return False
    total_change, partial_change = (
        np.subtract(frame, before, dtype=np.float32) for frame in (after, middle)
    )
    alpha = float(np.vdot(partial_change, total_change) / np.vdot(total_change, total_change))
    return 0.2 < alpha < 0.8 and cv2.norm(
        partial_change - alpha * total_change
    ) < _MAX_BLEND_ERROR_FRACTION * cv2.norm(total_change)


def _is_change_between_static_slides(
    earlier: Array, before: Array, after: Array, later: Array
) -> bool:
    change_mask = (cv2.absdiff(before, after) > _TEXT_CONTRAST_LEVELS).view(np.uint8)
    if cv2.countNonZero(change_mask) < _MIN_REMOVED_PIXELS:
        return False
    max_motion = _MAX_MOTION_FRACTION * cv2.norm(before, after, cv2.NORM_L1, change_mask)
    return (
        cv2.norm(after, later, cv2.NORM_L1, change_mask) < max_motion
        and cv2.norm(earlier, before, cv2.NORM_L1, change_mask) < max_motion
        and _is_text_removed(before, after)
    )


def _is_text_removed(before: Array, after: Array) -> bool:
    """Return True if text in `before` is absent from `after`. A growing list only adds text."""
    gradient = cv2.morphologyEx(before, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    if (
        (gradient <= _MAX_SMOOTH_GRADIENT_LEVELS) & (cv2.absdiff(before, after) <= 1)
    ).mean() < _MIN_SMOOTH_FRACTION:
        return False
    background = cv2.medianBlur(before, 15)
    old_contrast, new_contrast = (
        cv2.absdiff(gray, background)[:-_SUBTITLE_ROWS] for gray in (before, after)
    )
    # In rows where new words replace old ones, residual contrast is allowed. Elsewhere it must be
    # low.
    is_row_replaced = (cv2.subtract(new_contrast, old_contrast) > _TEXT_CONTRAST_LEVELS).sum(
        axis=1, keepdims=True
    ) >= _MIN_WORD_PIXELS
    is_removed = (cv2.subtract(old_contrast, new_contrast) > _TEXT_CONTRAST_LEVELS) & (
        is_row_replaced | (new_contrast < _MAX_RESIDUAL_CONTRAST_FRACTION * old_contrast)
    )
    min_removed_count = max(
        _MIN_REMOVED_PIXELS, _MIN_REMOVED_FRACTION * (old_contrast > _TEXT_CONTRAST_LEVELS).sum()
    )
    return bool(
        is_removed.sum() >= min_removed_count
        and is_removed.any(axis=0).sum() >= _MIN_REMOVED_COLUMNS
    )
