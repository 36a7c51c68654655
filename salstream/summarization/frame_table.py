"""An in-memory table of each frame's time, shot and score. The other metrics stay on disk."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from salstream.arrays import Array
from salstream.frame import Frame
from salstream.media.time_ranges import TimeRange, TimeRanges
from salstream.summarization.spool import BLOCK_ROWS, RowSpool

MAX_EMPTY_SCORE, MIN_SUBJECT_SCORE = 0.1, 0.3
"""The maximum score of a frame without a subject, and the minimum score of a frame with one."""
_SATURATION_AREA_FRACTION = 0.02
_HALF_SATURATION_DIAGONALS_PER_SECOND = 0.01
_STATIC_ACTIVITY_FRACTION = 0.2
_MOTION_WINDOW_RADIUS_SECONDS = 0.5
_MIN_DISPLAY_SECONDS = 0.02


def compute_activity(area: Array, motion: Array) -> Array:
    """Return the activity in [0, 1]. The scale is the same for all frames and videos."""
    size = np.sqrt(np.minimum(area / _SATURATION_AREA_FRACTION, 1))
    motion_term = (
        (1 - _STATIC_ACTIVITY_FRACTION) * motion / (motion + _HALF_SATURATION_DIAGONALS_PER_SECOND)
    )
    return size * (_STATIC_ACTIVITY_FRACTION + motion_term)


class FrameTable:
    """Has one row per analyzed frame, and uses 16 bytes of memory per row."""

    def __init__(self, metrics: RowSpool, shot_starts: Iterable[int]) -> None:
        self.metrics = metrics
        self.frame_indices = metrics.read_column("frame")
        [last_row] = metrics.read_rows(len(self) - 1, len(self))
        self.time_boundaries = np.append(
            metrics.read_column("time"), last_row["time"] + last_row["duration"]
        )
        """The start time of each frame, followed by the end time of the last frame."""
        self.times = self.time_boundaries[:-1]
        self.start, self.end = self.get_time_range(slice(0, len(self)))
        self._shot_start_rows = np.unique([0, *self.find_rows(list(shot_starts)).tolist()])
        self.shots = [
            slice(*bounds) for bounds in pairwise([*self._shot_start_rows.tolist(), len(self)])
        ]
        """The row slice of each shot."""
        self.scores = np.zeros(len(self), np.float32)

    def __len__(self) -> int:
        return len(self.frame_indices)

    def find_rows(self, frame_indices: Array | list[int] | int) -> Array:
        return np.asarray(
            np.searchsorted(self.frame_indices, np.asarray(frame_indices, self.frame_indices.dtype))
        )

    def find_shots(self, rows: Array | int) -> Array:
        return np.asarray(np.searchsorted(self._shot_start_rows, rows, "right") - 1)

    def get_time_range(self, rows: slice) -> TimeRange:
        return float(self.time_boundaries[rows.start]), float(self.time_boundaries[rows.stop])

    def split_frame_by_ranges(self, frame: Frame, time_ranges: TimeRanges) -> list[Frame]:
        """Return `frame`, and a copy for each later range in `time_ranges` that displays it.

        A frame with a long duration, as in a slide show or a timelapse, can span many ranges.
        """
        row = int(self.find_rows(frame.index))
        frame_end = frame.time + frame.duration
        later_ranges = (
            time_ranges.intersect_range(frame_end, self.time_boundaries[row + 1])
            if row < len(self)
            else ()
        )
        ranges = [(start, end) for start, end in later_ranges if end - start > _MIN_DISPLAY_SECONDS]
        return [frame, *(replace(frame, time=start, duration=end - start) for start, end in ranges)]

    def find_neighbor_rows(self, rows: Array | int, seconds: float) -> tuple[Array, Array]:
        """Return the start and stop of the rows within `seconds` of each of `rows`, in its shot."""
        shots, times = self.find_shots(rows), self.times[rows]
        starts, stops = (np.searchsorted(self.times, times + sign * seconds) for sign in (-1, 1))
        shot_stops = np.append(self._shot_start_rows[1:], [len(self)])
        return (
            np.maximum(starts, self._shot_start_rows[shots]),
            np.minimum(stops, shot_stops[shots]),
        )

    def compute_scores(self, frames_with_subjects: Iterable[Array]) -> None:
        """Fill `scores`, given blocks of indices of the frames that have a subject of an event."""
        has_subject = np.zeros(len(self), bool)
        for frame_indices in frames_with_subjects:
            has_subject[self.find_rows(frame_indices)] = True
        for block_start in range(0, len(self), BLOCK_ROWS):
            rows = np.arange(block_start, min(block_start + BLOCK_ROWS, len(self)))
            starts, stops = self.find_neighbor_rows(rows, _MOTION_WINDOW_RADIUS_SECONDS)
            metrics = self.metrics.read_rows(offset := starts.min(), stops.max())
            sums = np.concatenate([[0], np.cumsum(metrics["motion"])])
            motion = np.maximum(sums[stops - offset] - sums[starts - offset], 0) / (stops - starts)
            activity = compute_activity(metrics["area"][rows - offset], motion)
            self.scores[rows] = np.where(
                has_subject[rows],
                MIN_SUBJECT_SCORE + (1 - MIN_SUBJECT_SCORE) * activity,
                MAX_EMPTY_SCORE * activity,
            )
