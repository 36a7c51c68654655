"""Samples the frames of a source at a reduced frame rate."""

import math
import threading
from collections.abc import Generator
from contextlib import closing

from salstream.estimator import Estimator, PreparedFrame
from salstream.frame import Frame
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS
from salstream.pipeline import FrameSource, Pipeline
from salstream.results import Result


class FrameSampler:
    """Accepts the first frame of each interval of `1 / fps` seconds, or all if `fps` is None."""

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._interval_index: int | None = None

    def accepts_time(self, time: float) -> bool:
        if self._fps is None:
            return True
        previous_index, self._interval_index = (
            self._interval_index,
            math.floor((time + TIME_TOLERANCE_SECONDS) * self._fps),
        )
        return self._interval_index != previous_index


def create_sampled_pipeline(
    source: FrameSource, estimator: Estimator, fps: float | None
) -> Pipeline[Result]:
    """Return a pipeline that yields results for at most `fps` frames per second.

    For a file, shot detection also runs on the skipped frames, so cuts keep their frame index.
    """
    sampler = FrameSampler(fps)
    if source.is_live:
        # Live queues keep only the newest item, so skipped frames must not enter them.
        return Pipeline(
            _SampledLiveSource(source, sampler), estimator.process_frame, on_drop=_propagate_cut
        )

    def prepare_frame(frame: Frame) -> PreparedFrame | None:
        if sampler.accepts_time(frame.time):
            return estimator.prepare_frame(frame)
        estimator.skip_frame(frame)
        return None

    return Pipeline(
        source, lambda prepared: prepared and prepared.compute_result(), prepare=prepare_frame
    )


def _propagate_cut(dropped: Result, newer: Result) -> None:
    newer.cut |= dropped.cut


class _SampledLiveSource:
    """A live source that yields only the frames that `sampler` accepts."""

    is_live = True

    def __init__(self, source: FrameSource, sampler: FrameSampler) -> None:
        self._source, self._sampler = source, sampler

    def read_frames(self, stop_event: threading.Event) -> Generator[Frame]:
        with closing(self._source.read_frames(stop_event)) as frames:
            yield from (frame for frame in frames if self._sampler.accepts_time(frame.time))
