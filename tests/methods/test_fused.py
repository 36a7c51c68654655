"""What a person who watches would notice about `fused` and `semantic`."""

import cv2
import numpy as np
import pytest

import salstream
from samples.make_samples import composite_subject, pan_background
from tests.support import scenes
from tests.support.processes import SHARED_DIRECTORY, needs_shared
from tests.support.scenes import compute_mask_iou, run_estimator

pytestmark = pytest.mark.parametrize("method", ["fused", "semantic"], indirect=True)


def test_a_sitting_person_stays_lit_as_a_whole_while_a_hand_moves(method):
    rng = np.random.default_rng(0)
    room, body = composite_subject(
        scenes.generate_empty_frames(0.1, "brick")[0], scenes.load_person(), (190, 112), 0.3
    )
    hand = (
        np.full((60, 40, 3), (140, 165, 215), np.uint8),
        cv2.ellipse(np.zeros((60, 40), np.uint8), (20, 30), (14, 24), 0, 0, 360, 255, -1),
    )
    pictures = [
        scenes.add_noise(
            composite_subject(room, hand, (185 + 25 * np.sin(i / 4), 140), 0.5)[0], rng
        )
        for i in range(150)
    ]
    lit = run_estimator(salstream.Estimator(method), pictures)[-1].map
    assert compute_mask_iou(lit, body > 127) > 0.75
    for part in (np.s_[:90], np.s_[-12:]):  # the head, and the body where the frame cuts it
        assert lit[part][body[part] > 127].mean() > 0.75


@needs_shared
def test_a_real_person_at_a_webcam_is_lit_from_head_to_frame_edge(method):
    for result in salstream.stream(
        SHARED_DIRECTORY / "data/files/webcam_signing.mkv", method=method
    ):
        if result.index >= 15:
            jumper = (
                cv2.inRange(
                    cv2.cvtColor(result.frame, cv2.COLOR_BGR2HSV), (12, 200, 60), (28, 255, 255)
                )
                > 0
            )
            assert result.map[jumper].mean() > 0.9
            assert result.box[1] < 140 < 465 < result.box[1] + result.box[3]


@pytest.mark.parametrize("abruptly", [False, True])
def test_a_subject_who_leaves_leaves_no_ghost(method, abruptly):
    rng, ground = np.random.default_rng(0), scenes.generate_empty_frames(0.1, "gravel")[0]
    path = [160 + 10 * np.sin(i / 3) for i in range(30)] + [
        900 if abruptly else 160 + 12 * i for i in range(45)
    ]
    results = run_estimator(
        salstream.Estimator(method),
        [
            scenes.add_noise(composite_subject(ground, scenes.load_cup(), (x, 90), 0.2)[0], rng)
            for x in path
        ],
    )
    assert results[29].map[70:110, 140:180].mean() > 0.8
    assert results[-1].map.mean() < 0.02


@pytest.mark.parametrize("ground", ["grass", "gravel", "brick"])
@pytest.mark.parametrize("disturbance", ["pan", "shake", "exposure", "bars", "repeats"])
def test_the_camera_lights_up_nothing_by_itself(method, ground, disturbance):
    rng = np.random.default_rng(0)

    def picture(index):
        shift = {
            "shake": rng.normal(20, 2, 2),
            "exposure": (0, 0),
            "repeats": (8 * (index // 3), 0),
        }
        view = pan_background(
            scenes.create_background(ground),
            *shift.get(disturbance, (3 * index, 0)),
            size=scenes.FRAME_SIZE,
        )
        if disturbance == "exposure":
            view = cv2.convertScaleAbs(view, alpha=1 + 0.3 * np.sin(index / 4) - 0.3 * (index > 15))
        if disturbance == "bars":
            view[:25] = view[-25:] = 0
        return view

    results = run_estimator(salstream.Estimator(method), map(picture, range(30)))
    assert not any(result.cut for result in results)
    assert max(result.map.mean() for result in results[10:]) < 0.03


def test_a_subject_between_black_bars_is_found(method):
    pairs = [
        [np.pad(part, [(0, 0), (110, 110), (0, 0)][: part.ndim]) for part in pair]
        for pair in scenes.generate_crossing_frames(0.5, size=(102, 180))
    ]
    assert (
        compute_mask_iou(
            run_estimator(salstream.Estimator(method), [picture for picture, _ in pairs])[-1].map,
            pairs[-1][1],
        )
        > 0.8
    )


@pytest.mark.parametrize(
    ("fps", "size"), [(10, (320, 180)), (30, (320, 180)), (60, (320, 180)), (30, (180, 320))]
)
def test_rates_and_shapes_behave_alike(method, fps, size):
    pictures, masks = zip(*scenes.generate_crossing_frames(1, fps, size, "brick"), strict=True)
    results = run_estimator(salstream.Estimator(method), pictures, fps)
    assert (
        np.mean(
            [compute_mask_iou(r.map, mask) for r, mask in zip(results, masks, strict=True)][
                fps // 2 :
            ]
        )
        > 0.88
    )


def test_edges_follow_the_subject_at_1080p(method):
    pictures, masks = zip(
        *scenes.generate_crossing_frames(0.4, size=(1920, 1080), pan_speed=120), strict=True
    )
    wrong = (run_estimator(salstream.Estimator(method), pictures)[-1].map > 0.5) != masks[-1]
    [outline] = cv2.findContours(
        masks[-1].view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
    )[0]
    assert wrong.sum() / len(outline) < 5  # pixels that the edge is off, on average


@pytest.mark.parametrize("switch", ["motion", "temporal"])
def test_each_switch_changes_the_map_and_keeps_the_subject(method, switch):
    pictures, masks = zip(*scenes.generate_crossing_frames(0.5), strict=True)
    usual, switched = (
        run_estimator(salstream.Estimator(method, **{switch: on}), pictures)[-1].map
        for on in (True, False)
    )
    assert not np.array_equal(usual, switched)
    assert compute_mask_iou(switched, masks[-1]) > 0.75


@needs_shared
def test_the_temporal_prior_lowers_flicker_on_real_video(method):
    clip = SHARED_DIRECTORY / "data/fixed-camera/canoe"
    usual, without = (
        salstream.evaluate(clip, method=method, temporal=on)[method] for on in (True, False)
    )
    assert usual.flicker < without.flicker
