"""Detection of cuts and gradual transitions, and rejection of flashes and motion."""

import cv2
import numpy as np
import pytest
from skimage import data

from benchmarks.summaries import FILM_CUT_INDICES
from salstream.commands.shots import shots as list_shots
from salstream.frame import BgrImage, Frame
from salstream.shot_detection.detector import ShotDetector
from samples.make_samples import pan_background
from tests.support import scenes
from tests.support.processes import SHARED_DIRECTORY, needs_shared


def detect_cuts(frames):
    detector, shot_starts = ShotDetector(), set()
    for index, frame in enumerate(frames):
        detector.process_frame(Frame(BgrImage(frame), index, index / 30))
        shot_starts.add(detector.shot_start)
    return sorted(shot_starts)[1:]


@pytest.fixture(scope="module")
def shots():
    scene_options = {"texture": "grass"}, {"texture": "brick", "subject": scenes.load_person}
    return [
        [frame for frame, _ in scenes.generate_crossing_frames(1.5, pan_speed=10, **options)]
        for options in scene_options
    ]


def test_cut_indices_are_frame_exact(shots):
    first, second = shots
    assert detect_cuts(
        first[:20] + second[:6] + first[20:] + scenes.generate_empty_frames(0.5)
    ) == [20, 26, 51]


@pytest.mark.parametrize("black_frame_count", [0, 10])
def test_a_fade_through_black_is_one_boundary(shots, black_frame_count):
    gains = (
        [1] * 30
        + [*np.linspace(1, 0, 15)]
        + [0] * black_frame_count
        + [*np.linspace(0, 1, 15)]
        + [1] * 30
    )
    frames = shots[0] + shots[1][:black_frame_count] + shots[1]
    [cut] = detect_cuts(
        [cv2.convertScaleAbs(frame, alpha=gain) for frame, gain in zip(frames, gains, strict=True)]
    )
    assert 44 <= cut <= 49 + black_frame_count


def test_opening_and_closing_fades_are_not_boundaries(shots):
    gains = [0] * 5 + [*np.linspace(0, 1, 12)] + [1] * 11 + [*np.linspace(1, 0, 12)] + [0] * 5
    assert (
        detect_cuts(
            [
                cv2.convertScaleAbs(frame, alpha=gain)
                for frame, gain in zip(shots[0], gains, strict=True)
            ]
        )
        == []
    )


def render_dissolve(outgoing, incoming, progress):
    return cv2.addWeighted(outgoing, 1 - progress, incoming, progress, 0)


def render_dip(outgoing, incoming, progress):
    color = np.full_like(outgoing, (160, 60, 20))
    return render_dissolve(color, outgoing if progress < 0.5 else incoming, abs(2 * progress - 1))


def render_wipe(outgoing, incoming, progress):
    edge = round(progress * outgoing.shape[1])
    return np.hstack([incoming[:, :edge], outgoing[:, edge:]])


def render_iris(outgoing, incoming, progress):
    mask = cv2.circle(np.zeros_like(outgoing), (160, 90), round(184 * progress), (1, 1, 1), -1)
    return np.where(mask, incoming, outgoing)


def render_push(outgoing, incoming, progress):
    edge = round(progress * outgoing.shape[1])
    return np.hstack([outgoing[:, edge:], incoming[:, :edge]])


@pytest.mark.parametrize("frame_count", [8, 15, 26])
@pytest.mark.parametrize(
    "render_transition", [render_dissolve, render_dip, render_wipe, render_iris]
)
def test_a_gradual_transition_is_one_boundary(shots, render_transition, frame_count):
    first, second = shots
    start_index = len(first) - frame_count
    blended = [
        render_transition(first[start_index + i], second[i], (i + 1) / (frame_count + 1))
        for i in range(frame_count)
    ]
    [cut] = detect_cuts(first[:start_index] + blended + second[frame_count:])
    assert start_index <= cut <= start_index + frame_count


@pytest.mark.parametrize("frame_count", [8, 15, 26])
def test_a_push_is_one_boundary(frame_count):
    first, second = (
        cv2.resize(load_photo(), scenes.FRAME_SIZE) for load_photo in (data.coffee, data.astronaut)
    )
    progress_values = [0] * 15 + [*np.linspace(0, 1, frame_count)] + [1] * 15
    [cut] = detect_cuts(render_push(first, second, progress) for progress in progress_values)
    assert 15 <= cut <= 15 + frame_count


@pytest.mark.parametrize("progress", [0.2, 0.4, 0.6, 0.8])
def test_cut_with_one_blended_frame_is_one_boundary(shots, progress):
    first, second = shots
    blended = render_dissolve(first[10], second[0], progress)
    assert detect_cuts([*first[:10], blended, *second[1:20]]) in ([10], [11])


def test_dissolve_is_detected_under_a_static_banner(shots):
    first, second = shots
    frames = [render_dissolve(first[i], second[i], np.clip(i / 15 - 1, 0, 1)) for i in range(45)]
    for frame in frames:
        frame[148:] = 255
        cv2.putText(frame, "NEWS AT NINE", (5, 175), 0, 1.2, (90, 0, 0), 4)
    [cut] = detect_cuts(frames)
    assert 15 <= cut <= 30


def test_foreground_occluder_is_not_a_wipe(shots):
    occluder = np.tile(scenes.generate_empty_frames(0.03, "gravel")[0] // 3, (1, 2, 1))[:, :400]
    frames = [frame.copy() for frame in shots[0]]
    for index, frame in enumerate(frames):
        columns = np.arange(320) + 400 - 20 * (index - 5)
        is_occluded = (columns >= 0) & (columns < 400)
        frame[:, is_occluded] = occluder[:, columns[is_occluded]]
    assert detect_cuts(frames) == []


def test_illumination_change_is_not_a_dissolve(shots):
    gains = np.interp(range(45), [12, 32], [1, 0.3])
    assert (
        detect_cuts(
            cv2.convertScaleAbs(frame, alpha=gain)
            for frame, gain in zip(shots[0], gains, strict=True)
        )
        == []
    )


@pytest.mark.parametrize(
    ("frame_count", "luma_offset"), [(1, 255), (3, 255), (6, 255), (2, 120), (12, 80)]
)
def test_flash_is_not_a_cut(shots, frame_count, luma_offset):
    assert (
        detect_cuts(
            [
                cv2.convertScaleAbs(frame, beta=luma_offset * (20 <= i < 20 + frame_count))
                for i, frame in enumerate(shots[0])
            ]
        )
        == []
    )


@pytest.mark.parametrize("speed", [20, 50, 90])
def test_fast_pan_is_not_a_cut(speed):
    offsets = np.cumsum([0] * 10 + [speed] * 10 + [0] * 10)
    assert (
        detect_cuts(
            [pan_background(scenes.load_person()[0], x, 60, scenes.FRAME_SIZE) for x in offsets]
        )
        == []
    )


@needs_shared
def test_detected_cuts_match_the_labels_of_a_real_film():
    detected_shots = list_shots(SHARED_DIRECTORY / "data/files/film_multi_shot.webm")
    assert [shot.start_frame for shot in detected_shots[1:]] == FILM_CUT_INDICES
