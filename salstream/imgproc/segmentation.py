"""Mean-shift segmentation, connected components and per-segment statistics."""

import cv2
import numpy as np

from salstream.arrays import Array

_SPATIAL_RADIUS_PIXELS, _COLOR_RADIUS_LEVELS = 2, 16
_MODE_TOLERANCE_LEVELS = (5, 5, 5)
MIN_SEGMENT_PIXELS = 5


def segment_by_mean_shift(lab: Array) -> Array:
    """Return a segment label for each pixel of the small 8-bit CIELab image `lab`.

    Segments smaller than `MIN_SEGMENT_PIXELS` are merged into their neighbors.
    """
    criteria = (cv2.TERM_CRITERIA_COUNT + cv2.TERM_CRITERIA_EPS, 2, 1)
    modes = cv2.pyrMeanShiftFiltering(
        lab, _SPATIAL_RADIUS_PIXELS, _COLOR_RADIUS_LEVELS, maxLevel=0, termcrit=criteria
    )
    # Even lattice coordinates hold pixels. The entries between them link pixels with similar modes.
    lattice = np.zeros((2 * lab.shape[0] - 1, 2 * lab.shape[1] - 1), np.uint8)
    lattice[::2, ::2] = 1
    lattice[::2, 1::2] = _compare_modes(modes[:, 1:], modes[:, :-1])
    lattice[1::2, ::2] = _compare_modes(modes[1:], modes[:-1])
    labels: Array = cv2.connectedComponents(lattice, connectivity=4)[1][::2, ::2]
    is_large = np.bincount(labels.ravel())[labels] >= MIN_SEGMENT_PIXELS
    if not is_large.any():
        return np.zeros_like(labels)
    # The watershed assigns pixels of small segments to a large segment across the weakest edges.
    markers = np.pad(labels * is_large, 1).astype(np.int32)
    cv2.watershed(cv2.copyMakeBorder(modes, 1, 1, 1, 1, cv2.BORDER_REPLICATE), markers)
    expanded_labels = markers[1:-1, 1:-1].astype(np.float32)
    while (is_unlabeled := expanded_labels <= 0).any():
        expanded_labels[is_unlabeled] = cv2.dilate(expanded_labels, np.ones((3, 3), np.uint8))[
            is_unlabeled
        ]
    return expanded_labels.astype(np.intp)


def label_components(mask: Array, connectivity: int = 8) -> Array:
    """Label the components of the boolean `mask` from 1, as `np.intp` for fast indexing."""
    labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)[1]
    return np.asarray(labels, np.intp)


def compute_segment_sums(labels: Array, values: Array | None = None) -> Array:
    """Return the sum of `values` per label, or the pixel count per label if `values` is None."""
    return np.bincount(labels.ravel(), None if values is None else values.ravel())


def compute_segment_means(labels: Array, values: Array) -> Array:
    """Return the mean of `values` per label; 0 for an unused label."""
    return (
        compute_segment_sums(labels, values) / np.maximum(compute_segment_sums(labels), 1)
    ).astype(np.float32)


def _compare_modes(first: Array, second: Array) -> Array:
    return cv2.inRange(cv2.absdiff(first, second), (0, 0, 0), _MODE_TOLERANCE_LEVELS)
