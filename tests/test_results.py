"""Copying, pickling and display of `Result`, and cut reporting when frames are dropped."""

import copy
import pickle
import time

import cv2
import numpy as np
import pytest

import salstream
from salstream.frame import BgrImage, Frame
from salstream.jobs.sampling import create_sampled_pipeline
from tests.support import scenes


@pytest.fixture(scope="module")
def result(clip):
    return list(salstream.stream(clip, end=0.1))[-1]


@pytest.fixture(scope="module")
def frames():
    """Frames with a cut at index 24."""
    images = scenes.generate_empty_frames(0.8, pan_speed=10) + scenes.generate_empty_frames(
        0.6, "brick", pan_speed=10
    )
    return [Frame(BgrImage(image), index, index / 30) for index, image in enumerate(images)]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))]
)
def test_result_can_be_copied_and_pickled(result, clone):
    cloned = clone(result)
    assert repr(cloned) == repr(result)
    np.testing.assert_array_equal(cloned.frame, result.frame)
    np.testing.assert_array_equal(cloned.map, result.map)


def test_pickled_result_stores_its_frame_once():
    image = cv2.resize(scenes.load_person()[0], (1920, 1080))
    result = salstream.Estimator().update(image)
    pickled = pickle.dumps(result)
    assert len(pickled) < 1.5 * image.nbytes
    np.testing.assert_array_equal(pickle.loads(pickled).map, result.map)


def test_repr_lists_fields_and_repr_png_dims_the_frame(result):
    assert f"index={result.index}, " in repr(result)
    assert f"box={result.box}" in repr(result)
    preview = cv2.imdecode(np.frombuffer(result._repr_png_(), np.uint8), cv2.IMREAD_COLOR)
    assert preview.shape == result.frame.shape
    assert 0.25 < preview.mean() / result.frame.mean() < 0.9


def test_shot_start_is_the_source_index_when_frames_are_dropped(frames):
    estimator = salstream.Estimator("octonion")
    results = [estimator.process_frame(frame) for frame in frames[::4]]
    assert [result.shot_start for result in results if result.cut] == [24]


def test_cut_in_skipped_frames_is_reported_by_the_next_result(frames):
    estimator = salstream.Estimator("octonion")
    results = [
        estimator.skip_frame(frame) if frame.index % 10 else estimator.process_frame(frame)
        for frame in frames
    ][::10]
    assert [(result.index, result.shot_start) for result in results if result.cut] == [(30, 24)]


def test_cut_in_a_dropped_result_is_reported_to_a_slow_consumer(frames):
    processed_indices = []

    class FakeCamera:
        is_live = True

        def read_frames(self, stop_event):
            for frame in frames[20:32]:
                yield frame
                while frame.index not in processed_indices and not stop_event.wait(0.001):
                    pass

    class RecordingEstimator(salstream.Estimator):
        def process_frame(self, frame):
            processed_indices.append(frame.index)
            return super().process_frame(frame)

    with create_sampled_pipeline(FakeCamera(), RecordingEstimator("octonion"), None) as pipeline:
        while pipeline.dropped_frame_count < 11:
            time.sleep(0.01)
        assert [(r.index, r.cut, r.shot_start) for r in pipeline] == [(31, True, 24)]


def test_pickled_result_keeps_the_icc_profile():
    image = BgrImage(scenes.load_person()[0], None, b"profile")
    result = salstream.Estimator().process_frame(Frame(image, 0, 0.0))
    assert pickle.loads(pickle.dumps(result)).image.icc_profile == b"profile"
