"""The `objectness` method (Jianyong et al. 2015): BING, border contrast and a Bayes step."""

from typing import NamedTuple

import cv2
import numpy as np

from salstream.arrays import Array, get_size, normalize_range, to_uint8
from salstream.geometry import Size
from salstream.imgproc.segmentation import compute_segment_means
from salstream.imgproc.superpixels import compute_border_contrast, compute_superpixels
from salstream.methods.components.bayes import ColorModel, to_logits, to_probability
from salstream.methods.components.temporal import TemporalPrior
from salstream.methods.protocol import View
from salstream.models.bing import BingModel

# Lightness varies more within an object than chroma, so it has a lower weight.
_LAB_WEIGHTS = np.array([0.2, 1, 1]) / 255
_COVERAGE_WEIGHT = 0.4
_PRIOR_LOGIT_SCALE = 3


class ObjectnessStages(NamedTuple):
    """The intermediate map of each stage, at the working size."""

    coverage: Array
    labels: Array
    contrast: Array
    prior: Array


class ObjectnessMethod:
    def __init__(self, bing: BingModel) -> None:
        self._bing = bing
        self._color_model = ColorModel()
        self._temporal_prior = TemporalPrior()

    def update(self, view: View) -> Array:
        prior = self.compute_stages(view).prior
        threshold = min(1.35 * cv2.threshold(to_uint8(prior), 0, 1, cv2.THRESH_OTSU)[0] / 255, 0.8)
        # The logits are 0 at the threshold. They are scaled up because the color likelihood would
        # dominate a weak prior.
        logits = _PRIOR_LOGIT_SCALE * (
            to_logits(prior.clip(0.05, 0.95)) - to_logits(np.array(max(threshold, 0.1)))
        )
        logits = self._color_model.compute_posterior(logits, prior > threshold, view.lab)
        return self._temporal_prior.blend_logits(logits, view)

    def compute_stages(self, view: View) -> ObjectnessStages:
        boxes, scores = self._bing.propose_windows(view.picture)
        coverage = compute_window_coverage(boxes, to_probability(scores / 2), get_size(view.lab))
        labels = compute_superpixels(view.lab)
        colors = (
            np.stack(
                [compute_segment_means(labels, plane) for plane in cv2.split(view.lab)], axis=1
            )
            * _LAB_WEIGHTS
        )
        contrast = normalize_range(compute_border_contrast(labels, colors))
        combined = (
            _COVERAGE_WEIGHT * normalize_range(compute_segment_means(labels, coverage)) ** 2
            + contrast
        )[labels]
        return ObjectnessStages(
            coverage,
            labels,
            contrast[labels],
            normalize_range(combined * _compute_center_prior(get_size(labels))),
        )


def compute_window_coverage(boxes: Array, scores: Array, size: Size) -> Array:
    """Return a map of `size` with the sum of the `scores` of the `boxes` that cover each pixel.

    `boxes` has shape (N, 4): left, top, right and bottom, as fractions of the image.
    """
    left, top, right, bottom = np.rint(boxes * np.tile(size, 2)).astype(int).T
    corners = np.zeros((size[1] + 1, size[0] + 1), np.float32)
    for y, x, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(corners, (y, x), sign * scores)
    return cv2.integral(corners, sdepth=cv2.CV_32F)[1:-1, 1:-1]


def _compute_center_prior(size: Size) -> Array:
    x, y = (np.arange(side, dtype=np.float32) - (side - 1) / 2 for side in size)
    return np.asarray(np.exp(-np.sqrt(x * x + (y * y)[:, None]) / max(size)))
