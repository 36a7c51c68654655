"""Per-shot estimation, split into preparation and inference stages that can run concurrently."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from salstream.arrays import Array, resize_array
from salstream.frame import view_read_only
from salstream.imgproc.guided_filter import GuidedFilter
from salstream.methods.components.bayes import to_probability
from salstream.methods.components.temporal import TemporalSmoother
from salstream.methods.frame_skip import FrameSkipPolicy
from salstream.methods.protocol import (
    AuxiliaryOutputs,
    Method,
    MethodFactory,
    MethodWithAuxiliaryOutputs,
    View,
)
from salstream.methods.view_builder import MAX_REPEATED_FRAME_SECONDS, ViewBuilder
from salstream.tracking.lazy_queue import LazyTrackingQueue, TrackingEntry

# Camera motion is a pan above this speed, in optical-flow grid cells per second, and this duration,
# which excludes camera shake.
_MIN_PAN_CELLS_PER_SECOND, _MIN_PAN_SECONDS = 6.0, 0.7
_FEEDBACK_DELAY_SECONDS = 0.25
"""Delay before a posterior updates the frame-skip policy.

The preparation stage can run this far ahead of the inference stage.
"""


class _InferenceOutput(NamedTuple):
    posterior: Array
    auxiliary_outputs: AuxiliaryOutputs | None


class InferenceStep:
    """The inference for one view, run once by whichever stage needs its output first.

    Both stages request outputs in frame order, so the method receives its views in order.
    """

    def __init__(
        self,
        image: Array,
        view: View,
        time: float,
        run_inference: Callable[[View], _InferenceOutput],
    ) -> None:
        self.image, self.view, self.time = image, view, time
        self._run_inference: Callable[[], _InferenceOutput] | None = partial(run_inference, view)
        self._lock = threading.Lock()

    def get_outcome(self) -> _InferenceOutput | BaseException:
        """Return the inference output, or the exception that inference raised.

        The exception is stored so that the inference stage raises it at the frame that caused it.
        """
        with self._lock:
            run_inference, self._run_inference = self._run_inference, None
            if run_inference:
                try:
                    self._outcome: _InferenceOutput | BaseException = run_inference()
                except BaseException as error:
                    self._outcome = error
        return self._outcome


class ShotEstimator:
    """The estimation state that a cut resets.

    `should_analyze` and `prepare_step` are the preparation stage; `finish_step` is the inference
    stage.
    """

    def __init__(
        self,
        method_factory: MethodFactory,
        tracking_queue: LazyTrackingQueue,
        *,
        motion: bool,
        temporal: bool,
    ) -> None:
        self._run_inference = partial(_run_inference, method_factory(), TemporalSmoother())
        self._view_builder = ViewBuilder(motion=motion, temporal=temporal)
        self._tracking_queue, self._tracker = tracking_queue, tracking_queue.create_tracker()
        self._frame_skip_policy = FrameSkipPolicy() if temporal else None
        self._pending_feedback_steps: deque[InferenceStep] = deque()
        self._last_view_time = self._pan_seconds = 0.0
        self.tracking_entry: TrackingEntry
        """The tracking queue entry of the last analyzed frame, including its posterior."""
        self.guided_filter: GuidedFilter
        self.motion = 0.0
        """Camera-compensated speed of the salient regions, in image diagonals per second."""

    def should_analyze(self, thumbnail: Array, time: float) -> bool:
        """Return True if the frame of `thumbnail` needs a new map."""
        if self._frame_skip_policy is None:
            return True
        while (
            self._pending_feedback_steps
            and time - self._pending_feedback_steps[0].time >= _FEEDBACK_DELAY_SECONDS
        ):
            if isinstance(
                outcome := self._pending_feedback_steps.popleft().get_outcome(), _InferenceOutput
            ):
                self._frame_skip_policy.update_thresholds(outcome.posterior)
        return self._frame_skip_policy.should_analyze(thumbnail, time)

    def prepare_step(self, image: Array, time: float) -> InferenceStep | None:
        """Return the inference step for `image`, or None if the last posterior can be reused.

        `image` excludes letterbox bars and has the same size in every call.
        """
        if (view := self._view_builder.build_view(image, time)) is None:
            return None
        step = InferenceStep(image, view, time, self._run_inference)
        if self._frame_skip_policy:
            self._pending_feedback_steps.append(step)
        return step

    def finish_step(self, step: InferenceStep | None, time: float) -> None:
        """Update `tracking_entry`, `guided_filter` and `motion`. Call it for every frame."""
        if step is None:
            # A short run of duplicate frames does not mean that motion has stopped.
            if time - self._last_view_time > MAX_REPEATED_FRAME_SECONDS:
                self.motion = 0.0
            return
        if isinstance(outcome := step.get_outcome(), BaseException):
            raise outcome
        view, (posterior, auxiliary_outputs) = step.view, outcome
        self._last_view_time, self.motion, camera_speed = time, 0.0, 0.0
        if view.motion:
            self.motion = view.motion.compute_subject_speed(posterior) / view.elapsed
            camera_speed = view.motion.camera_speed / view.elapsed
        self._pan_seconds = (
            self._pan_seconds + view.elapsed if camera_speed > _MIN_PAN_CELLS_PER_SECOND else 0.0
        )
        self.guided_filter = GuidedFilter(posterior, step.image)
        self.tracking_entry = self._tracking_queue.add_entry(
            self._tracker,
            posterior,
            auxiliary_outputs,
            view.lab,
            time,
            self._pan_seconds > _MIN_PAN_SECONDS,
        )


def _run_inference(method: Method, smoother: TemporalSmoother, view: View) -> _InferenceOutput:
    posterior = smoother.smooth_posterior(to_probability(method.update(view)), view)
    auxiliary_outputs = (
        method.auxiliary_outputs if isinstance(method, MethodWithAuxiliaryOutputs) else None
    )
    # Consecutive results share the posterior, and `ResultCache` compares it by identity.
    return _InferenceOutput(
        view_read_only(posterior * compute_detail_score(view.lab)), auxiliary_outputs
    )


def compute_detail_score(lab: Array) -> float:
    """Return a score in [0, 1] for the detail in `lab`; 0 if none exceeds the noise floor.

    It scales the posterior. Methods normalize their evidence by its maximum, so they would
    otherwise report false positives in featureless images.
    """
    height, width = lab.shape[:2]
    noise_level = cv2.norm(lab[1::4], lab[::4], cv2.NORM_L1) / lab[::4].size
    downscaled = cv2.blur(resize_array(lab, (width // 4, height // 4)).astype(np.float32), (3, 3))
    band_pass = cv2.absdiff(downscaled, cv2.blur(downscaled, (7, 7)))[2:-2, 2:-2]
    noise_floor = 2 + 0.6 * noise_level
    return float(np.clip(band_pass.max() / noise_floor - 1, 0, 1))
