"""A graph of SLIC superpixels, and their color contrast to the image border."""

import numpy as np
from skimage.segmentation import slic

from salstream.arrays import Array

SUPERPIXEL_COUNT = 200
_COMPACTNESS, _ITERATIONS = 25, 7
_NEAREST_BACKGROUND_COUNT = 10
_COLOR_SIGMA = 0.1
# a second ring of border nodes, for images with a decorative frame
_INNER_RING_INSET_FRACTION = 0.06


def compute_superpixels(lab: Array) -> Array:
    """Return zero-based superpixel labels for the 8-bit CIELab image `lab`."""
    # scikit-image rescales all channels jointly to [0, 1], so compactness gets the same scale.
    values = lab * np.array([100 / 255, 1, 1], np.float32) - np.array([0, 80, 80], np.float32)
    value_range = max(float(np.ptp(values)), 1.0)
    labels: Array = slic(
        values,
        SUPERPIXEL_COUNT,
        _COMPACTNESS / value_range,
        _ITERATIONS,
        convert2lab=False,
        start_label=0,
    )
    return labels


def compute_two_ring_adjacency(labels: Array) -> Array:
    """Return a boolean matrix that is True for distinct nodes at most two edges apart."""
    node_count = labels.max() + 1
    adjacency = np.eye(node_count, dtype=np.float32)
    for first, second in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        is_boundary = first != second
        adjacency[first[is_boundary], second[is_boundary]] = 1
    adjacency += adjacency.T
    return np.asarray((adjacency @ adjacency > 0) & ~np.eye(node_count, dtype=bool))


def find_background_nodes(labels: Array, distances: Array) -> Array:
    """Return the border nodes, excluding those of an object that touches the border.

    This is the paper's one-dimension rule: a border node is salient if its color distance to most
    other border nodes is large. `distances` holds the pairwise color distances of all nodes.
    """
    inset = int(_INNER_RING_INSET_FRACTION * min(labels.shape))
    inner_labels = labels[inset : len(labels) - inset, inset : labels.shape[1] - inset]
    border_nodes = np.unique(
        np.concatenate(
            [
                side
                for array in (labels, inner_labels)
                for side in (array[0], array[-1], array[:, 0], array[:, -1])
            ]
        )
    )
    outlier_scores = np.quantile(distances[np.ix_(border_nodes, border_nodes)], 0.3, axis=1)
    return np.asarray(
        border_nodes[outlier_scores <= outlier_scores.mean() + 3 * outlier_scores.std() + 1e-6]
    )


def compute_border_contrast(labels: Array, colors: Array) -> Array:
    """Return the paper's color contrast CC per node. `colors` holds mean Lab values in [0, 1]."""
    squares = sum(np.square(channel[:, None] - channel) for channel in colors.T)
    distances = np.sqrt(np.asarray(squares))
    background_distances = np.sort(distances[:, find_background_nodes(labels, distances)], axis=1)
    contrast = background_distances[:, :_NEAREST_BACKGROUND_COUNT].sum(axis=1)
    weights = np.exp(-distances / _COLOR_SIGMA) * compute_two_ring_adjacency(labels)
    return np.asarray(0.4 * contrast + 0.6 * (weights * contrast).max(axis=1))
