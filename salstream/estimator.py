"""Saliency estimation for frames and images supplied by the caller."""

import math
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.errors import OptionError
from salstream.frame import BgrImage, Frame
from salstream.geometry import Xywh
from salstream.methods.protocol import MethodFactory
from salstream.methods.registry import DEFAULT_METHOD, load_method
from salstream.results import Result, get_method_input
from salstream.shot_detection.cuts import BoundaryEvent
from salstream.shot_detection.detector import ShotDetector
from salstream.shot_estimator import ShotEstimator
from salstream.tracking.lazy_queue import LazyTrackingQueue
from salstream.tracking.salient_box import SalientBoxTracker


class _ShotState(NamedTuple):
    """Per-shot state, valid only while `content_box` is unchanged."""

    content_box: Xywh
    shot_estimator: ShotEstimator
    box_tracker: SalientBoxTracker


class PreparedFrame(NamedTuple):
    """A frame after the preparation stage. `compute_result` runs the inference stage."""

    is_cut: bool
    compute_result: Callable[[], Result]


class Estimator:
    """Causal saliency estimator for the frames of one video.

    A result never depends on a later frame. The estimator detects letterboxing and shot boundaries,
    and resets its temporal state at each boundary. Use an instance from one thread at a time.

    Parameters
    ----------
    method : str or callable, optional
        A method name ("fused", "semantic", "octonion" or "objectness"), or a factory that takes no
        arguments and returns a new `Method`. The factory is called once per shot.
    motion : bool, optional
        Use camera-compensated motion as evidence.
    temporal : bool, optional
        Use the previous posterior as a prior. This also enables temporal smoothing, and reuse of
        the previous map for frames with little change.
    model_dir : str or path-like, optional
        Directory that contains the encoder weights of "semantic". By default they are downloaded on
        first use. Other methods ignore it.

    Raises
    ------
    OptionError
        If `method` is neither a method name nor callable.
    SetupError
        If a package or model file that `method` requires is missing or invalid.
    """

    def __init__(
        self,
        method: str | MethodFactory = DEFAULT_METHOD,
        motion: bool = True,
        temporal: bool = True,
        *,
        model_dir: str | PathLike[str] | None = None,
    ) -> None:
        if not callable(method):
            method = load_method(method, Path(model_dir) if model_dir else None)
        self._temporal = temporal
        self._create_shot_estimator = partial(
            ShotEstimator, method, motion=motion, temporal=temporal
        )
        self.reset()

    def reset(self) -> None:
        """Clear all state, including the frame index and subject IDs. Call it between videos."""
        self._shot_detector = ShotDetector()
        self._tracking_queue = LazyTrackingQueue()
        self._shot_state: _ShotState | None = None
        # A cut candidate resets the state immediately. The previous state is kept here, and
        # restored if the candidate is a flash.
        self._suspended_shot_state: _ShotState | None = None
        self._has_unreported_cut = False
        self._frame_count = 0
        self._start_time: float | None = None

    def update(self, frame: Array, time: float | None = None) -> Result:
        """Estimate the saliency of the next frame.

        Parameters
        ----------
        frame : ndarray of uint8, shape (H, W), (H, W, 1), (H, W, 3) or (H, W, 4)
            Grayscale, BGR or BGRA image; alpha is ignored. It is copied, so the caller may reuse
            the array. A change of size starts a new shot.
        time : float, optional
            Timestamp in seconds. Pass it for video files, because temporal state decays with time.
            The default, suitable for cameras, is the monotonic clock time since the first call
            without `time`.

        Returns
        -------
        Result
            The saliency map, bounding box, subjects and shot information of `frame`.

        Raises
        ------
        TypeError
            If `frame` is not a NumPy array.
        OptionError
            If `frame` is empty or has another dtype or shape, or `time` is not finite.
        """
        image = BgrImage(_convert_to_bgr(frame))
        if time is None:
            self._start_time = self._start_time or monotonic()
            time = monotonic() - self._start_time
        elif not math.isfinite(time):
            raise OptionError(f"time must be a finite number of seconds, not {time}")
        return self.process_frame(Frame(image, self._frame_count, float(time)))

    def process_frame(self, frame: Frame) -> Result:
        """Run both stages on a pipeline `Frame`, and return its `Result`.

        This is `update` without validation or copying. The index and timestamp come from `frame`.
        """
        return self.prepare_frame(frame).compute_result()

    def prepare_frame(self, frame: Frame) -> PreparedFrame:
        """Run the preparation stage on `frame`: shot detection, downscaling and optical flow.

        Another thread may call `compute_result` of the returned values, in frame order, while this
        thread prepares later frames.
        """
        self.skip_frame(frame)
        content_box, monotonic_time, shot_start = (
            self._shot_detector.content_box,
            self._shot_detector.monotonic_time,
            self._shot_detector.shot_start,
        )
        if self._shot_state is None or self._shot_state.content_box != content_box:
            self._shot_state = _ShotState(
                content_box, self._create_shot_estimator(self._tracking_queue), SalientBoxTracker()
            )
        _, shot_estimator, box_tracker = self._shot_state
        method_input = step = None
        if shot_estimator.should_analyze(self._shot_detector.thumbnail, monotonic_time):
            step = shot_estimator.prepare_step(
                method_input := get_method_input(frame.image, content_box), monotonic_time
            )
        is_cut, self._has_unreported_cut = self._has_unreported_cut, False

        def compute_result() -> Result:
            shot_estimator.finish_step(step, monotonic_time)
            posterior = shot_estimator.tracking_entry.posterior
            return Result(
                frame,
                method_input,
                posterior,
                (box_tracker if self._temporal else SalientBoxTracker()).update_box(
                    posterior, monotonic_time, content_box
                ),
                get_subjects=partial(
                    self._tracking_queue.get_subjects, shot_estimator.tracking_entry
                ),
                guided_filter=shot_estimator.guided_filter,
                inside=content_box,
                motion=shot_estimator.motion,
                cut=is_cut,
                shot_start=shot_start,
            )

        return PreparedFrame(is_cut, compute_result)

    def skip_frame(self, frame: Frame) -> None:
        """Run only shot detection, which is cheap, on `frame`. The next result reports any cut."""
        self._frame_count += 1
        event = self._shot_detector.process_frame(frame)
        if event is BoundaryEvent.CUT_CANDIDATE:
            self._suspended_shot_state, self._shot_state = self._shot_state, None
        elif event is BoundaryEvent.FLASH:
            self._suspended_shot_state, self._shot_state = None, self._suspended_shot_state
        elif event is BoundaryEvent.CUT:
            self._suspended_shot_state, self._has_unreported_cut = None, True
        elif event is BoundaryEvent.CHANGE:
            self._suspended_shot_state, self._shot_state, self._has_unreported_cut = (
                None,
                None,
                True,
            )

    def get_final_shot_start(self) -> int:
        """Return the index of the last shot's first frame, after the last frame of the video.

        Unlike `Result.shot_start`, it includes a cut too close to the end to have been confirmed.
        """
        return self._shot_detector.get_final_shot_start()


def saliency(
    image: Array,
    method: str | MethodFactory = DEFAULT_METHOD,
    *,
    model_dir: str | PathLike[str] | None = None,
) -> Array:
    """Compute the saliency map of a single image.

    Parameters
    ----------
    image : ndarray of uint8, shape (H, W), (H, W, 1), (H, W, 3) or (H, W, 4)
        Grayscale, BGR or BGRA image; alpha is ignored.
    method : str or callable, optional
        A method name or a `Method` factory, as in `Estimator`.
    model_dir : str or path-like, optional
        Directory that contains the encoder weights of "semantic". By default they are downloaded on
        first use.

    Returns
    -------
    ndarray of float32, shape (H, W)
        Saliency in [0, 1]. It is 0 in letterbox bars.

    Raises
    ------
    TypeError
        If `image` is not a NumPy array.
    OptionError
        If `image` is empty or has another dtype or shape, or `method` is invalid.
    SetupError
        If a package or model file that `method` requires is missing or invalid.
    """
    return Estimator(method, motion=False, temporal=False, model_dir=model_dir).update(image, 0).map


def _convert_to_bgr(frame: Array) -> Array:
    """Validate `frame` and return a BGR copy of it."""
    expected = (
        "expected a uint8 array of shape (height, width), (height, width, 3) for BGR or "
        "(height, width, 4) for BGRA"
    )
    if not isinstance(frame, np.ndarray):
        raise TypeError(f"{expected}, got {type(frame).__name__}")
    if (
        frame.dtype != np.uint8
        or not frame.size
        or frame.ndim < 2
        or frame.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        raise OptionError(f"{expected}, got {frame.dtype} of shape {frame.shape}")
    if frame.shape[2:] == (3,):
        return frame.copy()  # results are lazy, and the caller may modify or reuse its array
    return cv2.cvtColor(
        frame, cv2.COLOR_BGRA2BGR if frame.shape[2:] == (4,) else cv2.COLOR_GRAY2BGR
    )
