"""The Bayes step that ends every method, computed in logits (log-odds)."""

import cv2
import numpy as np

from salstream.arrays import Array

_BIN_COUNT = 16
_MAX_LOG_LIKELIHOOD_RATIO = 4.0
# Natural colors use a small part of the a and b ranges, so their bins cover only ±64.
_LEVELS = np.arange(256)
_CHROMA_BINS = np.clip((_LEVELS - 64) * _BIN_COUNT // 128, 0, _BIN_COUNT - 1)
_LEVEL_TO_BIN = np.array([_LEVELS * _BIN_COUNT // 256, _CHROMA_BINS, _CHROMA_BINS])
_BINNING_MATRICES = np.eye(_BIN_COUNT, dtype=np.float32)[_LEVEL_TO_BIN]
"""Per channel, the matrix that converts a 256-level histogram to `_BIN_COUNT` bins."""
_LOCAL_WINDOW_SIZE, _LOCAL_NOISE_VARIANCE, _LAB_SCALES = (
    (11, 11),
    60,
    np.array([1, 2, 2], np.float32),
)


def to_logits(probability: Array) -> Array:
    clipped = np.clip(probability, 1e-3, 1 - 1e-3)
    return np.asarray(np.log(clipped / (1 - clipped)), np.float32)


def to_probability(logits: Array) -> Array:
    """Return the sigmoid of `logits` as float32."""
    probability: Array = np.multiply(logits, 0.5, dtype=np.float32)
    np.tanh(probability, out=probability)
    probability += 1
    probability *= 0.5
    return probability


class ColorModel:
    """Histograms of L, a and b for the salient set and for the background."""

    def __init__(self) -> None:
        self._histograms = np.zeros((2, 3, _BIN_COUNT), np.float32)

    def compute_posterior(
        self,
        prior: Array,
        salient: Array,
        lab: Array,
        *,
        history_weight: float = 0.0,
        weight: float = 1.0,
    ) -> Array:
        """Return the logits `prior` plus the log-likelihood ratio of each pixel's color.

        `salient` is the boolean mask of the salient set, and `lab` is the image in OpenCV's 8-bit
        CIELab. `history_weight` is the fraction of the previous histograms that is retained.
        `weight` scales the ratio; use less than 1 if `prior` already depends on color.
        """
        channels, class_labels = cv2.split(lab), salient.view(np.uint8)
        self._histograms *= history_weight
        for channel_index, channel in enumerate(channels):
            counts = cv2.calcHist([class_labels, channel], [0, 1], None, [2, 256], [0, 2, 0, 256])
            self._histograms[:, channel_index] += (1 - history_weight) * (
                counts @ _BINNING_MATRICES[channel_index]
            )
        totals = self._histograms.sum(axis=2, keepdims=True)
        if not totals.all():
            return prior
        background, subject = np.log(self._histograms / totals + 1e-3)
        lookup_tables = map(np.take, subject - background, _LEVEL_TO_BIN, strict=True)
        l_ratio, a_ratio, b_ratio = map(cv2.LUT, channels, lookup_tables, strict=True)
        ratio = np.clip(
            l_ratio + a_ratio + b_ratio, -_MAX_LOG_LIKELIHOOD_RATIO, _MAX_LOG_LIKELIHOOD_RATIO
        )
        return cv2.scaleAdd(ratio, weight, prior)


def compute_local_color_evidence(logits: Array, lab: Array) -> Array:
    """Return color evidence in [-1, 1] near contours, and about 0 elsewhere.

    It is positive where a pixel is closer to the local mean color of the subject than to that of
    the background. Global histograms cannot separate a color that occurs in both.
    """
    colors, signed_confidence = lab * _LAB_SCALES, 2 * to_probability(logits) - 1
    weight_means, squared_distances = [], []
    for confidence in (signed_confidence, -signed_confidence):
        weights = np.square(np.maximum(confidence, 0))
        weight_means.append(cv2.blur(weights, _LOCAL_WINDOW_SIZE) + 1e-3)
        mean_color = (
            cv2.blur(colors * weights[..., None], _LOCAL_WINDOW_SIZE) / weight_means[-1][..., None]
        )
        squared_distances.append(np.square(colors - mean_color) @ np.ones(3, np.float32))
    subject_distance, background_distance = squared_distances
    ratio = (background_distance - subject_distance) / (
        background_distance + subject_distance + _LOCAL_NOISE_VARIANCE
    )
    return np.asarray(np.minimum(8 * np.minimum(*weight_means), 1) * ratio)
