"""Letterbox detection, and the invariance of results to black bars."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salstream
from salstream.frame import BgrImage
from salstream.imgproc.letterbox import LetterboxDetector
from tests.support import scenes
from tests.support.media import write_video
from tests.support.scenes import run_estimator

FULL_FRAME_BOX, LETTERBOX_CONTENT_BOX = (0, 0, 320, 260), (0, 40, 320, 180)


def add_bars(image, x=0, y=40):
    return cv2.copyMakeBorder(image, y, y, x, x, cv2.BORDER_CONSTANT)


def detect_content_boxes(images):
    detector = LetterboxDetector(images[0].shape[1::-1])
    return [
        detector.detect_content_box(BgrImage(image), index / 30)
        for index, image in enumerate(images)
    ]


@pytest.fixture(scope="module")
def two_shots():
    scene_options = {}, {"texture": "brick", "subject": scenes.load_person}
    return [
        image
        for options in scene_options
        for image, _ in scenes.generate_crossing_frames(0.17, **options)
    ]


@pytest.mark.parametrize(("x", "y"), [(0, 30), (0, 290), (101, 0), (40, 33)])
def test_bars_only_translate_maps_and_boxes(two_shots, x, y):
    unpadded_results = run_estimator(salstream.Estimator(), two_shots)
    padded_results = run_estimator(
        salstream.Estimator(), [add_bars(image, x, y) for image in two_shots]
    )
    assert padded_results[-1].shot_start == 5
    for first, second in zip(unpadded_results, padded_results, strict=True):
        assert second.inside == (x, y, *scenes.FRAME_SIZE)
        assert (second.cut, second.motion) == (first.cut, first.motion)
        assert second.box == (first.box[0] + x, first.box[1] + y, *first.box[2:])
        np.testing.assert_array_equal(second.map, add_bars(first.map, x, y))
    np.testing.assert_array_equal(second.get_uint8_map(), add_bars(first.get_uint8_map(), x, y))
    for saliency_map in (second.small_map, second.map):
        assert (
            scenes.compute_mask_iou(cv2.resize(saliency_map, second.image.size), second.map > 0.5)
            > 0.85
        )


def test_bars_are_detected_in_compressed_video(two_shots, tmp_path):
    write_video(tmp_path / "bars.mp4", [add_bars(image, y=38) for image in two_shots])
    results = list(salstream.stream(tmp_path / "bars.mp4"))
    assert {result.inside for result in results} == {(0, 38, 320, 180)}
    assert results[-1].shot_start == 5


@given(st.integers(0, 200), st.integers(0, 200), st.integers(0, 8))
def test_content_box_is_pixel_exact_for_any_bar_size(x, y, black_level):
    x, y = (x if x > 3 else 0), (y if y > 3 else 0)
    x = x if y < 50 else min(x, 100)
    image = np.maximum(add_bars(scenes.generate_empty_frames(0.03)[0], x, y), black_level)
    assert detect_content_boxes([image]) == [(x, y, *scenes.FRAME_SIZE)]


def test_dark_frames_and_overlays_do_not_change_the_content_box(two_shots):
    image = add_bars(two_shots[0])
    dark_frame = add_bars(cv2.circle(np.zeros_like(two_shots[0]), (90, 90), 30, (200,) * 3, -1))
    subtitled_frame = cv2.putText(
        image.copy(), "A line of subtitles, long", (20, 240), 0, 0.7, (255,) * 3
    )
    cv2.circle(subtitled_frame, (290, 18), 12, (255, 200, 0), -1)
    fade = [cv2.convertScaleAbs(image, alpha=gain) for gain in np.linspace(1, 0, 20)]
    assert set(
        detect_content_boxes(
            [subtitled_frame, image, subtitled_frame, *fade, *[dark_frame] * 20, subtitled_frame]
        )
    ) == {LETTERBOX_CONTENT_BOX}


def test_no_bars_are_detected_in_dark_scenes_or_titles():
    black = np.zeros((260, 320, 3), np.uint8)
    lamp = cv2.GaussianBlur(
        cv2.ellipse(black.copy(), (160, 130), (150, 60), 0, 0, 360, (90,) * 3, -1), (0, 0), 9
    )
    title = cv2.putText(black.copy(), "THE LONG TITLE", (10, 140), 0, 1.3, (255,) * 3, 3)
    assert set(detect_content_boxes([black, lamp, title])) == {FULL_FRAME_BOX}


def test_content_box_updates_at_each_shot():
    full_frame = scenes.generate_empty_frames(0.03, size=(320, 260))[0]
    letterbox, pillarbox = add_bars(full_frame[40:-40]), add_bars(full_frame[:, 80:-80], 80, 0)
    assert detect_content_boxes([full_frame, letterbox, pillarbox, letterbox, full_frame]) == [
        FULL_FRAME_BOX,
        LETTERBOX_CONTENT_BOX,
        (80, 0, 160, 260),
        LETTERBOX_CONTENT_BOX,
        FULL_FRAME_BOX,
    ]


def test_bars_detected_during_a_fade_in_cause_no_cut(two_shots):
    gains = np.linspace(0, 1, 40) ** 2
    images = [cv2.convertScaleAbs(add_bars(two_shots[0], y=200), alpha=gain) for gain in gains]
    results = run_estimator(salstream.Estimator("octonion"), images)
    assert results[-1].inside == (0, 200, 320, 180)
    assert not any(result.cut for result in results)
