"""Pipeline ordering, backpressure and shutdown. An autouse fixture checks for leaked threads."""

import os
import signal
import threading
import time
from itertools import count, islice

import numpy as np
import pytest

import salstream
from salstream.frame import BgrImage, Frame
from salstream.pipeline import MAX_QUEUE_FRAMES, Pipeline
from tests.support.processes import wait_until


class CountingSource:
    def __init__(
        self, *, is_live=False, frame_count=None, shape=(2, 2, 3), transform=lambda frame: frame
    ):
        self.is_live, self.frame_count, self.transform, self.last_index = (
            is_live,
            frame_count,
            transform,
            0,
        )
        self.image = BgrImage(np.zeros(shape, np.uint8))

    def read_frames(self, stop_event):
        for index in islice(count(), self.frame_count):
            self.last_index = index
            yield self.transform(Frame(self.image, self.last_index))


def return_unchanged(item):
    return item


def test_file_source_drops_no_frames_and_each_stage_has_a_thread():
    def append_thread_name(item):
        return *item, threading.current_thread().name

    with Pipeline(
        CountingSource(frame_count=200),
        lambda frame: append_thread_name([frame.index]),
        append_thread_name,
    ) as pipeline:
        assert list(pipeline) == [
            (index, "salstream-worker", "salstream-renderer") for index in range(200)
        ]


@pytest.mark.parametrize("stage", range(3))
def test_stage_exception_propagates_unchanged_after_preceding_results(stage):
    error = KeyError("boom")

    def raise_at_frame_30(frame):
        if frame.index == 30:
            raise error
        return frame

    read, process, render = (
        raise_at_frame_30 if index == stage else return_unchanged for index in range(3)
    )
    received_frames = []
    with (
        pytest.raises(KeyError) as raised,
        Pipeline(CountingSource(transform=read), process, render) as pipeline,
    ):
        received_frames.extend(pipeline)
    assert raised.value is error
    assert len(received_frames) == 30


@pytest.mark.parametrize(
    ("shape", "max_index"), [((2, 2, 3), 3 * MAX_QUEUE_FRAMES + 3), ((2160, 3840, 3), 6)]
)
def test_queues_are_bounded_in_frames_and_in_bytes(shape, max_index):
    source = CountingSource(shape=shape)
    with Pipeline(source, return_unchanged, return_unchanged):
        time.sleep(0.3)
    assert 0 < source.last_index <= max_index


def test_a_live_source_drops_the_oldest_frames():
    with Pipeline(
        CountingSource(is_live=True, frame_count=100), return_unchanged, return_unchanged
    ) as pipeline:
        time.sleep(0.3)
        assert [frame.index for frame in pipeline] == [99]
    assert pipeline.dropped_frame_count == 99


def test_on_drop_receives_each_dropped_output_with_its_replacement():
    calls, consumed = [], threading.Semaphore()

    def wait_for_worker(frame):
        consumed.acquire()
        return frame

    def get_index(frame):
        consumed.release()
        return frame.index

    source = CountingSource(is_live=True, frame_count=4, transform=wait_for_worker)
    with Pipeline(source, get_index, on_drop=lambda *pair: calls.append(pair)) as pipeline:
        wait_until(lambda: len(calls) == 3)
        assert list(pipeline) == [3]
    assert calls == [(0, 1), (1, 2), (2, 3)]


def test_sigint_raises_keyboard_interrupt_and_leaves_no_files(long_clip, tmp_path):
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        salstream.annotate(long_clip, tmp_path / "out.mp4")
    assert not list(tmp_path.iterdir())
