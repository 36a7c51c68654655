"""Computes an in-memory video summary. `summarize` reuses its analysis pass."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, cast

from salstream.estimator import Estimator
from salstream.geometry import Xywh
from salstream.jobs.chunks import ChunkWorker, analyze_in_chunks, plan_chunk_starts
from salstream.jobs.frame_loop import collect_shot_starts
from salstream.jobs.options import (
    MethodOptions,
    PathArg,
    ProgressOptions,
    TimeRangeOptions,
    create_range_validator,
    define_option,
    validate_path,
)
from salstream.jobs.progress import ProgressCallback
from salstream.jobs.public_api import accept_options
from salstream.media.decoding.reader import VideoReader
from salstream.results import Result
from salstream.summarization.builder import SummaryBuilder, SummaryData, open_summary_builder
from salstream.summarization.ignored_regions import MaskedEstimator
from salstream.summarization.reader import read_summary
from salstream.summarization.summary import Summary
from salstream.summarization.writer import build_summary_json, write_summary_files

_REGION_PATTERN = re.compile(r"(\d{1,6}),(\d{1,6}),([1-9]\d{0,5}),([1-9]\d{0,5})")


class ResultConsumer(Protocol):
    def add_result(self, result: Result) -> None: ...


def _parse_regions(value: Any) -> list[Xywh] | None:
    """Parse one region or a sequence of regions, each "X,Y,W,H" or four numbers."""
    is_single_region = isinstance(value, str) or any(isinstance(part, Real) for part in value)
    regions = []
    for region in [value] if is_single_region else value:
        text = region if isinstance(region, str) else ",".join(f"{number:.0f}" for number in region)
        if not (match := _REGION_PATTERN.fullmatch(text.replace(" ", ""))):
            raise ValueError("X,Y,W,H in pixels, such as 0,0,320,40")
        x, y, width, height = map(int, match.groups())
        regions.append((x, y, width, height))
    return regions or None


@dataclass(frozen=True, kw_only=True)
class SummaryOptions(TimeRangeOptions, MethodOptions):
    keyframes: int | None = define_option(
        None,
        "The maximum number of keyframes. The default depends on the video.",
        create_range_validator(1, 1000),
        "N",
    )
    ignore: list[str] | Sequence[str | Xywh] | str | Xywh | None = define_option(
        None, "Exclude this region, in pixels. May be repeated.", _parse_regions, "X,Y,W,H"
    )

    def analyze_video(
        self,
        reader: VideoReader,
        builder: SummaryBuilder,
        report_progress: ProgressCallback,
        consumers: Sequence[ResultConsumer] = (),
        jobs: int | None = None,
        scheduler: str | None = None,
    ) -> SummaryData:
        """Analyze `reader` into `builder` and return the summary data.

        A long video is processed in chunks, unless there are `consumers` or `method` is a
        user-defined callable: both require a single sequential pass.
        """
        create_estimator = self._create_estimator_factory(reader.path)
        estimator = create_estimator()  # downloads a missing model, or fails, before any worker
        chunk_starts = [] if consumers or callable(self.method) else plan_chunk_starts(reader)
        if len(chunk_starts) > 1:
            # Imported lazily, because process pools are slow to import.
            from salstream.jobs.executors import open_chunk_executor

            [(_, end)], duration = reader.time_ranges.ranges, reader.expected_seconds or 0
            worker = ChunkWorker(reader.path, end, duration, self.keyframes, create_estimator)
            with open_chunk_executor(jobs, scheduler, len(chunk_starts)) as executor:
                shots = analyze_in_chunks(
                    worker, chunk_starts, reader, builder, executor, report_progress
                )
            return builder.build_summary(shots)

        def dispatch_result(result: Result) -> None:
            for consumer in (builder, *consumers):
                consumer.add_result(result)

        return builder.build_summary(
            collect_shot_starts(
                reader, estimator, dispatch_result, report_progress, reader.path.name
            )
        )

    def _create_estimator_factory(self, path: Path) -> Callable[[], Estimator]:
        settings = self.get_estimator_settings()
        if self.ignore:
            return partial(MaskedEstimator, cast(list[Xywh], self.ignore), path, **settings)
        return partial(Estimator, **settings)


@dataclass(frozen=True, kw_only=True)
class AnalyzeOptions(SummaryOptions, ProgressOptions):
    pass


@accept_options(AnalyzeOptions)
def analyse(source: PathArg, options: AnalyzeOptions) -> Summary:
    """Detect the shots, subjects, events and keyframes of a video and return them in memory.

    The results equal those of `summarize`, but no output file is kept.

    Parameters
    ----------
    source : str or path
        A video file.

    Returns
    -------
    summary : Summary
        ``frames`` and ``subjects`` map column names to arrays. ``shots``, ``keyframes`` and
        ``events`` are lists.

    Raises
    ------
    OptionError
        If an option is invalid.
    InputError
        If `source` is missing or is not a readable video.
    DamagedInputError
        If the video is corrupt. `summarize` writes a summary of the decodable frames.

    Examples
    --------
    >>> summary = salstream.analyse("clip.mp4", keyframes=4)
    >>> pandas.DataFrame(summary.frames).groupby("shot")["score"].mean()
    """
    path = Path(validate_path("source", source))
    with (
        VideoReader(path, options.get_time_ranges()) as reader,
        TemporaryDirectory() as temporary_directory,
    ):
        directory = Path(temporary_directory)
        with open_summary_builder(directory, options.keyframes, reader.expected_seconds) as builder:
            summary_data = options.analyze_video(reader, builder, options.report_progress)
            write_summary_files(directory, build_summary_json(path, summary_data, []), summary_data)
        return read_summary(directory / "summary.json")
