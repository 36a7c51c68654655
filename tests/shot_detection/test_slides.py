"""A slide change starts a shot. Changes within a slide do not."""

import cv2
import numpy as np
import pytest

from salstream.commands.shots import shots
from tests.shot_detection.test_cuts import detect_cuts
from tests.support import scenes
from tests.support.media import write_video

WORDS = ["plan", "cost", "risk", "team", "market", "growth", "design", "review", "budget", "of"]


def draw_slide(slide_index, bullet_count=3, dark=False):
    rng = np.random.default_rng(slide_index)
    frame = np.full((360, 640, 3), 245, np.uint8)
    frame[:70], frame[345:] = (120, 60, 20), (120, 60, 20)
    cv2.putText(frame, " ".join(rng.choice(WORDS, 2)), (30, 48), 0, 1, (255,) * 3, 2)
    for line in range(bullet_count):
        text = "- " + " ".join(rng.choice(WORDS, 4))
        cv2.putText(frame, text, (50, 120 + 40 * line), 0, 0.6, (30,) * 3)
    return ~frame if dark else frame


def draw_pointer(frame, position):
    return cv2.circle(frame.copy(), position, 7, (0, 0, 255), -1)


@pytest.mark.parametrize(("bullet_count", "dark"), [(1, False), (4, False), (3, True)])
def test_six_slides_are_six_shots(tmp_path, bullet_count, dark):
    frames = [
        draw_slide(slide_index, bullet_count, dark) for slide_index in range(6) for _ in range(8)
    ]
    detected_shots = shots(write_video(tmp_path / "talk.mp4", frames, fps=10))
    assert [shot.start_frame for shot in detected_shots] == [0, 8, 16, 24, 32, 40]


def test_slide_changes_are_detected_with_one_frame_per_slide(tmp_path):
    frames = [draw_slide(slide_index) for slide_index in range(4)]
    detected_shots = shots(write_video(tmp_path / "talk.mp4", frames, times=[0, 5, 9, 20, 22]))
    assert [shot.start for shot in detected_shots] == [0, 5, 9, 20]


def test_pointer_motion_and_added_bullets_are_not_cuts():
    growing_list_frames = [
        draw_slide(0, bullet_count) for bullet_count in range(5) for _ in range(24)
    ]
    assert detect_cuts(growing_list_frames) == []
    assert (
        detect_cuts(
            draw_pointer(frame, (5 * i, 100 + i)) for i, frame in enumerate(growing_list_frames)
        )
        == []
    )
    assert (
        detect_cuts(
            draw_pointer(frame, (100 + i // 30 * 90, 115))
            for i, frame in enumerate(growing_list_frames)
        )
        == []
    )


def test_slide_changes_are_detected_with_a_speaker_inset():
    frames = [draw_slide(index // 25) for index in range(60)]
    for frame, (speaker, _) in zip(
        frames, scenes.generate_crossing_frames(2, pan_speed=0), strict=True
    ):
        frame[200:290, 470:630] = speaker[::2, ::2]
    assert detect_cuts(frames) == [25, 50]


def test_slide_crossfade_is_one_boundary():
    alphas = [0] * 25 + [*np.linspace(0, 1, 15)] + [1] * 25
    first, second = draw_slide(0), draw_slide(1)
    [cut] = detect_cuts(cv2.addWeighted(first, 1 - alpha, second, alpha, 0) for alpha in alphas)
    assert 25 < cut < 40
