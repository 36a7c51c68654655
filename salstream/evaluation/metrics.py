"""The standard metrics of salient object detection. See docs/evaluate.md."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from salstream.arrays import Array

_BETA_SQUARED = 0.3
_BOUNDARY_TOLERANCE_FRACTION = 0.004  # of the image diagonal
_LEVELS = np.arange(256)


@dataclass(frozen=True)
class Scores:
    """The metrics of one method on one dataset.

    A face dataset has face boxes and no masks. Its first five attributes are NaN.

    Attributes
    ----------
    max_f : float
        The maximum F-measure over 256 thresholds, in [0, 1].
    adaptive_f : float
        The F-measure with each map thresholded at twice its mean, in [0, 1].
    mae : float
        The mean absolute error, in [0, 1].
    auc : float
        The mean area under the ROC curve, in [0, 1].
    iou : float
        The mean IoU at a threshold of 0.5, in [0, 1].
    flicker : float or None
        The relative change between consecutive maps. None for an image or face dataset.
    ms_per_frame : float or None
        The mean processing time in milliseconds. None for precomputed maps.
    clips : dict of str to float
        The max F of each clip. For a face dataset, the minimum of its `faces` and `chests`.
    curves : dict of str to (256,) ndarray
        ``precision``, ``recall`` and ``false_alarms`` (the false positive rate) by threshold.
        Empty for a face dataset.
    edge_f : float or None
        The boundary F-measure, in [0, 1]. Only for an image dataset.
    faces, chests : float or None
        The fraction of face and chest patches that the map covers. Only for a face dataset.
    stray : float or None
        The foreground fraction of the region above the heads. Only for a face dataset.
    """

    max_f: float
    adaptive_f: float
    mae: float
    auc: float
    iou: float
    flicker: float | None
    ms_per_frame: float | None
    clips: dict[str, float]
    curves: dict[str, Array] = field(repr=False)
    edge_f: float | None = None
    faces: float | None = None
    chests: float | None = None
    stray: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return every attribute except `curves`, with None for a metric that does not apply."""
        return {
            name: None if isinstance(value, float) and math.isnan(value) else value
            for name, value in vars(self).items()
            if name != "curves"
        }


class RunningMeans:
    """The running mean of each named value, over the `add_values` calls that included it."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def add_values(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self._sums[name] += value
            self._counts[name] += 1

    def get_means(self) -> dict[str, Any]:
        return {name: total / self._counts[name] for name, total in self._sums.items()}


def compute_f_measure(precision: Any, recall: Any) -> Any:
    return (
        (1 + _BETA_SQUARED)
        * precision
        * recall
        / np.maximum(_BETA_SQUARED * precision + recall, 1e-12)
    )


def compute_mask_metrics(saliency_map: Array, mask: Array) -> dict[str, Any]:
    """Compare the uint8 `saliency_map` with the boolean `mask`. An empty mask gives only MAE."""
    histograms = cv2.calcHist(
        [mask.view(np.uint8), saliency_map], [0, 1], None, [2, 256], [0, 2, 0, 256]
    ).astype(float)
    background, foreground = histograms
    values = {"mae": (background @ _LEVELS + foreground @ _LEVELS[::-1]) / (255 * mask.size)}
    if not foreground.any():
        return values
    # The number of pixels at or above each level.
    false_positives, true_positives = np.cumsum(histograms[:, ::-1], axis=1)[:, ::-1]
    precision, recall = (
        true_positives / np.maximum(true_positives + false_positives, 1),
        true_positives / true_positives[0],
    )
    # The curves use the map normalized to 0..255, so convert each threshold to an original level.
    min_level, max_level = np.flatnonzero(background + foreground)[[0, -1]]
    thresholds = min_level + np.ceil(_LEVELS * max(max_level - min_level, 1) / 255).astype(int)
    curves = np.pad(
        [precision, recall, false_positives / max(false_positives[0], 1)], ((0, 0), (0, 1))
    )[:, thresholds]
    adaptive_threshold = min(int(np.ceil(2 * (background + foreground) @ _LEVELS / mask.size)), 255)
    return values | {
        "precision": curves[0],
        "recall": curves[1],
        "false_alarms": curves[2],
        "f": compute_f_measure(*curves[:2]),
        "adaptive_precision": precision[adaptive_threshold],
        "adaptive_recall": recall[adaptive_threshold],
        "iou": true_positives[128] / (true_positives[0] + false_positives[128]),
        "auc": background
        @ (true_positives - foreground / 2)
        / (true_positives[0] * max(false_positives[0], 1)),
    }


def compute_boundary_f(saliency_map: Array, mask: Array) -> dict[str, float]:
    """Return the boundary F-measure of `saliency_map`, thresholded at 0.5, against `mask`."""
    predicted_boundary, expected_boundary = (
        cv2.morphologyEx(region.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
        for region in (saliency_map > 127, mask)
    )

    def compute_matched_fraction(boundary: Array, other: Array) -> float:
        distances = cv2.distanceTransform(1 - other, cv2.DIST_L2, 3)[boundary > 0]
        return float(
            np.sum(distances <= _BOUNDARY_TOLERANCE_FRACTION * np.hypot(*mask.shape))
            / max(boundary.sum(), 1)
        )

    precision, recall = (
        compute_matched_fraction(predicted_boundary, expected_boundary),
        compute_matched_fraction(expected_boundary, predicted_boundary),
    )
    return {"edge_f": 2 * precision * recall / max(precision + recall, 1e-9)}


def compute_flicker_terms(
    saliency_map: Array, mask: Array, previous_map: Array, previous_mask: Array
) -> dict[str, float]:
    """Return the numerator and the denominator of the flicker metric.

    ``change`` is the mean absolute difference between the maps where the masks agree.
    ``amplitude`` is the mean of `saliency_map` minus its minimum.
    """
    is_label_unchanged = cv2.compare(mask.view(np.uint8), previous_mask.view(np.uint8), cv2.CMP_EQ)
    return {
        "change": cv2.mean(cv2.absdiff(saliency_map, previous_map), is_label_unchanged)[0],
        "amplitude": cv2.mean(saliency_map)[0] - int(saliency_map.min()),
    }


def aggregate_image_metrics(means: dict[str, Any]) -> Scores:
    """Return the scores of an image dataset, from the `means` over all its images."""
    return _create_scores(means, compute_f_measure(means["precision"], means["recall"]), {})


def aggregate_clip_metrics(means_by_clip: dict[str, dict[str, Any]]) -> Scores:
    """Return the scores of a video dataset. Clips have equal weight, regardless of length."""
    overall = RunningMeans()
    for means in means_by_clip.values():
        overall.add_values(
            means
            | (
                {"flicker": means["change"] / max(means["amplitude"], 1e-9)}
                if "change" in means
                else {}
            )
        )
    overall_means = overall.get_means()
    max_f_by_clip = {
        name: float(means["f"].max()) for name, means in means_by_clip.items() if "f" in means
    }
    return _create_scores(overall_means, overall_means["f"], max_f_by_clip)


def _create_scores(means: dict[str, Any], f_by_threshold: Array, clips: dict[str, float]) -> Scores:
    return Scores(
        max_f=float(f_by_threshold.max()),
        adaptive_f=float(compute_f_measure(means["adaptive_precision"], means["adaptive_recall"])),
        mae=float(means["mae"]),
        auc=float(means["auc"]),
        iou=float(means["iou"]),
        flicker=means.get("flicker"),
        ms_per_frame=means.get("ms"),
        clips=clips,
        curves={name: means[name] for name in ("precision", "recall", "false_alarms")},
        edge_f=means.get("edge_f"),
    )
