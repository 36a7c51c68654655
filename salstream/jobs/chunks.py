"""Analyzes a long video in chunks, in parallel.

Chunk boundaries depend only on the video, so the result is independent of the number of cores.
"""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

from salstream.errors import DamagedInputError, InputError, SalstreamError
from salstream.estimator import Estimator
from salstream.jobs.frame_loop import AnalysisStages, analyze_frames
from salstream.jobs.opencv_threads import limit_opencv_threads
from salstream.jobs.progress import Progress, ProgressCallback
from salstream.media.decoding.reader import VideoReader
from salstream.media.decoding.seeking import SeekPoint
from salstream.media.time_ranges import TimeRanges
from salstream.results import Result
from salstream.summarization.builder import ChunkResult, SummaryBuilder, open_summary_builder
from salstream.summarization.chunk_overlap import ChunkOverlap, FrameSnapshot, collect_overlap

_MIN_CHUNK_SECONDS = 120.0
_MAX_CHUNK_COUNT = 64
_POLL_INTERVAL_SECONDS = 0.5
_READ_AHEAD_FRAMES = 64  # more than a pipeline and its decoder buffer
_PROGRESS_UPDATE_FRAMES = 16
_CANCEL_TIMEOUT_SECONDS = 5.0


class ChunkStart(NamedTuple):
    time: float
    seek_points: list[SeekPoint] | None = None
    overlap: ChunkOverlap | None = None
    """The chunk's first frames, which belong to the result of the previous chunk."""


class ChunkOutcome(NamedTuple):
    chunk_result: ChunkResult
    shot_starts: set[int]
    opening_overlap: ChunkOverlap
    closing_overlap: ChunkOverlap
    successor_index: int | None
    """The index of the chunk that continues this one. None at the end of the video."""
    start_time: float
    corruption_error: DamagedInputError | None


@dataclass(frozen=True)
class ChunkWorker:
    """The picklable settings of an analysis. Its public methods run as executor tasks."""

    path: Path
    end_time: float
    duration_seconds: float
    max_keyframes: int | None
    create_estimator: Callable[[], Estimator]

    def analyze_overlap(self, start: ChunkStart) -> ChunkOverlap | None:
        """Analyze the overlap at `start`. Return None if a chunk cannot start there."""
        estimator = self.create_estimator()
        try:
            with (
                self._open_reader(start) as reader,
                closing(reader.read_frames()) as frames,
                limit_opencv_threads(),
            ):
                overlap = collect_overlap(map(estimator.process_frame, frames))
                # The read-ahead range must be free of corruption too. Otherwise thread timing
                # would decide whether the previous chunk detects it.
                has_more_frames = (
                    sum(1 for _ in islice(frames, _READ_AHEAD_FRAMES)) == _READ_AHEAD_FRAMES
                )
                return overlap if has_more_frames and not reader.has_corruption else None
        except InputError:  # the chunk that decodes this range reports the error
            return None

    def analyze_chunk(
        self, index: int, starts: list[ChunkStart], progress_path: Path
    ) -> ChunkOutcome:
        """Analyze from `starts[0]` until an overlap agrees with a later chunk's, or to the end.

        `index` is the index of this chunk, and `progress_path` its file in `_ProgressFiles`.
        """

        def write_progress(progress: Progress) -> None:
            if not progress.items % _PROGRESS_UPDATE_FRAMES:
                os.truncate(progress_path, progress.items)  # raises OSError after cancellation

        start_overlap, estimator = starts[0].overlap, self.create_estimator()
        later_overlaps = {
            later_index: start.overlap
            for later_index, start in enumerate(starts[1:], index + 1)
            if start.overlap
        }
        opening_overlap, shot_starts, corruption_error = ChunkOverlap(), set(), None
        matcher = _OverlapMatcher(later_overlaps)
        directory = Path(mkdtemp(dir=progress_path.parent))  # unique, because Dask may retry a task
        with open_summary_builder(directory, self.max_keyframes, self.duration_seconds) as builder:
            try:
                with (
                    self._open_reader(starts[0]) as reader,
                    analyze_frames(
                        reader, AnalysisStages.from_estimator(estimator), write_progress, ""
                    ) as results,
                ):
                    for _, result in results:
                        if start_overlap and result.index in start_overlap.frame_range:
                            opening_overlap.snapshots.append(FrameSnapshot.from_result(result))
                            continue
                        builder.add_result(result)
                        shot_starts.add(result.shot_start)
                        if matcher.matches_later_chunk(result, reader):
                            break
                    else:
                        shot_starts.add(estimator.get_final_shot_start())
            except DamagedInputError as error:
                corruption_error = error
            shot_starts -= {snapshot.shot_start for snapshot in opening_overlap.snapshots}
            chunk_result = builder.get_chunk_result()
        return ChunkOutcome(
            chunk_result,
            shot_starts,
            opening_overlap,
            matcher.overlap,
            matcher.successor_index,
            reader.start_time,
            corruption_error,
        )

    def _open_reader(self, start: ChunkStart) -> VideoReader:
        return VideoReader(
            self.path, TimeRanges([(start.time, self.end_time)]), seek_points=start.seek_points
        )


class _OverlapMatcher:
    """Compares a chunk's results with the overlap of each later chunk that it reaches."""

    def __init__(self, later_overlaps: dict[int, ChunkOverlap]) -> None:
        self._later_overlaps, self.overlap = later_overlaps, ChunkOverlap()
        self.successor_index: int | None = None

    def matches_later_chunk(self, result: Result, reader: VideoReader) -> bool:
        """Consume `result`, and return True if chunk `successor_index` can continue after it."""
        index, later_overlap = next(iter(self._later_overlaps.items()), (0, None))
        if later_overlap is None or result.index < later_overlap.frame_range.start:
            return False
        self.overlap.snapshots.append(FrameSnapshot.from_result(result))
        if result.index < later_overlap.frame_range[-1]:
            return False
        # After corruption this chunk continues to the end, so that one reader reports all of it.
        if not reader.has_corruption and self.overlap.agrees_with(later_overlap):
            self.successor_index = index
            return True
        del self._later_overlaps[index]
        self.overlap = ChunkOverlap()
        return False


def plan_chunk_starts(reader: VideoReader) -> list[ChunkStart]:
    """Return one start for a short video, otherwise a power of two, which balances the load."""
    [(start, _)], seconds = reader.time_ranges.ranges, reader.expected_seconds or 0
    chunk_count = min(2 ** int(math.log2(max(seconds / _MIN_CHUNK_SECONDS, 1))), _MAX_CHUNK_COUNT)
    start_times = [start + seconds * index / chunk_count for index in range(1, chunk_count)]
    # Times after a timestamp discontinuity or the end have no seek point, and are dropped.
    seek_points = reader.find_seek_points(start_times)
    return [
        ChunkStart(start),
        *(
            ChunkStart(time, [seek_point])
            for time, seek_point in zip(start_times, seek_points, strict=False)
        ),
    ]


def analyze_in_chunks(
    worker: ChunkWorker,
    starts: list[ChunkStart],
    reader: VideoReader,
    builder: SummaryBuilder,
    executor_and_capacity: tuple[Executor, int],
    report_progress: ProgressCallback,
) -> list[int]:
    """Merge the results of all chunks into `builder`, and return each shot's first frame index.

    Any corruption that the chunks found is passed to `reader.mark_finished`.
    """
    total_seconds = round(worker.duration_seconds, 6)
    tasks, frame_count, shot_starts = _TaskQueue(*executor_and_capacity, worker.path), 0, set()

    def update_progress(unmerged_frame_count: int = 0) -> None:
        nonlocal frame_count
        frame_count = max(frame_count, len(builder) + unmerged_frame_count)
        done_seconds = min(frame_count / reader.frame_rate, total_seconds)
        report_progress(Progress(reader.path.name, done_seconds, total_seconds, frame_count))

    for index, start in enumerate(starts[1:], 1):
        tasks.add_task(index, worker.analyze_overlap, start)
    for index, start in enumerate(starts[1:], 1):
        starts[index] = start._replace(overlap=tasks.wait_for_result(index, update_progress))

    with _open_progress_files(builder.keyframe_directory, tasks) as progress_files:
        for index, start in enumerate(starts):
            if start.overlap or not index:
                tasks.add_task(
                    index,
                    worker.analyze_chunk,
                    index,
                    starts[index:],
                    progress_files.create_file(index),
                )
        previous_overlap, chunk_index = None, 0
        while True:
            outcome: ChunkOutcome = tasks.wait_for_result(
                chunk_index, lambda: update_progress(progress_files.count_frames())
            )
            subject_id_map: dict[int, int] = (
                previous_overlap.map_subject_ids(outcome.opening_overlap)
                if previous_overlap
                else {}
            )
            builder.merge_chunk(outcome.chunk_result, subject_id_map)
            shot_starts |= outcome.shot_starts
            if outcome.successor_index is None:
                break
            previous_overlap, chunk_index = outcome.closing_overlap, outcome.successor_index
            tasks.drop_pending_before(chunk_index)
            progress_files.cancel_chunks_before(chunk_index)
    report_progress(Progress(reader.path.name, total_seconds, total_seconds, len(builder)))
    reader.mark_finished(outcome.start_time, outcome.corruption_error)
    return sorted(shot_starts)


class _TaskQueue:
    """Submits tasks in the order they were added, with at most `capacity` running at once."""

    def __init__(self, executor: Executor, capacity: int, source: Path) -> None:
        self._executor, self._capacity, self._source = executor, capacity, source
        self._pending_calls: dict[int, tuple[Any, ...]] = {}
        self._futures: dict[int, Future[Any]] = {}

    @property
    def running_futures(self) -> list[Future[Any]]:
        return [future for future in self._futures.values() if not future.done()]

    def add_task(self, index: int, *call: Any) -> None:
        self._pending_calls[index] = call

    def drop_pending_before(self, index: int) -> None:
        self._pending_calls = {
            other_index: call
            for other_index, call in self._pending_calls.items()
            if other_index >= index
        }

    def wait_for_result(self, index: int, on_poll: Callable[[], None]) -> Any:
        """Run tasks until task `index` ends and return its result. Call `on_poll` periodically."""
        from salstream.jobs.executors import describe_lost_task  # loky is slow to import

        while not (index in self._futures and self._futures[index].done()):
            while self._pending_calls and len(self.running_futures) < self._capacity:
                next_index = next(iter(self._pending_calls))
                self._futures[next_index] = self._executor.submit(
                    *self._pending_calls.pop(next_index)
                )
            on_poll()
            wait(self.running_futures, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED)
        future = self._futures.pop(index)
        if cause := describe_lost_task(future):
            raise SalstreamError(f"{self._source}: {cause}")
        return future.result()


class _ProgressFiles:
    """One file per chunk, whose size is its processed frame count. Deleting it cancels the chunk.

    This single mechanism serves threads, processes and Dask workers, which already share the
    directory. The standard ones each cover only some of them, and cost more. CPU time per update
    and cancellation check, both ends included (mean of 300 or more calls on one Linux host):

    - `os.truncate`: 6 microseconds.
    - A multiprocessing manager's Queue and Event: 110 microseconds, plus a 29 MiB server process.
    - Dask's Variable and Event: 930 microseconds, in two round trips to the scheduler.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._paths: dict[int, Path] = {}

    def create_file(self, index: int) -> Path:
        self._paths[index] = self._directory / f"{index}.frames"
        self._paths[index].touch()
        return self._paths[index]

    def count_frames(self) -> int:
        return sum(path.stat().st_size for path in self._paths.values())

    def cancel_chunks_before(self, index: float) -> None:
        for other_index in [other_index for other_index in self._paths if other_index < index]:
            self._paths.pop(other_index).unlink()


@contextmanager
def _open_progress_files(parent_directory: Path, tasks: _TaskQueue) -> Iterator[_ProgressFiles]:
    """Yield the progress files. Chunks write keyframes next to them, so cancel before cleanup."""
    with TemporaryDirectory(dir=parent_directory) as directory:
        progress_files = _ProgressFiles(Path(directory).absolute())
        try:
            yield progress_files
        finally:
            progress_files.cancel_chunks_before(math.inf)
            wait(tasks.running_futures, _CANCEL_TIMEOUT_SECONDS)
