"""Event detection on a fixed camera: clips, keyframes, scores and ignored regions."""

import tracemalloc

import cv2
import numpy as np
import pytest
from skimage import data

import salstream
from salstream.summarization.frame_metrics import FRAME_METRICS_DTYPE
from salstream.summarization.frame_table import FrameTable
from salstream.summarization.spool import BLOCK_ROWS, RowSpool
from salstream.summarization.subject_log import SubjectLog
from samples.nuisances import NUISANCES, add_cloud_shadow
from tests.support import scenes
from tests.support.fixed_camera import (
    RED,
    RednessMethod,
    create_walker,
    draw_chair,
    write_fixed_camera_video,
)
from tests.support.frame_tables import create_frame_table
from tests.support.media import compute_mean_difference, probe_media, read_video, write_video
from tests.support.processes import SHARED_DIRECTORY, needs_shared

EVENT_TIME_RANGES = [(0.6, 8), (11, 14), (17, 20)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A video with three events. The first has a long stationary period; the second, two people."""
    people = [create_walker(*time_range) for time_range in EVENT_TIME_RANGES] + [
        create_walker(11.6, 13.6, 90, 45)
    ]
    return write_fixed_camera_video(
        tmp_path_factory.mktemp("room") / "in.mp4", 22, draw_chair, *people, with_audio=True
    )


@pytest.fixture(scope="module")
def output_directory(source):
    options = {"keyframes": 4, "clips": True, "method": RednessMethod, "preset": "ultrafast"}
    return salstream.summarize(source, source.parent / "out", **options)


@pytest.fixture(scope="module")
def summary(output_directory):
    return salstream.load_summary(output_directory)


def test_event_continues_while_a_stationary_subject_is_present(summary):
    assert np.array([(event.start, event.end) for event in summary.events]) == pytest.approx(
        np.array(EVENT_TIME_RANGES), abs=0.5
    )
    assert [len(event.subjects) for event in summary.events] == [1, 2, 1]


def test_subject_has_rows_from_its_first_frame_and_static_objects_have_none(
    output_directory, summary
):
    rows = summary.subjects
    assert (output_directory / "subjects.csv").read_text().split()[0] == (
        "frame,time,id,x,y,width,height,score"
    )
    assert set(rows["id"]) == {subject for event in summary.events for subject in event.subjects}
    assert (rows["x"].max(), rows["frame"][0]) < (200, summary.events[0].start_frame + 1)
    [box] = np.column_stack([rows[key] for key in ("x", "y", "width", "height")])[rows["time"] == 5]
    assert box == pytest.approx([142, 70, 37, 81], abs=5)


def test_score_separates_frames_with_and_without_subjects(summary):
    frames = summary.frames
    has_subject = np.isin(frames["frame"], summary.subjects["frame"])
    assert frames["score"][~has_subject].max() <= 0.1 < 0.3 <= frames["score"][has_subject].min()
    assert frames["score"][frames["time"] == 5] < frames["score"][frames["time"] == 1.2]


def test_keyframes_cover_every_event_and_show_every_subject_untruncated(summary):
    keyframe_counts = [
        sum(event.start <= keyframe.time < event.end for keyframe in summary.keyframes)
        for event in summary.events
    ]
    assert (sorted(keyframe_counts), len(summary.keyframes)) == ([1, 1, 2], 4)
    is_keyframe_row = np.isin(
        summary.subjects["frame"], [keyframe.frame for keyframe in summary.keyframes]
    )
    assert len(set(summary.subjects["id"][is_keyframe_row & (summary.subjects["x"] > 5)])) == 4


def test_event_clips_have_audio_and_one_second_margins(source, output_directory, summary):
    clips, frames = sorted(output_directory.glob("events/*")), read_video(source)[0]
    for clip, event in zip(clips, summary.events, strict=True):
        expected = frames[max(event.start_frame - 5, 0) : event.end_frame + 5]
        assert compute_mean_difference(read_video(clip)[0], expected) < 5
        assert probe_media(clip)["codecs"] == ["h264", "aac"]


def draw_transient(image, time):
    if 1 <= time < 1.25:
        cv2.circle(image, (round(60 + 200 * (time - 1)), 60), 14, RED, -1)


def draw_swaying_tree(image, time):
    cv2.circle(image, (round(60 + 9 * np.sin(5 * time + 1.6)), 130), 16, RED, -1)


def draw_clock(image, time):
    cv2.putText(image, str(17 ** round(time) % 9973), (200, 30), 0, 0.8, RED, 5)


def dim_image(image, time):
    cv2.convertScaleAbs(image, image, np.interp(time, [2, 3], [1, 0.6]))


def test_static_object_transient_tree_clock_and_dimming_trigger_no_event(tmp_path):
    source = write_fixed_camera_video(
        tmp_path / "in.mp4",
        4,
        draw_chair,
        draw_transient,
        draw_swaying_tree,
        draw_clock,
        dim_image,
        fps=12,
    )
    summary = salstream.analyse(source, method=RednessMethod)
    assert (summary.events, len(summary.subjects["id"])) == ([], 0)
    assert summary.frames["score"].max() <= 0.1
    assert summary.keyframes


@pytest.mark.parametrize("name", NUISANCES)
def test_nuisance_in_a_static_scene_triggers_no_event(name, tmp_path):
    background = cv2.resize(data.coffee()[..., ::-1], (240, 160), interpolation=cv2.INTER_AREA)
    frames = [NUISANCES[name](background, index / 5) for index in range(22)]
    assert salstream.analyse(write_video(tmp_path / "in.mp4", frames, 5)).events == []


def test_salient_moving_shadow_triggers_no_event(tmp_path):
    background = cv2.GaussianBlur(scenes.generate_empty_frames(0.1)[0], (0, 0), 2)

    class DarknessMethod:
        def update(self, view):
            return 0.8 * np.median(view.lab[..., 0]) - cv2.blur(view.lab[..., 0], (31, 31)).astype(
                "f4"
            )

    source = write_video(
        tmp_path / "in.mp4", [add_cloud_shadow(background, index / 5) for index in range(25)], 5
    )
    summary = salstream.analyse(source, method=DarknessMethod)
    assert np.nanmax(summary.frames["centroid_x"]) - np.nanmin(summary.frames["centroid_x"]) > 100
    assert summary.events == []


def test_records_of_transient_detections_are_deleted(tmp_path):
    estimator, background = salstream.Estimator(RednessMethod), scenes.generate_empty_frames(0.1)[0]
    with (tmp_path / "rows").open("w+b") as file:
        subject_log = SubjectLog(file)
        for second in range(60):
            image = (
                cv2.circle(background.copy(), (0, 90), 20, RED, -1) if second % 2 else background
            )
            result = estimator.update(image, second)
            subject_log.add_result(result, result.subjects)
    assert len(subject_log.records_by_id) < 10 < max(subject_log.records_by_id)


def test_short_track_joins_the_event_of_another_subject(tmp_path):
    def draw_fast_object(image, time):
        if 1 <= time % 3 < 1.35:
            cv2.circle(image, (round(60 + 200 * (time % 3 - 1)), 50), 14, RED, -1)

    source = write_fixed_camera_video(
        tmp_path / "in.mp4", 4.5, draw_fast_object, create_walker(0, 2.5, 220, 130), fps=12
    )
    [event] = salstream.analyse(source, method=RednessMethod).events
    assert len(event.subjects) == 2


def test_subject_followed_by_a_panning_camera_triggers_an_event(tmp_path):
    frames = [
        cv2.circle(image, (160, 90), 30, RED, -1)
        for image in scenes.generate_empty_frames(1.5, pan_speed=60)[::3]
    ]
    summary = salstream.analyse(write_video(tmp_path / "in.mp4", frames, 10), method=RednessMethod)
    assert [(event.start, event.end) for event in summary.events] == [(0, 1.5)]


def test_ignored_region_contributes_no_subject_event_score_or_keyframe(tmp_path):
    ignored_walker, valid_walker = create_walker(0.4, 3, y=42), create_walker(5, 8, y=135)
    source = write_fixed_camera_video(
        tmp_path / "in.mp4", 9, ignored_walker, create_walker(5, 8, 250, 42), valid_walker
    )
    summary = salstream.analyse(
        source, method=RednessMethod, ignore=["0,0,99,88", (99, 0, 900, 88)]
    )
    [event] = summary.events
    assert (event.start, len(event.subjects)) == pytest.approx((5, 1), abs=0.5)
    assert min(summary.subjects["y"].min(), np.nanmin(summary.frames["y"])) >= 88
    assert summary.frames["score"][:24].max() == 0
    [keyframe, *_] = summary.keyframes
    assert compute_mean_difference(keyframe.image, read_video(source)[0][keyframe.frame]) < 4
    assert keyframe.time > 5


@pytest.mark.parametrize("region", ["1,2,3", "0,0,0,9", "-1,0,5,5", "a", (1, 2), 7, [None]])
def test_invalid_ignore_region_raises_option_error(region):
    with pytest.raises(salstream.OptionError, match="ignore must be"):
        salstream.analyse("clip.mp4", ignore=region)


def test_ignore_region_outside_the_frame_raises_input_error(clip):
    with pytest.raises(salstream.InputError, match=r"clip.mp4: .*400,0,9,9.* 320x180"):
        salstream.analyse(clip, ignore=(400, 0, 9, 9), method=RednessMethod)


def test_score_matches_its_formula_across_block_and_shot_boundaries():
    frame_count, cut_index = BLOCK_ROWS + 50, BLOCK_ROWS - 3
    motion = np.random.default_rng(0).random(frame_count) / 50
    table = create_frame_table(
        frame_count, 25, [cut_index], range(cut_index, frame_count), area=0.005, motion=motion
    )
    for row, window in [
        (cut_index - 1, motion[cut_index - 13 : cut_index]),
        (cut_index + 4, motion[cut_index : cut_index + 17]),
    ]:
        activity = 0.5 * (0.2 + 0.8 * window.mean() / (window.mean() + 0.01))
        assert table.scores[row] == pytest.approx(
            0.3 + 0.7 * activity if row > cut_index else 0.1 * activity
        )


def test_frame_table_does_not_load_all_metrics_into_memory(tmp_path):
    with (tmp_path / "rows").open("w+b") as file:
        spool, frame_count = RowSpool(file, FRAME_METRICS_DTYPE), 60_000
        for index in range(frame_count):
            spool.append_row((index, index / 30, *[1 / 30] * 12))
        tracemalloc.start()
        FrameTable(spool, []).compute_scores([])
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < 2e6 + 20 * frame_count < frame_count * FRAME_METRICS_DTYPE.itemsize


@needs_shared
def test_each_passing_car_has_an_event_and_a_keyframe():
    summary = salstream.analyse(SHARED_DIRECTORY / "data/everyday/cars.mp4", keyframes=6)
    assert np.array([(event.start, event.end) for event in summary.events]) == pytest.approx(
        np.array([(4.5, 8.5), (14.5, 19), (25.3, 27.8)]), abs=1
    )
    is_keyframe_row = np.isin(
        summary.subjects["frame"], [keyframe.frame for keyframe in summary.keyframes]
    )
    assert (len(summary.keyframes), len(set(summary.subjects["id"][is_keyframe_row]))) == (6, 4)
    assert len(set(summary.subjects["id"])) == 4
    assert summary.subjects["height"][is_keyframe_row].min() > 100
