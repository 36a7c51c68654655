"""BING (Cheng et al. 2014): object proposals from binarized normed gradients."""

from dataclasses import dataclass

import cv2
import numpy as np

from salstream.arrays import Array, compute_channel_max, resize_array
from salstream.geometry import Size

WINDOW_PIXELS = 8
_BASIS_VECTOR_COUNT, _GRADIENT_BITS = 2, 4
_SIDES_PIXELS = (9, 12, 16, 22, 32, 45, 64)
RESIZE_SIZES: list[Size] = [
    (w, h) for w in _SIDES_PIXELS for h in _SIDES_PIXELS if max(w / h, h / w) < 4.2
]
"""The image is resized to each size, so that an 8x8 window covers many scales and aspect ratios."""
_MAX_CANDIDATES_PER_SIZE = 130


def compute_normed_gradient(image: Array, size: Size) -> Array:
    """Return min(|gx| + |gy|, 255) of `image` at `size`, with each gradient's channel maximum."""
    padded = cv2.copyMakeBorder(resize_array(image, size), 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    gradient_x = cv2.absdiff(padded[1:-1, 2:], padded[1:-1, :-2])
    gradient_y = cv2.absdiff(padded[2:, 1:-1], padded[:-2, 1:-1])
    return cv2.add(compute_channel_max(gradient_x), compute_channel_max(gradient_y))


def binarize_weights(weights: Array, count: int = _BASIS_VECTOR_COUNT) -> tuple[Array, Array]:
    """Approximate `weights` by `count` basis vectors in {-1, 1}^64 and their coefficients."""
    residual, vectors, coefficients = weights.ravel().astype(float), [], []
    for _ in range(count):
        vectors.append(np.where(residual >= 0, 1, -1))
        coefficients.append(vectors[-1] @ residual / residual.size)
        residual = residual - coefficients[-1] * vectors[-1]
    return np.array(vectors), np.array(coefficients)


def compute_window_scores(gradient: Array, vectors: Array, coefficients: Array) -> Array:
    """Return the score of each 8x8 window, indexed by its top-left corner, by AND and popcount."""
    shifts = np.arange(7, 7 - _GRADIENT_BITS, -1, dtype=np.uint8)
    bits = gradient >> shifts[:, None, None] & 1
    # Three shift-and-OR steps pack 8 bits of a row into a byte. Three more pack 8 rows into a word.
    for step in (1, 2, 4):
        bits = bits[..., :-step] | bits[..., step:] << step
    words = bits.astype(np.uint64)
    for step in (1, 2, 4):
        words = words[:, :-step] | words[:, step:] << np.uint64(8 * step)
    positive_masks = np.packbits(vectors > 0, axis=1, bitorder="little").view("<u8").ravel()
    popcounts = np.bitwise_count(words).view(np.int8)
    products = sum(
        np.float32(coefficient)
        * (2 * np.bitwise_count(words & positive_mask).astype(np.int16) - popcounts)
        for positive_mask, coefficient in zip(positive_masks, coefficients, strict=True)
    )
    return np.einsum("k,kij->ij", np.exp2(shifts, dtype=np.float32), products)


@dataclass(frozen=True)
class BingModel:
    weights: Array
    """Stage 1: the 8x8 linear model."""
    calibration: Array
    """Stage 2: a slope and an offset for each of `RESIZE_SIZES`."""

    def find_candidates(self, image: Array) -> tuple[Array, Array, Array]:
        """Return the boxes, scores and `RESIZE_SIZES` indices of the local maxima of stage 1.

        Boxes are (left, top, right, bottom), as fractions of the image.
        """
        # Stack the gradients of all sizes, so that one call scores them.
        source = resize_array(image, (2 * _SIDES_PIXELS[-1], 2 * _SIDES_PIXELS[-1]))
        row_offsets = np.cumsum([0, *(height for _, height in RESIZE_SIZES)])
        stack = np.zeros((row_offsets[-1], _SIDES_PIXELS[-1]), np.uint8)
        for row_offset, (width, height) in zip(row_offsets, RESIZE_SIZES, strict=False):
            stack[row_offset : row_offset + height, :width] = compute_normed_gradient(
                source, (width, height)
            )
        all_scores = compute_window_scores(stack, *binarize_weights(self.weights))
        candidates = []
        for index, (row_offset, (width, height)) in enumerate(
            zip(row_offsets, RESIZE_SIZES, strict=False)
        ):
            scores = all_scores[
                row_offset : row_offset + height - WINDOW_PIXELS + 1, : width - WINDOW_PIXELS + 1
            ]
            y, x = np.nonzero(scores >= cv2.dilate(scores, np.ones((3, 3), np.uint8)))
            top_indices = np.argsort(-scores[y, x], kind="stable")[:_MAX_CANDIDATES_PER_SIZE]
            y, x = y[top_indices], x[top_indices]
            candidates.append(
                np.array(
                    [
                        x / width,
                        y / height,
                        (x + WINDOW_PIXELS) / width,
                        (y + WINDOW_PIXELS) / height,
                        scores[y, x],
                        np.full(len(x), index),
                    ]
                )
            )
        table = np.hstack(candidates).T
        return table[:, :4], table[:, 4], table[:, 5].astype(int)

    def propose_windows(self, image: Array, count: int = 1000) -> tuple[Array, Array]:
        """Return the top `count` boxes, as fractions of `image`, and their calibrated logits."""
        boxes, scores, size_indices = self.find_candidates(image)
        slope, offset = self.calibration[size_indices].T
        scores = slope * scores + offset
        top_indices = np.argsort(-scores, kind="stable")[:count]
        return boxes[top_indices], scores[top_indices]
