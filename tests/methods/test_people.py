"""People stay whole, empty places stay empty, and the default method keeps its accuracy."""

import cv2
import numpy as np
import pytest

import salstream
from samples.make_samples import composite_subject
from tests.support import scenes
from tests.support.processes import SHARED_DIRECTORY, needs_shared
from tests.support.scenes import compute_mask_iou, run_estimator

DATA = SHARED_DIRECTORY / "data"


def nodding(count, fps):
    """Two people, of whom only one head moves; and the two masks."""
    rng = np.random.default_rng(0)
    room, first = composite_subject(
        scenes.generate_empty_frames(0.1, "brick")[0], scenes.load_person(), (120, 112), 0.3
    )
    room, second = composite_subject(room, scenes.load_person(), (260, 112), 0.3)
    x, y = np.indices(first.shape, np.float32)[::-1]
    head = cv2.blur((first * (y < 85)).astype(np.float32) / 255, (15, 15))
    pictures = (
        cv2.remap(room, x + head * np.float32(2 * np.sin(3 * i / fps)), y, cv2.INTER_LINEAR)
        for i in range(count)
    )
    return (scenes.add_noise(picture, rng) for picture in pictures), first > 127, second > 127


def test_both_people_are_whole_after_a_minute_in_which_one_head_moved():
    pictures, *bodies = nodding(240, fps=4)
    lit = run_estimator(salstream.Estimator(), pictures, fps=4)[-1].map
    assert all(np.mean(lit[body] > 0.5) > 0.85 for body in bodies)


def test_something_that_crosses_behind_a_person_is_found_too():
    room, body = composite_subject(
        scenes.generate_empty_frames(0.1, "brick")[0], scenes.load_person(), (270, 112), 0.3
    )
    frames = [
        composite_subject(room, scenes.load_cup(), (-100 + 4 * i, 70), 0.15) for i in range(55)
    ]
    lit = run_estimator(salstream.Estimator(), [picture for picture, _ in frames])[-1].map
    assert lit[frames[-1][1] > 127].mean() > 0.7
    assert lit[body > 127].mean() > 0.8


@pytest.mark.parametrize("change", ["dark", "noisy"])
def test_poor_light_gives_the_same_subject(change):
    rng, pictures = (
        np.random.default_rng(0),
        [picture for picture, _ in scenes.generate_crossing_frames(0.7)],
    )
    poor = [
        cv2.convertScaleAbs(p, alpha=0.3) if change == "dark" else scenes.add_noise(p, rng, 8)
        for p in pictures
    ]
    clean, other = (run_estimator(salstream.Estimator(), clip)[-1].map for clip in (pictures, poor))
    assert compute_mask_iou(other, clean > 0.5) > 0.85


def test_repeated_frames_leave_the_motion_as_it_is():
    pictures = [picture for picture, _ in scenes.generate_crossing_frames(1.2, fps=10)]
    plain = run_estimator(salstream.Estimator(), pictures, 10)
    repeated = run_estimator(salstream.Estimator(), [p for p in pictures for _ in range(6)], 60)
    speeds = [np.mean([r.motion for r in results if r.time > 0.3]) for results in (plain, repeated)]
    assert speeds[1] == pytest.approx(speeds[0], rel=0.15)


def test_noise_is_no_motion():
    rng, (picture, _) = (
        np.random.default_rng(0),
        next(scenes.generate_crossing_frames(1, size=(480, 270))),
    )
    results = run_estimator(
        salstream.Estimator(), [scenes.add_noise(picture, rng, 9) for _ in range(30)]
    )
    assert np.mean([result.motion for result in results]) < 0.0005


@needs_shared
def test_an_empty_road_is_empty():
    for start in (0, 9):
        results = salstream.stream(DATA / "everyday/cars.mp4", start=start, end=start + 3)
        assert np.mean([result.box is not None for result in results]) <= 0.05


@needs_shared
def test_a_car_at_the_edge_of_a_bare_road_does_not_light_up_the_road():
    for start in (8, 14, 24.5):
        results = salstream.stream(DATA / "everyday/cars.mp4", start=start, end=start + 1.2)
        assert max(result.small_map.mean() for result in results) < 0.2


@needs_shared
def test_a_flower_that_sways_is_lit():
    *_, last = salstream.stream(DATA / "files/flower.mp4", end=2)
    assert last.map.mean() > 0.01


@needs_shared
@pytest.mark.parametrize(
    ("clip", "floors"),
    [
        ("davis/horsejump-low", {"max_f": 0.78}),
        ("davis/stroller", {"max_f": 0.72}),
        ("surveillance/candela", {"max_f": 0.6}),
        ("interviews/071", {"faces": 0.95, "chests": 0.9}),
    ],
)
def test_the_default_method_keeps_its_accuracy_on_clips_that_it_never_saw(clip, floors):
    figures = salstream.evaluate(DATA / clip)["fused"].to_dict()
    assert all(figures[name] >= floor for name, floor in floors.items()), figures
