"""Keyframe selection for slides, night scenes, long recordings and letterboxed video."""

import cv2
import numpy as np
import pytest

import salstream
from salstream.summarization import keyframe_candidates
from tests.shot_detection.test_slides import draw_slide
from tests.support.fixed_camera import (
    RednessMethod,
    create_walker,
    draw_chair,
    write_fixed_camera_video,
)
from tests.support.media import read_video, write_video


@pytest.mark.parametrize("bullet_count", [1, 4])
def test_each_distinct_slide_has_exactly_one_keyframe(tmp_path, bullet_count):
    frames = [draw_slide(slide_index, bullet_count) for slide_index in (0, 1, 2, 3, 4, 5, 1)]
    source = write_video(tmp_path / "in.mp4", frames, times=list(range(0, 80, 10)))
    shots = [keyframe.shot for keyframe in salstream.analyse(source).keyframes]
    assert shots in ([0, 1, 2, 3, 4, 5], [0, 2, 3, 4, 5, 6])


def test_slides_without_events_have_keyframes_when_another_slide_has_an_event(tmp_path):
    frames = [draw_slide(index // 16) for index in range(48)]
    frames[21:27] = [
        cv2.circle(draw_slide(1), (300 + 40 * step, 280), 25, (0, 0, 255), -1) for step in range(6)
    ]
    summary = salstream.analyse(write_video(tmp_path / "in.mp4", frames, 5), method=RednessMethod)
    assert len(summary.events) == 1
    assert {keyframe.shot for keyframe in summary.keyframes} == {0, 1, 2}


def test_night_scene_has_a_keyframe_and_pure_noise_has_none(tmp_path):
    rng = np.random.default_rng(0)
    dark_frames = [rng.integers(0, 7, (180, 320, 3), np.uint8) for _ in range(4)]
    assert not salstream.analyse(
        write_video(tmp_path / "a.mp4", dark_frames), method=RednessMethod
    ).keyframes
    for image in dark_frames:
        image[80:82, 100:220:12] = 255
    night_summary = salstream.analyse(
        write_video(tmp_path / "b.mp4", dark_frames), method=RednessMethod
    )
    assert len(night_summary.keyframes) == 1


def test_eviction_from_a_full_pool_keeps_a_candidate_for_every_subject(tmp_path, monkeypatch):
    monkeypatch.setattr(keyframe_candidates, "_MIN_POOL_CAPACITY", 8)
    source = write_fixed_camera_video(
        tmp_path / "in.mp4", 60, draw_chair, create_walker(1, 4), create_walker(8, 11), fps=3
    )
    summary = salstream.analyse(source, method=RednessMethod)
    assert [int(keyframe.time > 6) for keyframe in summary.keyframes] == [0, 1]
    assert len(summary.events) == 2


def test_letterbox_changes_only_the_coordinates(tmp_path):
    frames, _ = read_video(
        write_fixed_camera_video(tmp_path / "room.mp4", 4, create_walker(0.4, 3.6))
    )
    letterboxed_frames = [
        cv2.copyMakeBorder(image, 70, 70, 0, 0, cv2.BORDER_CONSTANT) for image in frames
    ]
    original, letterboxed = (
        salstream.analyse(
            write_video(tmp_path / f"{len(video[0])}.mp4", video, 5), method=RednessMethod
        )
        for video in (frames, letterboxed_frames)
    )
    assert letterboxed.events == original.events != []
    assert letterboxed.frames["area"] == pytest.approx(original.frames["area"], abs=0.003)
    assert letterboxed.frames["centroid_y"][10] == pytest.approx(
        original.frames["centroid_y"][10] + 70, abs=2
    )
