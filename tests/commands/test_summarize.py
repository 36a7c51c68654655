import csv
import json

import cv2
import numpy as np
import opentimelineio as otio
import pytest

import salstream
from samples.make_samples import composite_subject
from tests.support import scenes
from tests.support.fixed_camera import RednessMethod, create_walker, write_fixed_camera_video
from tests.support.media import (
    build_flash_and_beep_inputs,
    compute_mean_difference,
    find_beep_times,
    find_flash_times,
    probe_media,
    read_video,
    run_ffmpeg,
    write_video,
)

SOURCE_NAME = "a 100% film.mp4"
MOTION_FRAME_RANGES = [(60, 120), (180, 240)]


@pytest.fixture(scope="module")
def edited_video(tmp_path_factory):
    """Four 2-second shots: an empty pan, a moving cup, a static object and a moving person."""
    static_frame = composite_subject(
        scenes.generate_empty_frames(0.1, "gravel")[0][::-1].copy(),
        scenes.load_cup(),
        (160, 90),
        0.25,
    )[0]
    frames = (
        scenes.generate_empty_frames(2, "brick", pan_speed=40)
        + [image for image, _ in scenes.generate_crossing_frames(2)]
        + [static_frame] * 60
    )
    frames += [
        image
        for image, _ in scenes.generate_crossing_frames(
            2, texture="brick", subject=scenes.load_person
        )
    ]
    return write_video(tmp_path_factory.mktemp("film") / SOURCE_NAME, frames, with_audio=True)


@pytest.fixture(scope="module")
def output_directory(edited_video):
    output = edited_video.parent / "out"
    return salstream.summarize(
        edited_video, output, keyframes=2, length="40%", features=output / "features.npz"
    )


def read_summary_json(output_directory):
    return json.loads((output_directory / "summary.json").read_text())


def test_frames_csv_has_times_shots_boxes_and_comparable_scores(output_directory):
    rows = list(csv.DictReader((output_directory / "frames.csv").read_text().splitlines()))
    assert list(rows[0])[:8] == ["frame", "time", "shot", "score", "x", "y", "width", "height"]
    assert [(int(row["frame"]), int(row["shot"])) for row in rows] == [
        (index, index // 60) for index in range(240)
    ]
    assert [float(row["time"]) for row in rows] == pytest.approx(np.arange(240) / 30, abs=1e-5)
    assert rows[30]["x"] == rows[30]["centroid_x"] == ""
    assert (float(rows[150]["centroid_x"]), float(rows[150]["centroid_y"])) == pytest.approx(
        (160, 90), abs=6
    )
    scores = np.array([float(row["score"]) for row in rows]).reshape(4, 60)
    assert scores[0].mean() < 0.05
    assert scores[2].max() <= 0.1 < 0.5 < np.median(scores[[1, 3]], axis=1).min()


def test_keyframes_show_each_subject_at_full_size(output_directory, edited_video):
    summary, (frames, _) = read_summary_json(output_directory), read_video(edited_video)
    assert summary["format_version"] == 1
    assert [
        (shot["start_frame"], shot["end_frame"], shot["start"], shot["end"])
        for shot in summary["shots"]
    ] == [(60 * index, 60 * index + 60, 2 * index, 2 * index + 2) for index in range(4)]
    assert [keyframe["frame"] // 60 for keyframe in summary["keyframes"]] == [1, 3]
    assert len(list((output_directory / "keyframes").iterdir())) == 2
    for keyframe in summary["keyframes"]:
        assert keyframe["time"] == pytest.approx(keyframe["frame"] / 30, abs=1e-5)
        assert (
            compute_mean_difference(
                cv2.imread(output_directory / keyframe["file"]), frames[keyframe["frame"]]
            )
            < 3
        )


def test_highlight_video_and_timeline_contain_the_moving_subjects(output_directory, edited_video):
    segments = [
        (round(30 * segment["start"]), round(30 * segment["end"]))
        for segment in read_summary_json(output_directory)["highlights"]
    ]
    assert all(
        any(first <= start < end <= stop for first, stop in MOTION_FRAME_RANGES)
        for start, end in segments
    )
    assert probe_media(output_directory / "highlights.mp4")["seconds"] == pytest.approx(
        3.2, abs=0.5
    )
    assert probe_media(output_directory / "highlights.mp4")["codecs"] == ["h264", "aac"]
    frames, _ = read_video(edited_video)
    assert (
        compute_mean_difference(
            read_video(output_directory / "highlights.mp4")[0],
            [image for first, stop in segments for image in frames[first:stop]],
        )
        < 4
    )
    clips = otio.adapters.read_from_file(str(output_directory / "highlights.otio")).tracks[0]
    assert [
        (clip.source_range.start_time.value, clip.source_range.end_time_exclusive().value)
        for clip in clips
    ] == segments
    assert clips[0].media_reference.target_url == edited_video.as_uri()


def test_features_have_a_row_for_each_frame(output_directory):
    features = np.load(output_directory / "features.npz")
    assert features["maps"].shape == (240, 18, 32)
    assert features["descriptors"].sum(axis=1) == pytest.approx(np.ones(240))
    # Saliency weighting makes the red cup dominate the histogram, instead of the grass.
    assert features["descriptors"][90].reshape(4, 4, 4)[:, :, 2:].sum() > 0.4


def test_each_shot_with_a_moving_subject_is_an_event_in_edited_video(output_directory):
    assert [
        (event["start_frame"], event["end_frame"])
        for event in read_summary_json(output_directory)["events"]
    ] == MOTION_FRAME_RANGES


def test_no_keyframe_is_black_mid_fade_blurred_or_a_duplicate(tmp_path):
    image, _ = next(scenes.generate_crossing_frames(1))
    gains = [0] * 15 + [*np.linspace(0, 1, 45)] + [1] * 60 + [*np.linspace(1, 0, 45)]
    frames = [cv2.convertScaleAbs(image, alpha=gain) for gain in gains]
    frames[60:100] = [cv2.blur(image, (3, 1))] * 40
    output_directory = salstream.summarize(
        write_video(tmp_path / "in.mp4", frames), tmp_path / "out", keyframes=8
    )
    [keyframe] = read_summary_json(output_directory)["keyframes"]
    assert gains[keyframe["frame"]] > 0.9
    assert keyframe["frame"] not in range(60, 100)


def test_black_video_has_no_keyframes(tmp_path):
    source = write_video(tmp_path / "in.mp4", [np.zeros((48, 64, 3), np.uint8)] * 5)
    assert read_summary_json(salstream.summarize(source, tmp_path / "out", length=9)) | {
        "shots": 0
    } == {
        "format_version": 1,
        "source": "in.mp4",
        "width": 64,
        "height": 48,
        "frames": 5,
        "start": 0,
        "end": 0.166667,
        "shots": 0,
        "subject_rows": 0,
        "keyframes": [],
        "events": [],
        "highlights": [{"start": 0, "end": 0.166667}],
    }


def test_highlight_audio_is_synchronized_with_the_video(tmp_path):
    run_ffmpeg(
        *build_flash_and_beep_inputs(24, 1), "-c:v libx264 -g 20", source := tmp_path / "in.mp4"
    )
    highlight_path = (
        salstream.summarize(source, tmp_path / "out", length=7, start=3.2) / "highlights.mp4"
    )
    assert len(find_flash_times(highlight_path)) >= 6
    assert find_beep_times(highlight_path) == pytest.approx(
        find_flash_times(highlight_path), abs=0.04
    )


def test_overwrite_deletes_all_files_of_the_previous_summary(tmp_path):
    first = write_fixed_camera_video(tmp_path / "a.mp4", 3, create_walker(0, 3))
    salstream.summarize(first, tmp_path / "out", length=1, clips=True, method=RednessMethod)
    assert list(tmp_path.glob("out/events/*"))
    second = write_fixed_camera_video(tmp_path / "b.mp4", 0.4)
    output_directory = salstream.summarize(
        second, tmp_path / "out", overwrite=True, method=RednessMethod
    )
    assert not [*output_directory.glob("highlights.*"), *output_directory.glob("events")]
    assert [f"keyframes/{path.name}" for path in sorted(output_directory.glob("keyframes/*"))] == [
        keyframe["file"] for keyframe in read_summary_json(output_directory)["keyframes"]
    ]


def test_vertical_highlight_video_contains_the_subject(tmp_path):
    source = write_fixed_camera_video(tmp_path / "in.mp4", 7, create_walker(1, 7, stop_x=280))
    options = {"length": "100%", "start": 3, "end": 5, "aspect": "9:16", "method": RednessMethod}
    frames, _ = read_video(
        salstream.summarize(source, tmp_path / "out", **options) / "highlights.mp4"
    )
    assert np.shape(frames) == (10, 180, 102, 3)
    assert min((image[..., 2] > image[..., 1] + 100.0).sum() for image in frames) > 2000
    with pytest.raises(salstream.OptionError, match="requires length"):
        salstream.summarize(source, tmp_path / "other", aspect="9:16")
