"""Running the preparation and inference stages concurrently does not change results."""

import random
import threading
from collections import deque

import numpy as np
import pytest

import salstream
from salstream.frame import BgrImage, Frame
from tests.support import scenes


@pytest.fixture(scope="module")
def frames():
    """Frames with motion, a flash, a static interval and a cut."""
    images = [image for image, _ in scenes.generate_crossing_frames(1.2)]
    images[20] = np.full_like(images[20], 255)
    images += images[-1:] * 20
    images += [image for image, _ in scenes.generate_crossing_frames(0.8, texture="brick")]
    return [Frame(BgrImage(image), index, index / 30) for index, image in enumerate(images)]


def snapshot_result(result):
    return repr(result), result.subjects, result.content_map.tobytes()


@pytest.fixture(scope="module")
def sequential_snapshots(frames):
    results = list(map(salstream.Estimator().process_frame, frames))
    assert sum(result.cut for result in results) == 1
    assert len({subject.id for result in results for subject in result.subjects}) > 1
    return list(map(snapshot_result, results))


@pytest.mark.parametrize("max_lookahead", [3, 12, 1000])
def test_results_are_independent_of_preparation_lookahead(
    frames, sequential_snapshots, max_lookahead
):
    estimator, prepared_frames, results = salstream.Estimator(), deque(), []
    rng = random.Random(max_lookahead)
    for frame in frames:
        prepared_frames.append(estimator.prepare_frame(frame))
        while len(prepared_frames) > rng.randint(max_lookahead // 2, max_lookahead):
            results.append(prepared_frames.popleft().compute_result())
    results += [prepared.compute_result() for prepared in prepared_frames]
    assert list(map(snapshot_result, results)) == sequential_snapshots


def test_method_receives_each_view_once_and_never_concurrently(clip):
    update_lock, elapsed_times = threading.Lock(), []

    class SlowMethod:
        def update(self, view):
            assert update_lock.acquire(blocking=False)
            elapsed_times.append(view.elapsed)
            threading.Event().wait(0.005)
            update_lock.release()
            return np.zeros(view.lab.shape[:2], np.float32)

    results = list(salstream.stream(clip, method=SlowMethod, fps=10))
    threaded_times, estimator = elapsed_times.copy(), salstream.Estimator(SlowMethod)
    elapsed_times.clear()
    for result in results:
        estimator.process_frame(result.pipeline_frame)
    assert len(threaded_times) > 5
    assert threaded_times == pytest.approx(elapsed_times)


def test_method_exception_propagates_after_preceding_results(clip):
    error, received_indices = KeyError("boom"), []

    class FailingMethod:
        view_count = 0

        def update(self, view):
            self.view_count += 1
            if self.view_count > 3:
                raise error
            return np.zeros(view.lab.shape[:2], np.float32)

    with pytest.raises(KeyError) as raised:
        received_indices.extend(
            result.index for result in salstream.stream(clip, method=FailingMethod, fps=5)
        )
    assert raised.value is error
    assert len(received_indices) == 3


def test_failed_view_is_not_retried_on_later_frames(frames):
    views, failed_indices = [], []

    class FailOnceMethod:
        def update(self, view):
            views.append(view)
            if len(views) == 3:
                raise KeyError
            return np.zeros(view.lab.shape[:2], np.float32)

    estimator = salstream.Estimator(FailOnceMethod)
    for frame in frames[:20]:
        try:
            estimator.process_frame(frame)
        except KeyError:
            failed_indices.append(frame.index)
    assert len(failed_indices) == 1
    assert len(set(map(id, views))) == len(views) > 3
