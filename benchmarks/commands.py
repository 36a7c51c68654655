"""Run time of each command, style and method relative to a transcode, by CLI and Python API."""

import os
import sys
import tempfile
from pathlib import Path

import salstream
from benchmarks.harness import (
    CLI_COMMAND,
    BenchmarkContext,
    ResultRows,
    build_transcode_command,
    measure_seconds,
    run_command,
)
from benchmarks.pyav_baseline import decode_video, transcode_video
from salstream.jobs.opencv_threads import limit_opencv_threads
from salstream.media.decoding.reader import VideoReader
from salstream.methods.registry import METHOD_NAMES
from salstream.rendering import STYLE_OPACITIES


def _time_annotate(context: BenchmarkContext, source: Path, **options: str) -> float:
    return measure_seconds(
        salstream.annotate, source, context.work_directory / "out.mp4", overwrite=True, **options
    )


def measure_styles(context: BenchmarkContext) -> ResultRows:
    source = context.create_interview_clip("1080p", 5)
    hstack_filter = "-filter_complex", "[0:v]split[a][b];[a][b]hstack"
    double_width_source = context.create_with_ffmpeg(
        "interviews-doubled.mp4", "-i", source, *hstack_filter, "-preset", "veryfast", "-crf", 20
    )
    transcode_seconds = {
        path: measure_seconds(transcode_video, path, context.work_directory / "out.mp4")
        for path in (source, double_width_source)
    }
    _time_annotate(context, context.create_clip("360p", 2))  # warm-up
    for style in STYLE_OPACITIES:
        baseline_source = double_width_source if style == "side-by-side" else source
        ratio = _time_annotate(context, source, style=style) / transcode_seconds[baseline_source]
        yield f"annotate --style {style}, 1080p, relative to a same-size transcode", f"{ratio:.2f}"
    for method in METHOD_NAMES:
        ratio = _time_annotate(context, source, method=method) / transcode_seconds[source]
        yield f"annotate --method {method}, 1080p, relative to a transcode", f"{ratio:.2f}"
    hdr_source = context.data_directory / "files/iphone_hlg_rot90_editlist.mp4"
    bitstream_filter = (
        "-bsf:v",
        "hevc_metadata=colour_primaries=1:transfer_characteristics=1:matrix_coefficients=1",
    )
    container_tags = "-color_trc", "bt709", "-color_primaries", "bt709", "-colorspace", "bt709"
    sdr_source = context.create_with_ffmpeg(
        "tagged-sdr.mp4", "-i", hdr_source, "-c", "copy", *bitstream_filter, *container_tags
    )
    ratio = _time_annotate(context, hdr_source) / _time_annotate(context, sdr_source)
    yield "annotate, rotated HLG phone clip, relative to the same tagged as SDR", f"{ratio:.2f}"


def measure_commands(context: BenchmarkContext) -> ResultRows:
    """Time each command on short clips, where start-up time dominates.

    The Python API is compared with an in-process transcode, the CLI with one in a subprocess.
    """
    output_path = context.work_directory / "out.mp4"
    _time_annotate(context, context.create_clip("360p", 2))  # warm-up
    for source in [
        context.create_clip("360p", 2),
        context.create_clip("1080p", 2),
        context.create_clip("portrait", 5),
        context.create_clip("4K", 2),
        context.data_directory / "files/hdr_pq_av1.mp4",
    ]:
        api_baseline_seconds = measure_seconds(transcode_video, source, output_path)
        cli_baseline_seconds = measure_seconds(
            run_command, *build_transcode_command(source, output_path)
        )
        for command_name in ("annotate", "maps", "summarize", "reframe"):
            with tempfile.TemporaryDirectory(dir=context.work_directory) as directory:
                api_seconds = measure_seconds(getattr(salstream, command_name), source, directory)
                cli_seconds = measure_seconds(
                    run_command, *CLI_COMMAND, command_name, source, "-o", directory, "--overwrite"
                )
            yield (
                f"{command_name}, {source.stem}, relative to a transcode",
                f"Python {api_seconds / api_baseline_seconds:.2f}, "
                f"CLI {cli_seconds / cli_baseline_seconds:.2f}",
            )


def measure_stream_speed(context: BenchmarkContext) -> ResultRows:
    source = context.create_clip("1080p", 20)
    estimator = salstream.Estimator()
    with VideoReader(source) as reader, limit_opencv_threads():
        estimator_seconds = sum(
            measure_seconds(estimator.process_frame, frame) for frame in reader.read_frames()
        )
    stream_seconds = measure_seconds(
        lambda: [result.box for result in salstream.stream(source)], repeat_count=2
    )
    decode_seconds = measure_seconds(decode_video, source, repeat_count=2)
    yield (
        "stream(), 1080p, box only: time above decoding, relative to the estimator",
        f"{(stream_seconds - decode_seconds) / estimator_seconds:.2f}",
    )


def measure_startup(context: BenchmarkContext) -> ResultRows:
    import_command = [sys.executable, "-c", "import cv2, av, typer"]
    first_result_command = [
        sys.executable,
        "-c",
        "import salstream, sys; next(salstream.stream(sys.argv[1])).map",
        context.create_clip("360p", 2),
    ]
    import_seconds = measure_seconds(run_command, *import_command, repeat_count=7)
    ratio = measure_seconds(run_command, *CLI_COMMAND, "--help", repeat_count=7) / import_seconds
    yield "salstream --help, relative to importing cv2, av and typer", f"{ratio:.2f}"
    ratio = measure_seconds(run_command, *first_result_command, repeat_count=7) / import_seconds
    yield "first result in a new process, relative to those imports", f"{ratio:.2f}"
    with tempfile.TemporaryDirectory() as empty_directory:
        variables = {"PYTHONPYCACHEPREFIX": empty_directory, "PYTHONDONTWRITEBYTECODE": "1"}
        first_result_seconds, import_seconds = (
            measure_seconds(run_command, *command, env=os.environ | variables, repeat_count=3)
            for command in (first_result_command, import_command)
        )
        yield "the same without compiled bytecode", f"{first_result_seconds / import_seconds:.2f}"
