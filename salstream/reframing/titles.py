"""Detects titles and slides whose text does not fit in the crop."""

import numpy as np

from salstream.arrays import Array
from salstream.reframing.samples import TEXT_DETECTION_INTERVAL_SECONDS, ShotSamples

_MIN_TITLE_FRACTION = 0.4  # of the shot duration; a title may fade in and out
_MAX_DRIFT_FRACTION = 0.006  # of the width per detection; a sign in a moving scene drifts more


def is_title_cropped(shot: ShotSamples, crops: Array) -> bool:
    """Return True if the per-frame `crops` truncate static text for much of the shot."""
    text_boxes = shot.samples["text_box"].astype(np.int32)
    crops = crops.take(shot.samples["frame"] - shot.first_frame, axis=0, mode="clip")
    for boxes in text_boxes, crops:
        boxes[:, 2:] += boxes[:, :2]
    starts_outside = (text_boxes[:, :2] < crops[:, :2]).any(axis=1)
    is_cropped = starts_outside | (text_boxes[:, 2:] > crops[:, 2:]).any(axis=1)
    is_cropped &= (text_boxes[:, 2] > 0) & _compute_static_mask(shot, text_boxes[:, ::2])
    return bool(np.average(is_cropped, weights=shot.durations) >= _MIN_TITLE_FRACTION)


def _compute_static_mask(shot: ShotSamples, x_edges: Array) -> Array:
    """Return a mask of samples whose left or right text edge matches an adjacent detection.

    Vertical motion is ignored, so that scrolling credits count as static.
    """
    is_static = np.full(len(x_edges), np.ptp(shot.times) < 2 * TEXT_DETECTION_INTERVAL_SECONDS)
    next_indices = np.searchsorted(shot.times, shot.times + 1.2 * TEXT_DETECTION_INTERVAL_SECONDS)
    indices = np.flatnonzero(next_indices < len(x_edges))
    drift = np.abs(x_edges[next_indices[indices]] - x_edges[indices]).min(axis=1)
    static_indices = indices[drift <= max(_MAX_DRIFT_FRACTION * shot.content_box[2], 2)]
    is_static[static_indices] = is_static[next_indices[static_indices]] = True
    return is_static
