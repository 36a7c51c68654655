"""Fit both stages of BING to the boxes of a set's masks."""

import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from salstream.arrays import get_size, resize_array
from salstream.methods.view_builder import compute_input_size
from salstream.models.bing import RESIZE_SIZES, WINDOW_PIXELS, BingModel, compute_normed_gradient
from training.stills import Still

_NEGATIVES_A_SIZE = 3


def fit_bing(stills: Sequence[Still], seed: int) -> BingModel:
    rng = np.random.default_rng(seed)
    examples = [(_as_seen(still), object_boxes(still.mask)) for still in stills]
    features, labels = [], []
    for picture, boxes in examples:
        for width, height in RESIZE_SIZES:
            windows = np.lib.stride_tricks.sliding_window_view(
                compute_normed_gradient(picture, (width, height)), (WINDOW_PIXELS, WINDOW_PIXELS)
            )
            y, x = np.indices(windows.shape[:2]).reshape(2, -1)
            edges = np.stack([x, y, x + WINDOW_PIXELS, y + WINDOW_PIXELS], axis=1) / [
                width,
                height,
                width,
                height,
            ]
            fit = overlaps(edges, boxes).max(axis=1)
            chosen = [i for i in rng.integers(len(fit), size=_NEGATIVES_A_SIZE) if fit[i] < 0.4]
            for index in chosen + [fit.argmax()] * bool(fit.max() >= 0.6):
                window = windows[y[index], x[index]] / 255
                features += [window.ravel(), window[:, ::-1].ravel()]
                labels += [fit[index] >= 0.6] * 2
    weights = (
        _logistic(np.array(features), np.array(labels))[:-1].reshape(WINDOW_PIXELS, WINDOW_PIXELS)
        / 255
    )

    first_stage = BingModel(weights, np.empty(0))
    rows = []
    for picture, boxes in examples:
        edges, scores, sizes = first_stage.find_candidates(picture)
        rows.append([scores, sizes, overlaps(edges, boxes).max(axis=1) >= 0.5])
    scores, sizes, hits = np.hstack(rows)
    calibration = [
        _logistic(scores[sizes == size, None], hits[sizes == size])
        for size in range(len(RESIZE_SIZES))
    ]
    return BingModel(weights, np.array(calibration))


def save_bing(model: BingModel, path: Path) -> None:
    path.write_text(
        json.dumps({name: values.round(6).tolist() for name, values in vars(model).items()}) + "\n"
    )


def recall(model: BingModel, stills: Sequence[Still], count: int = 1000) -> float:
    """The share of objects that one of the best windows overlaps with an IoU of 0.5."""
    found = [
        overlaps(model.propose_windows(_as_seen(s), count)[0], object_boxes(s.mask)).max(axis=0)
        for s in stills
    ]
    return float(np.mean(np.concatenate(found) >= 0.5))


def object_boxes(mask: np.ndarray) -> np.ndarray:
    """Each region's edges as fractions, but for specks under a twentieth of the largest."""
    regions = cv2.connectedComponentsWithStats((mask > 127).view(np.uint8))[2][1:]
    x, y, width, height, _ = regions[regions[:, 4] >= regions[:, 4].max() / 20].T
    return np.stack([x, y, x + width, y + height], axis=1) / np.tile(get_size(mask), 2)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each box of `first` with each of `second`."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(
        first[:, None, :2], second[:, :2]
    )
    shared = sides.clip(0).prod(axis=2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second)]
    return shared / (areas[0][:, None] + areas[1] - shared)


def _as_seen(still: Still) -> np.ndarray:
    return resize_array(
        resize_array(still.picture, compute_input_size(get_size(still.mask))), (128, 128)
    )


def _logistic(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Lightly regularised logistic regression; the last value is the offset."""
    inputs = np.hstack([features, np.ones((len(features), 1))])
    decay = np.append(np.ones(features.shape[1]), 0.01)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = inputs @ weights
        value = (np.logaddexp(0, odds) - labels * odds).sum() + decay @ weights**2 / 2
        return value, inputs.T @ (expit(odds) - labels) + decay * weights

    return minimize(loss, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B").x
