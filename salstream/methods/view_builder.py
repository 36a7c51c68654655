"""Construction of the `View` that a method receives for each frame."""

import math

import cv2
import numpy as np

from salstream.arrays import Array, compute_size_for_area, get_size, resize_array
from salstream.geometry import Size
from salstream.imgproc.motion import MotionEstimator
from salstream.methods.protocol import View

WORKING_PIXELS = 224 * 128
MAX_REPEATED_FRAME_SECONDS = 0.11
_SETTLE_SECONDS = 1.0
_MAX_ELAPSED_SECONDS = 0.5
_WHITE_LEVELS, _TARGET_GAINS = (50, 75, 120), (4, 2.8, 1)
_GAIN_TIME_CONSTANT_SECONDS, _OVEREXPOSED_LEVEL = 4.0, 200


def compute_input_size(frame_size: Size) -> Size:
    """Return the method input size for a frame of `frame_size`: twice the working size."""
    width, height = compute_size_for_area(frame_size, WORKING_PIXELS, multiple=16)
    return 2 * width, 2 * height


class GainNormalizer:
    """Amplifies dark frames, so that they give the same result as normally exposed frames."""

    def __init__(self) -> None:
        self._gain, self._time = 1.0, -math.inf

    def normalize_gain(self, image: Array, time: float) -> Array:
        levels = image[4::8, 4::8].ravel()
        ranks = len(levels) // 2, len(levels) * 99 // 100
        median_level, white_level = np.partition(levels, ranks)[list(ranks)].tolist()
        target_gain = float(np.interp(white_level, _WHITE_LEVELS, _TARGET_GAINS))
        # Smooth the gain, so that a bright object entering does not change the whole frame
        # abruptly.
        self._gain += (target_gain - self._gain) * (
            1 - math.exp((self._time - time) / _GAIN_TIME_CONSTANT_SECONDS)
        )
        if median_level * self._gain > _OVEREXPOSED_LEVEL:  # illumination increased abruptly
            self._gain = min(self._gain, target_gain)
        self._time = time
        return cv2.convertScaleAbs(image, alpha=self._gain) if self._gain > 1.01 else image


class ViewBuilder:
    """Converts the frames of one shot to views, and skips static frames."""

    def __init__(self, *, motion: bool, temporal: bool) -> None:
        self._uses_motion, self._uses_temporal_prior = motion, temporal
        self._motion_estimator = MotionEstimator()
        self._last_view_time: float | None = None
        self._last_change_time = -math.inf
        self._gain_normalizer = GainNormalizer()

    def build_view(self, image: Array, time: float) -> View | None:
        """Return the view of the BGR `image`, or None if the last posterior should be reused.

        Skipping static frames keeps the temporal state from decaying while nothing moves.
        """
        width, height = get_size(image)
        image = self._gain_normalizer.normalize_gain(image, time)
        working_image = resize_array(image, (width // 2, height // 2))
        motion = None
        if self._uses_motion or self._uses_temporal_prior:
            motion = self._motion_estimator.estimate_motion(
                cv2.cvtColor(working_image, cv2.COLOR_BGR2GRAY)
            )
        if motion is None or self._last_view_time is None:
            # The start of a shot counts as a change, so that its first estimate is still refined.
            self._last_view_time = self._last_change_time = time
            return View(image, cv2.cvtColor(working_image, cv2.COLOR_BGR2Lab), None, None, 0.0)
        if not motion.is_static:
            self._last_change_time = time
        # Skip duplicate frames, which do not mean that motion has stopped. After a longer pause,
        # analyze until `_SETTLE_SECONDS` so that ghost regions decay, then skip again.
        elif (
            self._uses_temporal_prior
            and not MAX_REPEATED_FRAME_SECONDS < time - self._last_change_time < _SETTLE_SECONDS
        ):
            self._last_view_time = max(self._last_view_time, time - MAX_REPEATED_FRAME_SECONDS)
            return None
        elapsed = min(max(time - self._last_view_time, 1e-3), _MAX_ELAPSED_SECONDS)
        self._last_view_time = time
        return View(
            image,
            cv2.cvtColor(working_image, cv2.COLOR_BGR2Lab),
            motion if self._uses_motion else None,
            motion.flow if self._uses_temporal_prior else None,
            elapsed,
        )
