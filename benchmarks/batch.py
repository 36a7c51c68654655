"""Batch scaling with the core count, a Dask cluster and the file count, and peak memory."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import (
    CLI_COMMAND,
    BenchmarkContext,
    ResultRows,
    format_time_ratio,
    measure_peak_megabytes,
    measure_seconds,
    pin_to_one_core,
    run_command,
)


def _create_input_directory(directory: Path, video_paths: list[Path]) -> Path:
    """Replace the contents of `directory` with numbered copies of `video_paths`."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for index, video_path in enumerate(video_paths):
        shutil.copy(video_path, directory / f"{index}.mp4")
    return directory


def _reset_output_directory(context: BenchmarkContext) -> Path:
    """Delete the output directory of the previous run and return its path."""
    output_directory = context.work_directory / "batch"
    shutil.rmtree(output_directory, ignore_errors=True)
    return output_directory


def _time_summarize(context: BenchmarkContext, source: Path, *options: object) -> float:
    output_directory = _reset_output_directory(context)
    return measure_seconds(
        run_command, *CLI_COMMAND, "summarize", source, "-o", output_directory, *options
    )


def measure_scaling(context: BenchmarkContext) -> ResultRows:
    davis_inputs = _create_input_directory(context.work_directory / "library", context.davis_clips)
    multi_core_seconds = _time_summarize(context, davis_inputs)
    with pin_to_one_core():
        single_core_seconds = _time_summarize(context, davis_inputs)
        hd_inputs = _create_input_directory(
            context.work_directory / "hd", [context.create_interview_clip("1080p")] * 2
        )
        real_time_factor = _time_summarize(context, hd_inputs) / 40  # 2 clips of 20 s
    core_count = len(os.sched_getaffinity(0))
    yield (
        f"summarize, 30 clips: speedup of {core_count} cores over one",
        f"{single_core_seconds / multi_core_seconds:.2f}",
    )
    yield "summarize, core-hours for 1,000 hours of 1080p30", f"{1000 * real_time_factor:.0f}"


def measure_many_files(context: BenchmarkContext) -> ResultRows:
    tiny_clip = context.create_with_ffmpeg(
        "tiny.mp4", "-f", "lavfi", "-i", "testsrc=64x48:d=0.08,format=yuv420p"
    )
    peak_megabytes, durations = [], []
    for file_count in (200, 2000):
        inputs = _create_input_directory(
            context.work_directory / "library", [tiny_clip] * file_count
        )
        output_directory = _reset_output_directory(context)
        start_time = time.perf_counter()
        peak_megabytes.append(measure_peak_megabytes("annotate", inputs, "-o", output_directory))
        durations.append(time.perf_counter() - start_time)
    yield (
        "2,000 tiny clips, relative to 200",
        f"time ratio {durations[1] / durations[0]:.1f}, "
        f"client memory {peak_megabytes[1] - peak_megabytes[0]:+.1f} MB",
    )


@contextmanager
def _start_dask_cluster() -> Iterator[str]:
    """Start a local cluster with one worker per core and yield its scheduler's address."""
    from distributed import LocalCluster

    with (
        patch.dict(os.environ),  # Dask sets a variable that would slow every later subprocess
        LocalCluster(
            n_workers=len(os.sched_getaffinity(0)),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
    ):
        yield cluster.scheduler_address


def measure_dask(context: BenchmarkContext) -> ResultRows:
    inputs = _create_input_directory(context.work_directory / "library", context.davis_clips)
    local_seconds = _time_summarize(context, inputs)
    with _start_dask_cluster() as scheduler_address:
        warmup_inputs = _create_input_directory(
            context.work_directory / "warmup", context.davis_clips[:6]
        )
        _time_summarize(context, warmup_inputs, "--scheduler", scheduler_address)
        dask_seconds = _time_summarize(context, inputs, "--scheduler", scheduler_address)
    yield (
        "summarize, 30 clips on warm Dask workers, relative to a local batch",
        format_time_ratio(dask_seconds, local_seconds),
    )


def measure_long_video(context: BenchmarkContext) -> ResultRows:
    """Time chunked processing at 4 minutes, the minimum duration that is split into chunks."""
    video_path = context.create_looped_clip(
        context.create_interview_clip("360p"), 13, "four-minutes.mp4"
    )
    parallel_seconds = _time_summarize(context, video_path)
    sequential_seconds = _time_summarize(context, video_path, "--jobs", 1)
    yield (
        "summarize, 4 minutes of 360p: parallel chunks, relative to sequential",
        format_time_ratio(parallel_seconds, sequential_seconds),
    )


def measure_memory(context: BenchmarkContext) -> ResultRows:
    def measure_annotate_megabytes(resolution: str, seconds: int) -> float:
        source = context.create_clip(resolution, seconds)
        return measure_peak_megabytes("annotate", source, "-o", _reset_output_directory(context))

    yield "annotate, 4K", f"{measure_annotate_megabytes('4K', 2):.0f} MB"
    short_megabytes = measure_annotate_megabytes("1080p", 2)
    long_megabytes = measure_annotate_megabytes("1080p", 20)
    yield "annotate, 1080p, 20 s relative to 2 s", f"{long_megabytes / short_megabytes:.2f}"


def measure_one_hour(context: BenchmarkContext) -> ResultRows:
    video_path = context.create_looped_clip(context.create_clip("360p", 20), 180, "hour.mp4")
    peak_megabytes = measure_peak_megabytes(
        "summarize", video_path, "-o", _reset_output_directory(context), "--jobs", 1
    )
    yield "summarize, 1 hour of 360p30, in one process", f"{peak_megabytes:.0f} MB"
