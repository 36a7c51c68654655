"""Results share no writable array with each other or with the estimator."""

import copy
import pickle
from itertools import combinations

import cv2
import numpy as np
import pytest

import salstream
from tests.support import scenes
from tests.support.fixed_camera import RednessMethod, draw_chair
from tests.support.media import write_video

CLONE_FUNCTIONS = {
    "copy": lambda items: list(map(copy.copy, items)),
    "deepcopy": copy.deepcopy,
    "pickle-4": lambda items: pickle.loads(pickle.dumps(items, 4)),
    "pickle-5": lambda items: pickle.loads(pickle.dumps(items, 5)),
}


def generate_frames(size=(320, 180), letterbox_height=0):
    frame = scenes.generate_empty_frames(0.1)[0].copy()
    draw_chair(frame, 0)
    return [np.pad(cv2.resize(frame, size), [(letterbox_height,) * 2, (0, 0), (0, 0)])] * 4


def run_estimator(frames):
    estimator = salstream.Estimator(RednessMethod)
    return (estimator.update(frame, index / 30) for index, frame in enumerate(frames))


def collect_arrays(value):
    """Return every array that is reachable through public attributes."""
    if isinstance(value, np.ndarray):
        return [value]
    if isinstance(value, list):
        return [array for item in value for array in collect_arrays(item)]
    if not type(value).__module__.startswith("salstream"):
        return []
    return collect_arrays([getattr(value, name) for name in dir(value) if name[0] != "_"])


def assert_isolated(items):
    for first_arrays, second_arrays in combinations(map(collect_arrays, items), 2):
        for first in first_arrays:
            for second in second_arrays:
                if np.may_share_memory(first, second):
                    assert not (first.flags.writeable or second.flags.writeable)


@pytest.fixture(params=["bgr", "letterbox", "video"])
def results(request, tmp_path):
    frames = generate_frames(letterbox_height=30 * (request.param == "letterbox"))
    if request.param == "video":
        return list(
            salstream.stream(write_video(tmp_path / "in.mp4", frames), method=RednessMethod)
        )
    return list(run_estimator(frames))


def test_results_share_no_writable_array(results):
    assert all(result.subjects for result in results)
    assert_isolated(results)


@pytest.mark.parametrize("clone", CLONE_FUNCTIONS.values(), ids=CLONE_FUNCTIONS)
def test_clones_share_no_writable_array(results, clone):
    for items in (results, [result.subjects[0] for result in results]):
        collect_arrays(items)  # populates the cached properties
        assert_isolated(items + clone(items))


@pytest.mark.parametrize("clone", CLONE_FUNCTIONS.values(), ids=CLONE_FUNCTIONS)
def test_documented_arrays_are_writable_and_clones_keep_a_modified_frame(results, clone):
    results[0].frame[:] = 7
    [cloned] = clone(results[:1])
    assert (cloned.frame == 7).all()
    for result in (results[0], cloned):
        arrays = result.frame, result.map, result.small_map, result.subjects[0].mask
        assert all(array.flags.writeable for array in arrays)


@pytest.mark.parametrize("size", [(320, 180), (448, 256)], ids=["resized", "method-input-size"])
def test_zeroing_every_writable_array_leaves_later_results_unchanged(size):
    frames = generate_frames(size)
    for result, expected in zip(run_estimator(frames), list(run_estimator(frames)), strict=True):
        assert result.small_map.max() > 0.9
        arrays = collect_arrays(result)
        np.testing.assert_equal(arrays, collect_arrays(expected))
        for array in arrays:
            if array.flags.writeable:
                array[:] = 0


def test_drawing_on_frame_leaves_the_lazy_map_unchanged():
    result, expected = (next(run_estimator(generate_frames())) for _ in range(2))
    result.frame[:] = 0
    np.testing.assert_array_equal(result.map, expected.map)
