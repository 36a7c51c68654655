"""Crops a video to another aspect ratio, following its subject."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from salstream.errors import OptionError
from salstream.geometry import Size
from salstream.jobs.frame_loop import AnalysisStages, collect_shot_starts, render_video
from salstream.jobs.job import define_job
from salstream.jobs.options import (
    PathArg,
    VideoOutputOptions,
    create_pair_parser,
    define_choice,
    define_option,
    parse_seconds,
)
from salstream.jobs.outputs import OutputTransaction
from salstream.jobs.planning import OutputNaming
from salstream.jobs.progress import ProgressCallback
from salstream.media.container import MAX_PIXELS, MAX_SIDE_PIXELS, SIZE_LIMIT_MESSAGE
from salstream.media.decoding.loudness import measure_loudness
from salstream.media.decoding.reader import VideoReader
from salstream.media.encoding.formats import get_container_format
from salstream.reframing.aspect_ratio import (
    PORTRAIT_ASPECT_RATIO,
    AspectRatio,
    compute_largest_crop,
    has_same_aspect_ratio,
)
from salstream.reframing.crop_track import CropTrack
from salstream.reframing.follow_points import FollowPoint, FollowPointError
from salstream.reframing.planner import LAYOUTS, CropPlanner
from salstream.reframing.track_csv import open_track_writer, read_crop_track

FollowPointArg = str | Sequence[float]
"""A string "X,Y" or "X,Y@T", or a sequence (x, y) or (x, y, time)."""


def _parse_size(value: str | Sequence[int]) -> Size:
    text = value if isinstance(value, str) else "x".join(map(str, value))
    width, height = map(float, create_pair_parser(":xX×", "1080x1920")(text).split(":"))
    if width % 2 or height % 2:
        raise ValueError("even on both sides, like 1080x1920")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE_PIXELS:
        raise ValueError(f"smaller ({SIZE_LIMIT_MESSAGE})")
    return int(width), int(height)


def _parse_follow_points(value: Any) -> list[FollowPoint]:
    is_single_point = isinstance(value, str) or (len(value) > 0 and isinstance(value[0], Real))
    return [_parse_follow_point(point) for point in ([value] if is_single_point else value)]


def _parse_follow_point(point: FollowPointArg) -> FollowPoint:
    if not isinstance(point, str):
        point = ",".join(map(str, point[:2])) + "".join(f"@{t}" for t in point[2:] if t is not None)
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*,\s*(\d+\.?\d*)\s*(?:@(.*))?", point)
    if not match:
        raise ValueError("pixel coordinates, like 640,360 or 640,360@12.5")
    return FollowPoint(
        float(match[1]), float(match[2]), None if match[3] is None else parse_seconds(match[3])
    )


@dataclass(frozen=True, kw_only=True)
class ReframeOptions(VideoOutputOptions):
    aspect: str | None = define_option(
        None,
        "The output aspect ratio, as width:height. Default: that of the size or track, or 9:16.",
        create_pair_parser(":x/", "9:16 or 1:1"),
        "W:H",
    )
    size: str | tuple[int, int] | None = define_option(
        None, "Scale the output to this size, such as 1080x1920.", _parse_size, "WxH"
    )
    layout: str = define_choice(
        "auto",
        "How a shot fills the output frame; auto crops, but fits titles and slides.",
        LAYOUTS,
    )
    follow: list[str] | Sequence[FollowPointArg] | FollowPointArg | None = define_option(
        None,
        "Follow the subject at this pixel and time throughout its shot. May be repeated.",
        _parse_follow_points,
        "X,Y[@T]",
    )
    track: PathArg | None = define_option(
        None, "Also save the crop of each frame as CSV.", None, "FILE"
    )
    from_track: PathArg | None = define_option(
        None,
        "Render the crops in this CSV file, without analysis.",
        lambda path: str(Path(path).absolute()),
        "FILE",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.from_track and (self.follow or self.layout != "auto"):
            raise OptionError("--from-track specifies every crop: omit --follow and --layout")
        if self.follow and self.layout == "fit":
            raise OptionError("the fit layout shows the full frame: omit --follow")
        size, aspect_ratio = self.get_output_size(), self.get_aspect_ratio()
        if (
            size
            and aspect_ratio
            and not has_same_aspect_ratio(size, compute_largest_crop(size, aspect_ratio))
        ):
            raise OptionError(
                f"size {size[0]}x{size[1]} does not have aspect ratio {self.aspect}: omit --aspect"
            )

    def get_extra_outputs(self, output: Path, *, is_batch: bool) -> dict[str, Path]:
        if is_batch and self.from_track:
            raise OptionError("a track applies to one video: --from-track requires a single input")
        if self.track is None:
            return {}
        return {
            "track": output.with_name(f"{output.stem}.{Path(self.track).name}")
            if is_batch
            else Path(self.track)
        }

    def get_extra_inputs(self) -> list[Path]:
        return [Path(self.from_track)] if self.from_track else []

    def get_output_size(self) -> Size | None:
        return _parse_size(self.size) if self.size else None

    def get_aspect_ratio(self) -> AspectRatio | None:
        if self.aspect is None:
            return self.get_output_size()
        width, height = map(float, self.aspect.split(":"))
        return width, height


def _get_output_name(source: Path, options: ReframeOptions) -> str:
    return f"{source.stem}.reframed.{options.format}"


@define_job(ReframeOptions, OutputNaming(_get_output_name))
def reframe(
    source: Path,
    outputs: OutputTransaction,
    options: ReframeOptions,
    report_progress: ProgressCallback,
) -> None:
    """Crop videos to another aspect ratio, following the speaker or the main subject.

    Parameters
    ----------
    source : str, path, or list of str or path
        Video files, or directories of video files.
    output : str or path, optional
        The output file or directory. The default is ``<stem>.reframed.mp4`` in the input's
        directory.

    Returns
    -------
    output : Path or list of Path
        The output path, or a list of paths if `source` is a list or a directory.

    Raises
    ------
    OptionError
        If an option is invalid, options conflict, or a `follow` point is outside the video.
    InputError
        If the video or the `from_track` file is missing or invalid.
    OutputError
        If the output is an input, cannot be written, or exists and `overwrite` is False.

    Examples
    --------
    >>> salstream.reframe("clip.mp4", aspect="1:1", track="crops.csv")
    >>> salstream.reframe("clip.mp4", "portrait.mp4", size="1080x1920", follow="640,360@2")
    """
    get_container_format(outputs.path)
    # Validate the input before any output directory is created.
    VideoReader(source, options.get_time_ranges()).close()
    with ExitStack() as exit_stack, outputs:
        temporary_path = outputs.stage_file(outputs.path)
        track_path = outputs.stage_file(options.track) if options.track else None
        if options.from_track:
            track = _load_track(source, Path(options.from_track), options)
        else:
            track = _plan_track(source, options, report_progress)
        # Open this reader after planning has closed its own: each holds the MP4's full frame index.
        reader = exit_stack.enter_context(VideoReader(source, options.get_time_ranges()))
        with open_track_writer(track_path, track) as write_track_rows:
            render_video(
                reader,
                AnalysisStages(write_track_rows),
                track.render_frame,
                output=outputs.path,
                temporary_path=temporary_path,
                encoder_settings=options.get_encoder_settings(),
                report_progress=report_progress,
                label=f"{source.name}, cropping",
            )


def _plan_track(
    source: Path, options: ReframeOptions, report_progress: ProgressCallback
) -> CropTrack:
    aspect_ratio, points = (
        options.get_aspect_ratio() or PORTRAIT_ASPECT_RATIO,
        _parse_follow_points(options.follow or []),
    )
    planner = CropPlanner(aspect_ratio, options.get_output_size(), options.layout, points)
    try:
        with VideoReader(source, options.get_time_ranges(), report_corruption=False) as reader:
            label = f"{source.name}, following"
            shot_starts = collect_shot_starts(
                reader, options.create_estimator(), planner.add_result, report_progress, label
            )
        loudness = (
            measure_loudness(source, options.get_time_ranges()) if planner.needs_audio else None
        )
        return planner.build_track(shot_starts, loudness)
    except FollowPointError as error:
        raise OptionError(f"{source}: --follow {error}") from None


def _load_track(source: Path, path: Path, options: ReframeOptions) -> CropTrack:
    with (
        VideoReader(source, options.get_time_ranges(), report_corruption=False) as reader,
        closing(reader.read_frames()) as frames,
    ):
        frame_size = next(frames).image.size
    return read_crop_track(path, frame_size, options.get_aspect_ratio(), options.get_output_size())
