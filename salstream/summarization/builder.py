"""Accumulates the data of a summary in a single pass over a video."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from salstream.arrays import Array
from salstream.geometry import Size
from salstream.results import Result
from salstream.summarization.events import DetectedEvent, find_events
from salstream.summarization.frame_metrics import FRAME_METRICS_DTYPE, FrameMetricsExtractor
from salstream.summarization.frame_table import FrameTable
from salstream.summarization.keyframe_candidates import CandidatePool, KeyframeCandidate
from salstream.summarization.keyframes import select_keyframes
from salstream.summarization.spool import RowSpool
from salstream.summarization.subject_log import SubjectLog, SubjectRecord


@dataclass
class SummaryData:
    frame_size: Size
    table: FrameTable
    events: list[DetectedEvent]
    keyframes: list[KeyframeCandidate]
    subject_rows: Iterator[Array]


@dataclass
class ChunkResult:
    """The state of a `SummaryBuilder` after one chunk of a video, as a worker returns it."""

    frame_size: Size
    metric_rows: Array
    subject_records: dict[int, SubjectRecord]
    subject_rows: Array
    candidates: list[KeyframeCandidate]


class SummaryBuilder:
    """Consumes every result in frame order. Creates `keyframe_directory` for the JPEG files."""

    def __init__(
        self,
        metrics: RowSpool,
        subject_log: SubjectLog,
        keyframe_directory: Path,
        max_keyframes: int | None,
        duration_seconds: float | None,
    ) -> None:
        keyframe_directory.mkdir()
        self.keyframe_directory = keyframe_directory
        self._metrics, self._subject_log, self._max_keyframes = metrics, subject_log, max_keyframes
        self._pool = CandidatePool(
            keyframe_directory, max_keyframes, duration_seconds, subject_log.triggers_event
        )
        self._extractor, self._frame_size = FrameMetricsExtractor(), (0, 0)
        self._merged_ids: dict[int, int] = {}  # keyed by the subject IDs of the last merged chunk
        self._last_id = 0

    def __len__(self) -> int:
        return len(self._metrics)

    def add_result(self, result: Result) -> None:
        self._frame_size = result.image.size
        metrics, subjects = self._extractor.compute_metrics(result), result.subjects
        self._metrics.append_row(metrics)
        self._subject_log.add_result(result, subjects)
        self._pool.add_frame(result, metrics, subjects, is_eligible=self._extractor.was_recomputed)

    def get_chunk_result(self) -> ChunkResult:
        """Finalize one chunk. A chunk worker calls this instead of `build_summary`."""
        self._pool.flush_pending()
        metric_rows, subject_log = self._metrics.read_rows(0, len(self)), self._subject_log
        return ChunkResult(
            self._frame_size,
            metric_rows,
            subject_log.records_by_id,
            subject_log.read_all_rows(),
            self._pool.candidates,
        )

    def merge_chunk(self, chunk: ChunkResult, previous_ids: dict[int, int]) -> None:
        """Append `chunk`, instead of calling `add_result` for each of its frames.

        `previous_ids` maps an ID in `chunk` to the same subject's ID in the previous chunk.
        """
        continued_ids = {
            chunk_id: self._merged_ids[previous_id]
            for chunk_id, previous_id in previous_ids.items()
            if previous_id in self._merged_ids
        }
        # The IDs come from `subject_rows`, because `subject_records` omits transient detections.
        new_ids = sorted(set(chunk.subject_rows["id"].tolist()) - continued_ids.keys())
        self._merged_ids = dict(zip(new_ids, count(self._last_id + 1))) | continued_ids
        self._last_id += len(new_ids)
        self._frame_size = chunk.frame_size
        self._metrics.append_rows(chunk.metric_rows)
        self._subject_log.merge_chunk(chunk.subject_records, chunk.subject_rows, self._merged_ids)
        self._pool.merge_candidates(chunk.candidates, self._merged_ids)

    def build_summary(self, shot_starts: list[int]) -> SummaryData:
        self._pool.flush_pending()
        table = FrameTable(self._metrics, shot_starts)
        events = find_events(self._subject_log.records_by_id, table)
        subject_ids = [subject_id for event in events for subject_id in event.subject_ids]
        table.compute_scores(rows["frame"] for rows in self._subject_log.iter_rows(subject_ids))
        keyframes = select_keyframes(self._pool.candidates, table, events, self._max_keyframes)
        for unselected in set(self._pool.candidates) - set(keyframes):
            unselected.path.unlink()
        return SummaryData(
            self._frame_size, table, events, keyframes, self._subject_log.iter_rows(subject_ids)
        )


@contextmanager
def open_summary_builder(
    directory: Path, max_keyframes: int | None, duration_seconds: float | None
) -> Iterator[SummaryBuilder]:
    """Yield a builder that spools its rows to temporary files in `directory`.

    The system's temporary directory is not used, because it may be backed by memory.
    """
    with TemporaryFile(dir=directory) as frame_file, TemporaryFile(dir=directory) as subject_file:
        metrics, subject_log = RowSpool(frame_file, FRAME_METRICS_DTYPE), SubjectLog(subject_file)
        yield SummaryBuilder(
            metrics, subject_log, directory / "keyframes", max_keyframes, duration_seconds
        )
