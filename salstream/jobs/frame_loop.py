"""Runs the pipeline over a file and reports progress."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from salstream.estimator import Estimator
from salstream.frame import Frame, PlanarImage
from salstream.jobs.opencv_threads import limit_opencv_threads
from salstream.jobs.progress import Progress, ProgressCallback
from salstream.media.decoding.reader import VideoReader
from salstream.media.encoding.encoder import EncoderSettings
from salstream.media.encoding.writer import VideoWriter
from salstream.pipeline import FrameSource, Pipeline, pass_through
from salstream.results import Result


class AnalysisStages(NamedTuple):
    """The per-frame analysis, divided between the pipeline's worker and reader threads."""

    process: Callable[[Any], Any]
    """Runs on the worker thread, with the return value of `prepare`."""
    prepare: Callable[[Frame], Any] = pass_through
    """Runs on the reader thread."""

    @classmethod
    def from_estimator(cls, estimator: Estimator) -> Self:
        """Run `prepare_frame` on the reader thread, which is otherwise mostly idle."""
        return cls(lambda prepared: prepared.compute_result(), estimator.prepare_frame)


class FileSource(FrameSource, Protocol):
    @property
    def progress(self) -> float:
        """The fraction of the input that has been read, from 0 to 1."""


class _ProgressTrackingSource:
    """Records `source.progress` for each frame at read time, because the reader runs ahead."""

    is_live = False

    def __init__(self, source: FileSource) -> None:
        self._source = source
        self.read_fractions: deque[float] = deque()

    def read_frames(self, stop_event: threading.Event) -> Generator[Frame]:
        with closing(self._source.read_frames(stop_event)) as frames:
            for frame in frames:
                self.read_fractions.append(self._source.progress)
                yield frame


@contextmanager
def process_frames[T](
    source: FileSource,
    stages: AnalysisStages,
    render: Callable[[Any], T] | None,
    report_progress: ProgressCallback,
    label: str,
) -> Iterator[Iterator[tuple[Frame, T]]]:
    """Run the pipeline and yield an iterator of `(frame, output)` pairs.

    `output` is the return value of `render`, or of `stages.process` if `render` is None.
    `report_progress` is called with `label` after each pair is consumed.
    """

    def iterate_with_progress() -> Iterator[tuple[Frame, T]]:
        done_seconds = 0.0
        for frame_count, (frame, item) in enumerate(pipeline, 1):
            yield frame, item
            done_seconds, read_fraction = (
                done_seconds + frame.duration,
                tracked_source.read_fractions.popleft(),
            )
            total_seconds = round(done_seconds / read_fraction, 6) if read_fraction else None
            report_progress(Progress(label, round(done_seconds, 6), total_seconds, frame_count))

    tracked_source = _ProgressTrackingSource(source)
    pipeline = Pipeline(
        tracked_source,
        lambda pair: (pair[0], stages.process(pair[1])),
        (lambda pair: (pair[0], render(pair[1]))) if render else None,
        lambda frame: (frame, stages.prepare(frame)),
    )
    with limit_opencv_threads(), pipeline:
        yield iterate_with_progress()


def analyze_frames(
    source: FileSource, stages: AnalysisStages, report_progress: ProgressCallback, label: str
) -> AbstractContextManager[Iterator[tuple[Frame, Any]]]:
    """Call `process_frames` without a render stage."""
    return process_frames(source, stages, None, report_progress, label)


def render_video(
    reader: VideoReader,
    stages: AnalysisStages,
    render: Callable[[Any], PlanarImage],
    *,
    output: Path,
    temporary_path: Path,
    encoder_settings: EncoderSettings,
    report_progress: ProgressCallback,
    label: str,
) -> None:
    """Encode the image that `render` returns for each frame, with the audio of `reader`.

    The video is written to `temporary_path`. `output` is its final path.
    """
    with (
        VideoWriter(output, temporary_path, encoder_settings, reader) as writer,
        process_frames(reader, stages, render, report_progress, label) as rendered_frames,
    ):
        for frame, image in rendered_frames:
            writer.write_frame(image, frame)


def collect_shot_starts(
    source: FileSource,
    estimator: Estimator,
    on_result: Callable[[Result], None],
    report_progress: ProgressCallback,
    label: str,
) -> list[int]:
    """Return the first frame index of each shot. Pass every result to `on_result`, in order."""
    shot_starts = set()
    stages = AnalysisStages.from_estimator(estimator)
    with analyze_frames(source, stages, report_progress, label) as results:
        for _, result in results:
            on_result(result)
            shot_starts.add(result.shot_start)
    return sorted({*shot_starts, estimator.get_final_shot_start()})
