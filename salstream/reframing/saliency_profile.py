"""Tracks a subject in the 1-D saliency profile, for samples without a target face."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from salstream.arrays import Array, to_uint8
from salstream.reframing.viterbi import find_min_cost_path

PROFILE_BIN_COUNT = 64
# The cost of crossing an entirely non-salient profile, in seconds of showing all of the saliency.
_CROSSING_COST_SECONDS = 12.0
_MIN_TOTAL_SALIENCY = 0.02
# The subject's edge, relative to its peak. It is low because a head is narrower than shoulders.
_EDGE_THRESHOLD_FRACTION = 0.06


def compute_saliency_profile(posterior: Array, axis: int) -> Array:
    """Return the RMS of `posterior` in `PROFILE_BIN_COUNT` uint8 bins along x (axis 0) or y (1)."""
    mean_squares = np.square(posterior).mean(axis=axis, keepdims=True).reshape(1, -1)
    binned = cv2.resize(mean_squares, (PROFILE_BIN_COUNT, 1), interpolation=cv2.INTER_AREA)
    return to_uint8(np.sqrt(binned)).ravel()


def track_saliency_profile(
    profiles: Array, durations: Array, blocks: Sequence[slice], crop_fraction: float
) -> tuple[Array, Array]:
    """Return the center and the left or top edge of one subject at each sample.

    Both, like the crop length `crop_fraction`, are fractions of the profile length. The center is
    NaN where no subject is visible. Moving through salient bins has a low cost and crossing
    non-salient bins has a high cost, so the path stays on one subject.
    """
    crop_bins = max(round(crop_fraction * PROFILE_BIN_COUNT), 2)
    path = find_min_cost_path(_iter_costs(profiles, durations, blocks, crop_bins))
    centers, edges = np.empty((2, len(profiles)), np.float32)
    bins = np.arange(PROFILE_BIN_COUNT)
    for block in blocks:
        saliency = np.square(profiles[block] / 255)
        windowed = saliency * (np.abs(bins - path[block, None]) <= 0.6 * crop_bins)
        totals = windowed.sum(axis=1)
        totals = np.where(totals > _MIN_TOTAL_SALIENCY, totals, np.nan)
        centers[block] = windowed @ (bins + 0.5) / totals / PROFILE_BIN_COUNT
        is_background = saliency < _EDGE_THRESHOLD_FRACTION * windowed.max(axis=1, keepdims=True)
        is_before_subject = is_background & (bins < windowed.argmax(axis=1, keepdims=True))
        edges[block] = (is_before_subject * (bins + 1)).max(axis=1) / PROFILE_BIN_COUNT
    return centers, edges


def _iter_costs(
    profiles: Array, durations: Array, blocks: Sequence[slice], crop_bins: int
) -> Iterator[tuple[Array, Array]]:
    """Yield the state costs and cumulative move costs per block, for `find_min_cost_path`."""
    window = np.hanning(crop_bins + 2)[None] ** 0.3
    for block in blocks:
        saliency = np.square(profiles[block] / np.float32(255))
        normalized = saliency / (saliency.sum(axis=1, keepdims=True) + _MIN_TOTAL_SALIENCY)
        coverage = cv2.filter2D(normalized, -1, window, borderType=cv2.BORDER_CONSTANT)
        dilated = cv2.dilate(normalized, np.ones((3, 3), np.uint8))
        gap_weights = np.clip(1 - 4 * dilated / (dilated.max(axis=1, keepdims=True) + 1e-6), 0, 1)
        bin_costs = 0.15 + _CROSSING_COST_SECONDS * gap_weights
        yield -coverage * durations[block, None], np.cumsum(bin_costs, axis=1) / PROFILE_BIN_COUNT
