"""The `summarize` command: shots, events, keyframes, highlights and a report in one pass."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from salstream.commands.analyse import SummaryOptions
from salstream.errors import DamagedInputError, OptionError
from salstream.frame import Frame, PlanarImage
from salstream.jobs.frame_loop import AnalysisStages, process_frames
from salstream.jobs.job import define_job
from salstream.jobs.options import (
    EncodingOptions,
    FileOptions,
    PathArg,
    TimeArg,
    create_pair_parser,
    define_option,
    parse_seconds,
)
from salstream.jobs.outputs import OutputTransaction
from salstream.jobs.planning import OutputNaming
from salstream.jobs.progress import ProgressCallback
from salstream.media.decoding.loudness import measure_loudness
from salstream.media.decoding.reader import VideoReader
from salstream.media.encoding.writer import VideoWriter
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS, TimeRange, TimeRanges
from salstream.pipeline import pass_through
from salstream.reframing.planner import CropPlanner
from salstream.summarization.builder import open_summary_builder
from salstream.summarization.events import DetectedEvent
from salstream.summarization.features import FeatureCollector
from salstream.summarization.frame_table import FrameTable
from salstream.summarization.highlights import DURATION_TOLERANCE_SECONDS, select_highlights
from salstream.summarization.otio import write_otio_timeline
from salstream.summarization.report import SourceVideoInfo, get_source_url, write_report
from salstream.summarization.voice_activity import VoiceActivity
from salstream.summarization.writer import build_summary_json, write_summary_files

log = logging.getLogger(__name__)
_REQUIRED_FILE_NAMES = ("summary.json", "frames.csv", "subjects.csv", "report.html")
_OPTIONAL_FILE_PATTERN = (
    r"highlights\.(mp4|otio)|report-source\.js|keyframes/\d+\.jpg|events/\d+\.mp4"
)
_CLIP_MARGIN_SECONDS = 1.0
_NEGLIGIBLE_OFFSET_SECONDS = 0.2


def _parse_length(value: TimeArg) -> TimeArg:
    is_percentage = isinstance(value, str) and value.strip().endswith("%")
    try:
        number = float(str(value).strip()[:-1]) if is_percentage else parse_seconds(value)
    except ValueError:
        number = 0
    if not (number > 0 and (number <= 100 or not is_percentage)):
        raise ValueError("a time such as 30 or 00:01:30, or a percentage such as 15%")
    return f"{number}%" if is_percentage else number


@dataclass(frozen=True, kw_only=True)
class SummarizeOptions(SummaryOptions, FileOptions, EncodingOptions):
    length: TimeArg | None = define_option(
        None, "Write a highlight video of this duration: 30, 00:01:30 or 15%.", _parse_length, "T"
    )
    aspect: str | None = define_option(
        None,
        "Crop the highlight video to this aspect ratio, such as 9:16.",
        create_pair_parser(":x/", "9:16 or 1:1"),
        "W:H",
    )
    clips: bool = define_option(False, "Also write a video of each event, in events/.")
    features: PathArg | None = define_option(
        None, "Also save a small map and a color descriptor per frame.", None, "FILE.npz"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.aspect and not self.length:
            raise OptionError("--aspect crops the highlight video, so it requires --length")

    def create_planner(self) -> CropPlanner | None:
        if not self.aspect:
            return None
        width, height = map(float, self.aspect.split(":"))
        return CropPlanner((width, height))

    def get_extra_outputs(self, output: Path, *, is_batch: bool) -> dict[str, Path]:
        if self.features is None:
            return {}
        return {"features": output / Path(self.features).name if is_batch else Path(self.features)}

    def get_highlight_seconds(self, total_seconds: float) -> float:
        return (
            total_seconds * float(self.length[:-1]) / 100
            if isinstance(self.length, str)
            else self.length or 0.0
        )


@define_job(SummarizeOptions, OutputNaming(lambda source, options: source.stem, is_directory=True))
def summarize(
    source: Path,
    outputs: OutputTransaction,
    options: SummarizeOptions,
    report_progress: ProgressCallback,
) -> None:
    """Find shots, events, keyframes and highlights, and write them with a report.

    Parameters
    ----------
    source : str, path, or a list of them
        Video files, or directories of video files.
    output : str or path
        The output directory. With several inputs, it has one subdirectory per input.

    Returns
    -------
    output : Path or list of Path
        The summary directory, or a list of them if `source` is a list or a directory.

    Raises
    ------
    InputError
        If a video cannot be read, or a region in `ignore` is outside the frame.
    DamagedInputError
        If a video is partly corrupt. The summary of its decodable frames has been written.
    OptionError
        If an option is invalid, or `aspect` is given without `length`.
    OutputError
        If the output exists and `overwrite` is False, or it cannot be written.

    Examples
    --------
    >>> salstream.summarize("clip.mp4", "summary", keyframes=8, length="15%")
    """
    features, planner = FeatureCollector() if options.features else None, options.create_planner()
    with VideoReader(source, options.get_time_ranges()) as reader, outputs:
        features_file = outputs.stage_file(options.features) if options.features else None
        staging_directory = outputs.stage_directory(
            _REQUIRED_FILE_NAMES, part_pattern=_OPTIONAL_FILE_PATTERN
        )
        with open_summary_builder(
            staging_directory, options.keyframes, reader.expected_seconds
        ) as builder:
            consumers = [consumer for consumer in (features, planner) if consumer]
            data = options.analyze_video(
                reader, builder, report_progress, consumers, options.jobs, options.scheduler
            )
            notices = _collect_corruption_notices(reader)
            video_info = _get_source_info(reader, data.table, outputs.path)
            segment_writer = _SegmentWriter(
                source, outputs.path, staging_directory, data.table, options, report_progress
            )
            highlights = (
                segment_writer.write_highlights(data.events, planner, notices)
                if options.length
                else []
            )
            if highlights:
                total_seconds = video_info.duration or data.table.end
                write_otio_timeline(
                    staging_directory / "highlights.otio",
                    source,
                    highlights,
                    reader.metadata,
                    total_seconds,
                )
            summary = build_summary_json(source, data, highlights)
            for event in summary["events"] if options.clips else ():
                event["file"] = segment_writer.write_event(event)
            write_summary_files(staging_directory, summary, data)
            write_report(staging_directory, summary, data.table, video_info, notices)
            if features and features_file:
                features.write_npz(features_file, data.table)


def _collect_corruption_notices(reader: VideoReader) -> list[str]:
    """Return the report's notices. `reader` raises the error again after outputs are committed."""
    try:
        with reader:
            return []
    except DamagedInputError as error:
        cause = str(error).removeprefix(f"{reader.path}: ")
        return [f"The video is {cause}. The summary covers the decodable frames."]


def _get_source_info(reader: VideoReader, table: FrameTable, output: Path) -> SourceVideoInfo:
    [(start, end)] = reader.time_ranges.ranges
    duration = table.end if table.end < end - TIME_TOLERANCE_SECONDS else None
    # The duration in the header includes any audio before the first video frame.
    if duration is None and reader.browser_offset < _NEGLIGIBLE_OFFSET_SECONDS:
        with VideoReader(reader.path) as full_reader:
            header_seconds = full_reader.expected_seconds or 0
        duration = header_seconds if header_seconds >= table.end - TIME_TOLERANCE_SECONDS else None
    return SourceVideoInfo(
        get_source_url(reader.path, output),
        reader.browser_offset,
        reader.metadata.video_codec,
        duration,
        is_excerpt=start > 0 or duration is None or duration > table.end + TIME_TOLERANCE_SECONDS,
    )


@dataclass(frozen=True)
class _SegmentWriter:
    """Encodes segments of `source`, with their audio, into `staging_directory`."""

    source: Path
    output: Path
    staging_directory: Path
    table: FrameTable
    options: SummarizeOptions
    report_progress: ProgressCallback

    def write_highlights(
        self, events: list[DetectedEvent], planner: CropPlanner | None, notices: list[str]
    ) -> list[TimeRange]:
        """Write `highlights.mp4` and return its segments. If it is too short, add to `notices`."""
        table, total_seconds = self.table, self.table.end - self.table.start
        target_seconds = min(self.options.get_highlight_seconds(total_seconds), total_seconds)
        loudness = measure_loudness(self.source, self.options.get_time_ranges())
        segments = select_highlights(
            table, events, VoiceActivity(loudness, table.start, table.end), target_seconds
        )
        actual_seconds = sum(end - start for start, end in segments)
        if actual_seconds < target_seconds - DURATION_TOLERANCE_SECONDS - 0.1:
            shortfall = (
                f"highlight video is {actual_seconds:.1f} s long, not {target_seconds:.1f} s: "
                "a longer one would include an empty scene or a cut within a phrase"
            )
            log.warning("%s: the %s", self.source, shortfall)
            notices.append(f"The {shortfall}.")
        shot_starts = [int(table.frame_indices[shot.start]) for shot in table.shots]
        render_frame = (
            planner.build_track(shot_starts, loudness).render_frame if planner else _copy_image
        )
        self._write_segments("highlights.mp4", segments, render_frame)
        return segments

    def write_event(self, event: dict[str, Any]) -> str:
        name = f"events/{event['start_frame']:05d}.mp4"
        (self.staging_directory / "events").mkdir(exist_ok=True)
        start = max(event["start"] - _CLIP_MARGIN_SECONDS, self.table.start)
        self._write_segments(
            name, [(start, min(event["end"] + _CLIP_MARGIN_SECONDS, self.table.end))], _copy_image
        )
        return name

    def _write_segments(
        self, name: str, segments: list[TimeRange], render_frame: Callable[[Frame], PlanarImage]
    ) -> None:
        encoder_settings = self.options.get_encoder_settings()
        with (
            VideoReader(self.source, TimeRanges(segments), report_corruption=False) as reader,
            VideoWriter(
                self.output / name, self.staging_directory / name, encoder_settings, reader
            ) as writer,
            process_frames(
                reader, AnalysisStages(pass_through), render_frame, self.report_progress, name
            ) as rendered_frames,
        ):
            for frame, image in rendered_frames:
                for output_frame in self.table.split_frame_by_ranges(frame, reader.time_ranges):
                    writer.write_frame(image, output_frame)


def _copy_image(frame: Frame) -> PlanarImage:
    return frame.image.copy()
