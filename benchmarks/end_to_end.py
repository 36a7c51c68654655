"""End-to-end run time of the CLI, including start-up, relative to baselines without saliency."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import (
    CLI_COMMAND,
    BenchmarkContext,
    ResultRows,
    build_decode_command,
    build_transcode_command,
    measure_time_ratio,
)

type NamedClips = Iterator[tuple[str, Path]]
type ClipFactory = Callable[[BenchmarkContext], NamedClips]


def _create_interview_clips(context: BenchmarkContext) -> NamedClips:
    for resolution in ("1080p", "360p"):
        yield f"interviews, {resolution}", context.create_interview_clip(resolution)


def _create_davis_clips(context: BenchmarkContext) -> NamedClips:
    for resolution in ("1080p", "360p"):
        yield f"DAVIS, {resolution}", context.create_clip(resolution, 20)


def _build_scenedetect_command(context: BenchmarkContext, source: Path) -> list[object]:
    return [context.install_baseline("scenedetect"), "-q", "-i", source, "detect-adaptive"]


def _build_cli_command(
    context: BenchmarkContext, command_name: str, source: Path, *options: object
) -> list[object]:
    output_path = context.work_directory / ("out.mp4" if command_name == "annotate" else "summary")
    return [*CLI_COMMAND, command_name, source, "-o", output_path, "--overwrite", *options]


def measure_summarize(
    context: BenchmarkContext, create_clips: ClipFactory = _create_interview_clips
) -> ResultRows:
    for clip_name, source in create_clips(context):
        command = _build_cli_command(context, "summarize", source)
        yield (
            f"summarize, {clip_name}, relative to scenedetect detect-adaptive",
            measure_time_ratio(command, _build_scenedetect_command(context, source)),
        )


def measure_shots(
    context: BenchmarkContext, create_clips: ClipFactory = _create_interview_clips
) -> ResultRows:
    for clip_name, source in create_clips(context):
        baseline_command = _build_scenedetect_command(context, source)
        yield (
            f"shots, {clip_name}, relative to scenedetect detect-adaptive",
            measure_time_ratio([*CLI_COMMAND, "shots", source], baseline_command),
        )
        if "1080p" in clip_name:
            yield (
                "    decoding alone, relative to the same baseline",
                measure_time_ratio(build_decode_command(source), baseline_command),
            )


def measure_annotate(
    context: BenchmarkContext, create_clips: ClipFactory = _create_interview_clips
) -> ResultRows:
    for clip_name, source in create_clips(context):
        baseline_command = build_transcode_command(source, context.work_directory / "out.mp4")
        yield (
            f"annotate, {clip_name}, relative to a transcode",
            measure_time_ratio(_build_cli_command(context, "annotate", source), baseline_command),
        )


def measure_dynamic_video(context: BenchmarkContext) -> ResultRows:
    """Run the `summarize`, `shots` and `annotate` sections on DAVIS, where every frame changes."""
    for section in (measure_summarize, measure_shots, measure_annotate):
        yield from section(context, _create_davis_clips)


def measure_idle_video(context: BenchmarkContext) -> ResultRows:
    source = context.create_idle_clip()
    command = _build_cli_command(context, "summarize", source)
    yield (
        "summarize, idle fixed camera, 720p, relative to decoding alone",
        measure_time_ratio(command, build_decode_command(source)),
    )


def measure_seek(context: BenchmarkContext) -> ResultRows:
    for extension in ("mp4", "mkv"):
        source = context.create_looped_clip(
            context.create_interview_clip("360p"), 360, f"two-hours.{extension}"
        )
        for command_name in ("annotate", "summarize"):
            seek_command, baseline_command = (
                _build_cli_command(
                    context, command_name, source, "--start", start, "--end", start + 1
                )
                for start in (7000, 0)
            )
            yield (
                f"{command_name}, {extension.upper()}: 1 s at 7,000 s, relative to 1 s at 0 s",
                measure_time_ratio(seek_command, baseline_command),
            )
