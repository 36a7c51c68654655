"""Lists the shots of a video without computing saliency."""

import json
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from salstream.frame import Frame
from salstream.jobs.frame_loop import AnalysisStages, analyze_frames
from salstream.jobs.options import PathArg, ProgressOptions, TimeRangeOptions, validate_path
from salstream.jobs.public_api import accept_options
from salstream.media.decoding.reader import VideoReader
from salstream.shot_detection.detector import ShotDetector


class Shot(NamedTuple):
    """A contiguous range of frames between two shot boundaries.

    Attributes
    ----------
    start_frame, end_frame : int
        The frame index range. `end_frame` is exclusive.
    start, end : float
        The time range, in seconds.
    """

    start_frame: int
    end_frame: int
    start: float
    end: float


@dataclass(frozen=True, kw_only=True)
class ShotsOptions(TimeRangeOptions, ProgressOptions):
    pass


@accept_options(ShotsOptions)
def shots(source: PathArg, options: ShotsOptions) -> list[Shot]:
    """List the shots of a video, without computing saliency.

    Parameters
    ----------
    source : str or path
        A video file.

    Returns
    -------
    shots : list of Shot
        The same shots as from `summarize`, in order. ``start_frame`` and the exclusive
        ``end_frame`` are frame indices; ``start`` and ``end`` are in seconds.

    Raises
    ------
    OptionError
        If an option is invalid.
    InputError
        If `source` is missing or is not a readable video.

    Examples
    --------
    >>> for shot in salstream.shots("clip.mp4"):
    ...     print(shot.start, shot.end)
    """
    path, detector = Path(validate_path("source", source)), ShotDetector()

    def detect_shot_start(frame: Frame) -> int:
        detector.process_frame(frame)
        return detector.shot_start

    frame_indices, times, end_times, start_frames = array("q"), array("d"), array("d"), set()
    with (
        VideoReader(path, options.get_time_ranges()) as reader,
        analyze_frames(
            reader, AnalysisStages(detect_shot_start), options.report_progress, path.name
        ) as frames,
    ):
        for frame, start in frames:
            frame_indices.append(frame.index)
            times.append(round(frame.time, 6))
            end_times.append(round(frame.time + frame.duration, 6))
            start_frames.add(start)
    start_rows = [
        bisect_left(frame_indices, start)
        for start in sorted({*start_frames, detector.get_final_shot_start()})
    ]
    return [
        Shot(
            frame_indices[start_row],
            frame_indices[end_row - 1] + 1,
            times[start_row],
            end_times[end_row - 1],
        )
        for start_row, end_row in pairwise([*start_rows, len(frame_indices)])
    ]


def format_shots(shots: Sequence[Shot], *, as_json: bool = False) -> str:
    """Format `shots` as a table with one row per shot, or as a JSON list."""
    if as_json:
        return json.dumps([shot._asdict() for shot in shots], indent=2)
    rows = [["shot", *Shot._fields, "seconds"]]
    rows += [
        [
            str(index),
            str(start_frame),
            str(end_frame),
            _format_timestamp(start),
            _format_timestamp(end),
            f"{end - start:.3f}",
        ]
        for index, (start_frame, end_frame, start, end) in enumerate(shots)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths, strict=True)) for row in rows)


def _format_timestamp(seconds: float) -> str:
    """Format `seconds` for `--start`, rounding down so that the frame at that time is included."""
    minutes, milliseconds = divmod(int(seconds * 1000 + 1e-6), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"
