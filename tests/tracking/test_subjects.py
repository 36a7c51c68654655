"""Ids, boxes and masks. `Painted` finds all that isn't grey, so the maps here are exact."""

import copy
import gc
import pickle
import weakref
from itertools import count

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import salstream
from salstream.arrays import get_size, resize_array
from salstream.tracking import lazy_queue
from tests.support import scenes
from tests.support.processes import SHARED_DIRECTORY, needs_shared
from tests.support.scenes import compute_mask_iou, run_estimator

RED, BLUE = (30, 30, 220), (220, 60, 30)


class Painted:
    def update(self, view):
        chroma = np.abs(view.lab[..., 1:].astype(np.float32) - 128).max(axis=2)
        return np.where(chroma > 25, np.float32(7), np.float32(-7))


def stage(*blocks, post=None):
    """Each block is a colour and the x of its left edge."""
    picture = scenes.generate_empty_frames(0.04)[0]
    for colour, x in blocks:
        cv2.rectangle(picture, (round(x), 60, 30, 70), colour, -1)
    if post:
        picture[:, post[0] : post[1]] = 90
    return picture


def ids_at(results, path):
    """The ids of whatever subject is where `path` says, frame by frame."""
    return {
        subject.id
        for result, x in zip(results, path, strict=True)
        for subject in result.subjects
        if abs(subject.box[0] - x) < 8 and subject.box[2] < 40
    }


def test_two_subjects_have_their_own_boxes_and_masks():
    result = salstream.Estimator(Painted).update(stage((RED, 40), (BLUE, 200)), 0)
    left, right = sorted(result.subjects, key=lambda subject: subject.box)
    assert left.box == pytest.approx((40, 60, 30, 70), abs=2)
    assert right.box == pytest.approx((200, 60, 30, 70), abs=2)
    assert {left.id, right.id} == {1, 2}
    assert left.mask.dtype == np.float32
    assert compute_mask_iou(left.mask, (stage((RED, 40)) == RED).all(axis=2)) > 0.9
    np.testing.assert_allclose(left.mask + right.mask, result.map, atol=0.1)


def test_the_larger_comes_first():
    picture = cv2.rectangle(stage((RED, 40)), (150, 30, 90, 120), BLUE, -1)
    first, second = salstream.Estimator(Painted).update(picture, 0).subjects
    assert first.box[0] > second.box[0]
    assert 1 >= first.score > second.score > 0


def test_ids_last_through_a_crossing():
    rightwards, leftwards = 20 + 3.0 * np.arange(80), 270 - 3.0 * np.arange(80)
    pictures = [stage((RED, a), (BLUE, b)) for a, b in zip(rightwards, leftwards, strict=True)]
    results = run_estimator(salstream.Estimator(Painted), pictures)
    apart = np.abs(rightwards - leftwards) > 40
    clear = [results[index] for index in np.flatnonzero(apart)]
    red, blue = ids_at(clear, rightwards[apart]), ids_at(clear, leftwards[apart])
    assert len(red) == len(blue) == 1
    assert red != blue


def test_two_who_meet_and_stand_touching_stay_two():
    places = np.minimum(60 + 3.0 * np.arange(60), 150)
    results = run_estimator(
        salstream.Estimator(Painted), [stage((RED, x), (BLUE, 178)) for x in places]
    )
    assert {s.id for s in results[-1].subjects} == {s.id for s in results[5].subjects} == {1, 2}


def ids_by_colour(pictures, fps):
    """The ids that red and blue had, in frames where a subject is all of one colour."""
    ids = {RED: set(), BLUE: set()}
    for result in run_estimator(salstream.Estimator(Painted), pictures, fps):
        for subject in result.subjects:
            pixels = resize_array(result.frame, get_size(subject.content_mask))[
                subject.content_mask
            ]
            for colour, own in ids.items():
                if (np.abs(pixels - np.array(colour)).max(axis=1) < 60).mean() > 0.8:
                    own.add(subject.id)
    return ids[RED], ids[BLUE]


@settings(max_examples=10)
@given(st.integers(40, 70), st.integers(0, 70), st.sampled_from([0, 1.5]), st.booleans())
def test_two_who_meet_keep_their_ids_if_they_stop_go_on_or_turn_back(fast, slow, stop, back):
    seconds = np.arange(-1.8, stop + 1.8, 1 / 8)
    way = seconds - seconds.clip(0, stop)
    way = -np.abs(way) if back else way
    pictures = [stage((RED, 145 + fast * each), (BLUE, 145 - slow * each)) for each in way]
    red, blue = ids_by_colour(pictures, 8)
    assert (len(red), len(blue), red & blue) == (1, 1, set())


def test_two_who_walk_on_arm_in_arm_keep_their_own_boxes():
    path = np.interp(range(50), (0, 10, 15, 30, 49), (60, 150, 150, 40, 200))
    other = np.where(np.arange(50) < 15, 178, path + 28)
    pictures = [stage((RED, a), (BLUE, b)) for a, b in zip(path, other, strict=True)]
    for result, a, b in zip(
        run_estimator(salstream.Estimator(Painted), pictures, 10), path, other, strict=True
    ):
        places = {subject.id: subject.box[0] + subject.box[2] / 2 for subject in result.subjects}
        assert places == pytest.approx({1: a + 15, 2: b + 15}, abs=6)


@pytest.mark.parametrize("door", [{"post": (200, 320)}, {}])
def test_one_who_comes_just_where_another_went_has_a_new_id(door):
    out = 200 if door else 320
    going = [stage((RED, x), **door) for x in range(out - 120, out + 8, 8)]
    coming = [stage((BLUE, x), **door) for x in range(out, out - 80, -8)]
    assert ids_by_colour(going + coming, 10) == ({1}, {2})


def test_one_who_stands_on_the_lower_side_is_waited_for():
    pictures = [
        cv2.rectangle(stage(), (x, 90, 30, 90), RED, -1) if not 110 < x < 160 else stage()
        for x in range(40, 200, 5)
    ]
    assert ids_by_colour(pictures, 10) == ({1}, set())


def test_a_map_that_crumbles_or_floods_makes_no_new_subject():
    whole = [stage((RED, 40 + 4 * index)) for index in range(16)]
    for picture in whole[7:10]:
        picture[70:122] = stage()[70:122]
    calls = count()

    class Flooding(Painted):
        def update(self, view):
            return super().update(view) + 14 * (next(calls) == 12)

    results = run_estimator(salstream.Estimator(Flooding), whole, 10)
    assert {subject.id for result in results for subject in result.subjects} == {1}
    assert results[12].content_map.mean() > 0.5
    assert max(result.subjects[0].box[2] for result in results) < 150


@pytest.mark.parametrize("way_out", [{}, {"post": (190, 320)}])
def test_a_patch_that_stays_where_someone_stood_has_no_box(way_out):
    pictures = [stage((RED, x), **way_out) for x in np.interp(range(55), (25, 45), (100, 330))]
    for picture in pictures:
        picture[100:116, 102:114] = RED
    results = run_estimator(salstream.Estimator(Painted), pictures, 10)
    assert {subject.id for result in results for subject in result.subjects} == {1}
    assert results[-1].box and not results[-1].subjects


@pytest.mark.parametrize("post", [(150, 158), (130, 200)])
def test_an_id_lasts_behind_a_post_or_a_wall(post):
    path = 40 + 3.0 * np.arange(75)
    results = run_estimator(
        salstream.Estimator(Painted), [stage((RED, x), post=post) for x in path]
    )
    assert {subject.id for result in results for subject in result.subjects} == {1}


def test_an_id_lasts_through_a_stop_and_is_not_given_to_the_next_visitor():
    visit = np.interp(np.arange(100), (0, 20, 70, 90), (-40, 120, 120, -40))
    pictures = [stage((RED, x)) for x in visit] + [stage()] * 20
    results = run_estimator(salstream.Estimator(Painted), pictures * 2, fps=15)
    first, second = (
        {s.id for r in part for s in r.subjects} for part in (results[:120], results[120:])
    )
    assert (first, second) == ({1}, {2})
    assert results[60].subjects[0].active
    assert not results[115].subjects


def test_what_never_moves_is_not_active():
    results = run_estimator(
        salstream.Estimator(Painted), [stage((RED, 250), (BLUE, 4 * i)) for i in range(20)]
    )
    assert {s.box[0] > 200: s.active for s in results[-1].subjects} == {True: False, False: True}


@given(st.permutations(range(12)))
def test_the_order_of_reading_changes_nothing(order):
    pictures = [stage((RED, 20 + 6 * i), *[(BLUE, 250)] * (i > 3)) for i in range(12)]
    in_order, shuffled = (run_estimator(salstream.Estimator(Painted), pictures) for _ in range(2))
    read = {index: shuffled[index].subjects for index in order}
    assert [read[index] for index in range(12)] == [result.subjects for result in in_order]


def test_unread_subjects_are_never_worked_out_and_hold_no_memory(monkeypatch):
    monkeypatch.setattr(lazy_queue, "find_regions", None)
    estimator = salstream.Estimator(Painted)
    first = weakref.ref(estimator.update(stage((RED, 0)), 0).content_map)
    run_estimator(estimator, [stage((RED, 4 * i)) for i in range(1, 40)], start=0.1)
    gc.collect()
    assert first() is None


def test_subjects_are_pickled_and_copied_with_their_result():
    result = salstream.Estimator(Painted).update(stage((RED, 40), (BLUE, 200)), 0)
    for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert twin.subjects == result.subjects
        np.testing.assert_array_equal(twin.subjects[0].mask, result.subjects[0].mask)


@needs_shared
def test_four_people_on_one_sofa_are_four_subjects_with_heads():
    results = list(
        salstream.stream(SHARED_DIRECTORY / "data/interviews/012/video.mp4", start=8, end=9)
    )
    people = [subject for subject in results[-1].subjects if subject.person and subject.head]
    assert len(people) == 4
    assert {s.id for s in people} == {s.id for s in results[8].subjects if s.head}


@pytest.mark.parametrize(("fps", "step"), [(3, 35), (5, 45)])
def test_something_fast_at_a_low_frame_rate_is_one_active_subject(fps, step):
    results = run_estimator(
        salstream.Estimator(Painted), [stage((RED, 10 + step * i)) for i in range(7)], fps
    )
    assert [[subject.id for subject in result.subjects] for result in results] == [[1]] * 7
    assert results[-1].subjects[0].active
