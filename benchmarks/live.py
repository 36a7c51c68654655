"""Latency, dropped frames and memory of a live 720p preview. Requires a display for its window."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import cv2
import numpy as np
import psutil

import salstream
from benchmarks.harness import BenchmarkContext, ResultRows
from salstream.frame import Frame
from salstream.preview.session import AnalyzedFrame, LiveSession, RenderedFrame


def _profile_live_session(
    context: BenchmarkContext, duration: float, delay_seconds: float, **options: Any
) -> np.ndarray:
    """Run `salstream.live` for `duration` seconds, adding `delay_seconds` to each analysis.

    Return one row per frame displayed after the first second. The columns are the frame time, the
    latency in seconds, the cumulative count of dropped frames, the resident memory in megabytes,
    and the cumulative CPU seconds of the analysis.
    """
    rows, cpu_seconds, process = [], 0.0, psutil.Process()
    process_frame, record_frame_timing = LiveSession.process_frame, LiveSession.record_frame_timing

    def process_frame_with_delay(session: LiveSession, frame: Frame) -> AnalyzedFrame:
        nonlocal cpu_seconds
        time.sleep(delay_seconds)
        start_cpu_time = time.thread_time()  # inference runs on the calling thread
        analyzed_frame = process_frame(session, frame)
        cpu_seconds += time.thread_time() - start_cpu_time
        return analyzed_frame

    def record_row(session: LiveSession, rendered: RenderedFrame) -> None:
        record_frame_timing(session, rendered)
        rows.append(
            (
                rendered.frame.time,
                time.monotonic() - rendered.frame.arrival_time,
                session.dropped_frame_count,
                process.memory_info().rss / 1e6,
                cpu_seconds,
            )
        )

    with mock.patch.multiple(
        LiveSession, process_frame=process_frame_with_delay, record_frame_timing=record_row
    ):
        salstream.live(context.create_clip("720p", 20), loop=True, duration=duration, **options)
    return np.array([row for row in rows if row[0] > 1])


def measure_latency(context: BenchmarkContext) -> ResultRows:
    with TemporaryDirectory() as directory:
        noise = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
        cv2.imwrite(image_path := str(Path(directory, "background.png")), noise)
        for name, options in (("heat", {}), ("image background", {"background": image_path})):
            rows = _profile_live_session(context, 20, 0, **options)
            times, latencies, dropped_counts, _, cpu_seconds = rows.T
            label = f"720p30 for 20 s, {name}"
            yield f"{label}: frames dropped after the first second", f"{np.ptp(dropped_counts):.0f}"
            yield f"{label}: p95 latency", f"{1000 * np.quantile(latencies, 0.95):.0f} ms"
            yield f"{label}: analysis CPU usage", f"{np.ptp(cpu_seconds) / np.ptp(times):.0%}"


def measure_overload(context: BenchmarkContext) -> ResultRows:
    times, latencies, _, megabytes, _ = _profile_live_session(context, 300, 0.1).T
    for name, is_selected in (
        ("first 30 s", times < 30),
        ("last 30 s", times > 270),
        ("all 5 minutes", times > 0),
    ):
        yield (
            f"100 ms added per frame, {name}: maximum latency and memory",
            f"{1000 * latencies[is_selected].max():.0f} ms, {megabytes[is_selected].max():.0f} MB",
        )
