"""Tests of subject selection and crop motion in `CropPlanner`."""

import copy
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salstream.media.decoding.loudness import Loudness
from salstream.reframing.follow_points import FollowPoint
from salstream.reframing.planner import LAYOUTS, CropPlanner
from salstream.reframing.viterbi import find_min_cost_path
from tests.reframing.synthetic_people import (
    FPS,
    SyntheticPerson,
    compute_face_coverage,
    create_result,
    get_crop_offsets,
    plan_track,
)

LEFT, RIGHT = SyntheticPerson(70), SyntheticPerson(250, id=2)


def create_dialog(is_right_speaking):
    return lambda time: [
        SyntheticPerson(70, is_speaking=not is_right_speaking(time)),
        SyntheticPerson(250, is_speaking=is_right_speaking(time), id=2),
    ]


def test_crop_cuts_to_new_speaker_without_panning():
    track = plan_track(create_dialog(lambda time: time >= 4), 8)
    [cut] = np.flatnonzero(np.diff(get_crop_offsets(track))) + 1
    assert cut == pytest.approx(4.3 * FPS, abs=2)  # speech onset plus the gaze latency
    assert (
        compute_face_coverage(track, LEFT)[:cut].min()
        == compute_face_coverage(track, RIGHT)[cut:].min()
        == 1
    )


def test_short_utterance_causes_no_cut():
    assert (
        compute_face_coverage(
            plan_track(create_dialog(lambda time: 3 <= time < 3.8), 6), LEFT
        ).min()
        == 1
    )


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.booleans(), min_size=12, max_size=12))
def test_speaker_segments_last_at_least_two_seconds(turns):
    offsets = get_crop_offsets(plan_track(create_dialog(lambda time: turns[int(time / 0.6)]), 7))
    assert np.diff([0, *np.flatnonzero(np.diff(offsets)) + 1, len(offsets)]).min() >= 2 * FPS


def test_two_second_answer_is_shown_despite_listener_lip_motion():
    def get_people(time):
        is_answering = 3 <= time < 5
        return [
            SyntheticPerson(70, is_speaking=not is_answering or time % 1 < 0.4),
            SyntheticPerson(250, is_speaking=is_answering, id=2),
        ]

    assert compute_face_coverage(plan_track(get_people, 8), RIGHT)[
        [2 * FPS, 4 * FPS, 6 * FPS]
    ].tolist() == [0, 1, 0]


def test_lip_motion_during_silence_does_not_switch_speaker():
    levels = np.where((np.arange(800) >= 300) & (np.arange(800) < 500), -70, -20.0)
    get_people = create_dialog(lambda time: 3 <= time < 5)
    assert compute_face_coverage(plan_track(get_people, 8), RIGHT)[4 * FPS] == 1
    assert (
        compute_face_coverage(
            plan_track(get_people, 8, loudness=Loudness(0, levels, levels)), LEFT
        ).min()
        == 1
    )


def test_missed_face_detections_and_id_switches_do_not_move_crop():
    def get_people(time):
        speaker = SyntheticPerson(
            250, is_speaking=True, id=2 + int(time), is_face_visible=time % 1 < 0.6
        )
        return [LEFT] if 3 < time < 3.7 else [LEFT, speaker]

    track = plan_track(get_people, 6)
    assert np.ptp(get_crop_offsets(track)) == 0
    assert compute_face_coverage(track, RIGHT).min() == 1


@pytest.mark.parametrize(("distance", "expected_coverage"), [(45, 1), (60, 1), (80, 0), (100, 0)])
def test_neighbor_face_is_fully_included_or_fully_excluded(distance, expected_coverage):
    speaker, neighbor = (
        SyntheticPerson(120, is_speaking=True),
        SyntheticPerson(120 + distance, id=2),
    )
    track = plan_track(lambda time: [speaker, neighbor], 2)
    assert set(compute_face_coverage(track, speaker)) == {1}
    assert set(compute_face_coverage(track, neighbor)) == {expected_coverage}


@pytest.mark.parametrize("is_face_visible", [True, False])
def test_vertical_crop_keeps_headroom(is_face_visible):
    person = SyntheticPerson(90, 50, is_face_visible=is_face_visible)
    tops = plan_track(lambda time: [person], 1, size=(180, 320), aspect_ratio=(1, 1)).boxes[:, 0, 1]
    assert 5 < person.head[1] - tops.max() <= person.head[1] - tops.min() < 45


def test_close_up_crop_includes_chin():
    person = SyntheticPerson(90, 150, face_size=90)
    assert (
        compute_face_coverage(
            plan_track(lambda time: [person], 1, size=(180, 320), aspect_ratio=(16, 10)), person
        ).min()
        == 1
    )


@pytest.mark.parametrize("is_face_visible", [True, False])
def test_crop_ignores_jitter_and_follows_fast_motion(is_face_visible):
    def get_face_x(time):
        return np.interp(time, [4, 5.5], [70, 250]) + 3 * np.sin(5 * time)

    offsets = get_crop_offsets(
        plan_track(
            lambda time: [SyntheticPerson(get_face_x(time), is_face_visible=is_face_visible)], 8
        )
    )
    assert np.ptp(offsets[: 3 * FPS]) == 0
    assert np.abs(offsets + 51 - get_face_x(np.arange(len(offsets)) / FPS)).max() < 26


def test_losing_face_of_moving_subject_causes_no_cut():
    offsets = get_crop_offsets(
        plan_track(lambda time: [SyntheticPerson(30 + 43 * time, is_face_visible=time < 3)], 6)
    )
    assert np.abs(np.diff(offsets)).max() < 8


def test_follow_point_applies_only_to_its_shot():
    track = plan_track(
        create_dialog(lambda time: True), 6, cuts=[3 * FPS], follow_points=[FollowPoint(75, 120, 2)]
    )
    assert compute_face_coverage(track, LEFT).tolist() == [1] * 3 * FPS + [0] * 3 * FPS


def test_followed_subject_stays_centered_despite_neighbor():
    people = [SyntheticPerson(120), SyntheticPerson(185, is_speaking=True, id=2)]
    track = plan_track(lambda time: people, 2, follow_points=[FollowPoint(120, 50)])
    assert np.abs(get_crop_offsets(track) + 51 - 120).max() < 12
    assert set(compute_face_coverage(track, people[1])) == {0}


def test_follow_point_tracks_subject_before_and_after_its_time():
    def get_people(time):
        return [SyntheticPerson(40 + 25 * time), SyntheticPerson(280, is_speaking=True, id=2)]

    offsets = get_crop_offsets(plan_track(get_people, 5, follow_points=[FollowPoint(115, 100, 3)]))
    assert np.abs(offsets + 51 - (40 + 25 * np.arange(len(offsets)) / FPS)).max() < 20


def test_later_follow_point_without_subject_cuts_to_fixed_position():
    track = plan_track(
        lambda time: [LEFT], 4, follow_points=[FollowPoint(200, 90, 2), FollowPoint(70, 50)]
    )
    assert get_crop_offsets(track).tolist() == pytest.approx(
        [19] * 2 * FPS + [149] * 2 * FPS, abs=1
    )


def test_split_layout_isolates_two_subjects_and_crops_single_subject():
    track = plan_track(
        lambda time: [RIGHT, LEFT][: 2 - (time >= 2)], 4, cuts=[2 * FPS], layout="split"
    )
    coverages = [
        compute_face_coverage(track, person, panel)[FPS]
        for panel in (0, 1)
        for person in (LEFT, RIGHT)
    ]
    assert coverages == [1, 0, 0, 1]
    assert [box[2:] for box in track.get_boxes(3 * FPS)] == [(102, 180)]


@settings(max_examples=25, deadline=None)
@given(
    st.lists(st.lists(st.tuples(st.integers(20, 300), st.booleans()), max_size=3), max_size=9),
    st.sampled_from([0.2, 12, 240]),
    st.sampled_from(LAYOUTS[1:]),
    st.sampled_from([(9, 16), (16, 9), (4, 1)]),
    st.sets(st.integers(1, 9)),
)
def test_crops_stay_within_frame_bounds(frames, fps, layout, aspect_ratio, cuts):
    planner = CropPlanner(aspect_ratio, layout=layout)
    for index, people in enumerate([*frames, []]):
        subjects = [
            SyntheticPerson(x, is_face_visible=is_visible, id=subject_id)
            for subject_id, (x, is_visible) in enumerate(people, 1)
        ]
        planner.add_result(create_result(subjects, index, fps=fps))
    track = planner.build_track([0, *sorted(cut for cut in cuts if cut <= len(frames))])
    boxes = track.boxes.astype(int)
    assert (boxes[..., :2] + boxes[..., 2:] <= (320, 180)).all()
    assert boxes[:, 0, 2:].min() > 0
    assert track.render_frame(create_result([], 0).pipeline_frame).size == track.size


def test_incrementally_finalized_path_has_minimum_cost():
    expected_path = np.repeat([3, 17, 9, 0], 700)
    costs = np.abs(np.arange(20) - expected_path[:, None]) / 10
    move_costs = np.broadcast_to(np.arange(20.0), costs.shape)
    blocks = zip(np.split(costs, 28), np.split(move_costs, 28), strict=True)
    assert find_min_cost_path(blocks).tolist() == expected_path.tolist()


def test_long_shot_memory_is_bounded():
    results = [create_result([SyntheticPerson(100 + index)], index) for index in range(FPS)]
    planner = CropPlanner((9, 16), layout="crop")
    for index in range(300 * FPS):
        if index == FPS:  # excludes lazy imports
            tracemalloc.start()
        result = copy.copy(results[index % FPS])
        result.pipeline_frame = replace(result.pipeline_frame, time=index / FPS)
        planner.add_result(result)
    retained_bytes, _ = tracemalloc.get_traced_memory()
    planner.build_track([0])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes * 12 < 10e6  # extrapolated to one hour
    assert peak_bytes < 10e6  # mostly independent of the shot length
