"""Tests that `stream` yields every frame and stops its threads on every exit path."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import salstream
from tests.support.media import read_video


def test_stream_yields_every_frame_with_its_time(clip):
    frames, times = read_video(clip)
    results = list(salstream.stream(clip, end=1000))
    assert [result.time for result in results] == pytest.approx(times)
    assert all(
        np.array_equal(result.frame, frame) for result, frame in zip(results, frames, strict=True)
    )


def test_breaking_out_of_stream_stops_its_threads(long_clip):
    initial_thread_count = threading.active_count()
    for result in salstream.stream(long_clip):
        assert threading.active_count() > initial_thread_count
        if result.index == 3:
            break
    assert threading.active_count() == initial_thread_count


def test_interpreter_exits_cleanly_with_partially_consumed_stream(long_clip):
    code = "import salstream, sys; results = salstream.stream(sys.argv[1]); next(results)"
    completed = subprocess.run(
        [sys.executable, "-c", code, long_clip], capture_output=True, timeout=30
    )
    assert (completed.returncode, completed.stderr) == (0, b"")
