"""A temporal prior for methods without recurrent state, and temporal smoothing for all methods."""

import math

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.imgproc.motion import warp_by_flow
from salstream.methods.protocol import View

_PRIOR_TIME_CONSTANT_SECONDS = 0.26
_SMOOTHING_TIME_CONSTANT_SECONDS, _MAX_DIFFERENCE_LEVELS = 0.13, 18
_LAB_DIFFERENCE_WEIGHTS = np.array([[1, 0.7, 0.7]])  # chroma detects changes at equal lightness


class TemporalPrior:
    """Blends logits over time. Using the posterior as the next prior would double-count color."""

    def __init__(self) -> None:
        self._previous_logits: Array | None = None

    def blend_logits(self, logits: Array, view: View) -> Array:
        """Blend the current frame's `logits` with the previous logits, warped by `view.flow`."""
        if self._previous_logits is not None and view.flow is not None:
            history_weight = math.exp(-view.elapsed / _PRIOR_TIME_CONSTANT_SECONDS)
            [warped_logits] = warp_by_flow([self._previous_logits], view.flow)
            logits = cv2.addWeighted(warped_logits, history_weight, logits, 1 - history_weight, 0)
        self._previous_logits = logits
        return logits


class TemporalSmoother:
    """Smooths the posterior over time at pixels whose color is unchanged."""

    def __init__(self) -> None:
        self._previous_state: tuple[Array, Array] | None = None

    def smooth_posterior(self, posterior: Array, view: View) -> Array:
        if view.flow is None:  # a first frame's estimate is too unreliable to keep as history
            return posterior
        if self._previous_state:
            last_posterior, last_lab = self._previous_state
            difference = cv2.blur(
                cv2.transform(cv2.absdiff(view.lab, last_lab), _LAB_DIFFERENCE_WEIGHTS), (3, 3)
            )
            history_weights = np.maximum(_MAX_DIFFERENCE_LEVELS - difference.astype(np.float32), 0)
            history_weights *= (
                math.exp(-view.elapsed / _SMOOTHING_TIME_CONSTANT_SECONDS) / _MAX_DIFFERENCE_LEVELS
            )
            posterior = cv2.blendLinear(
                last_posterior, posterior, history_weights, 1 - history_weights
            )
        self._previous_state = posterior, view.lab
        return posterior
