"""Selection of highlight segments, and encoding of the highlight video."""

import wave

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salstream
from salstream.media.decoding.loudness import Loudness
from salstream.summarization.highlights import select_highlights
from salstream.summarization.voice_activity import VoiceActivity
from tests.support import scenes
from tests.support.fixed_camera import RednessMethod, create_walker, write_fixed_camera_video
from tests.support.frame_tables import create_frame_table
from tests.support.media import probe_media, read_video, run_ffmpeg, write_video


@given(st.lists(st.integers(1, 200), min_size=1, max_size=12), st.floats(1, 40), st.integers(0, 99))
def test_segments_are_sorted_have_the_minimum_duration_and_sum_to_the_target(
    shot_lengths, length, seed
):
    frame_count, total_seconds = sum(shot_lengths), sum(shot_lengths) / 25
    area, motion = np.random.default_rng(seed).random((2, frame_count)) / 30
    table = create_frame_table(
        frame_count, 25, np.cumsum(shot_lengths)[:-1], area=area, motion=motion
    )
    segments = np.array(select_highlights(table, [], VoiceActivity(None, 0, total_seconds), length))
    assert (np.diff(segments.ravel()) > 0).all()
    assert np.diff(segments).min() >= min(0.9, total_seconds - 1e-6)
    assert np.diff(segments).sum() == pytest.approx(min(length, total_seconds), abs=0.6)


def generate_phrases(end, rng, start=0.3):
    phrases = []
    while (stop := start + rng.uniform(0.6, 3)) < end:
        phrases.append((start, stop))
        start = stop + rng.uniform(0.25, 0.7)
    return phrases


def compute_speech_envelope(times, phrases):
    """Return an amplitude in [0, 1] with four syllables per second, separated by short stops."""
    is_speech = np.searchsorted(np.ravel(phrases), times) % 2
    return is_speech * np.maximum(np.abs(np.sin(4 * np.pi * times)) - 0.3, 0.01)


def find_cuts_within_phrases(segments, phrases):
    return [
        time
        for time in np.ravel(segments)
        if any(start + 0.03 < time < end - 0.03 for start, end in phrases)
    ]


@given(st.integers(0, 999), st.floats(4, 60), st.sampled_from([-100, -50]))
def test_speech_video_is_cut_in_pauses_and_silence_is_excluded(seed, length, noise_db):
    rng, times = np.random.default_rng(seed), np.arange(8000) / 100
    phrases = generate_phrases(15, rng) + generate_phrases(80, rng, 65)
    level_db = 20 * np.log10(0.2 * compute_speech_envelope(times, phrases) + 10 ** (noise_db / 20))
    table = create_frame_table(2000, shot_starts=rng.integers(2000, size=5), area=0.2)
    segments = select_highlights(
        table, [], VoiceActivity(Loudness(0, level_db, level_db), 0, 80), length
    )
    assert find_cuts_within_phrases(segments, phrases) == []
    assert sum(max(min(end, 65) - max(start, 15), 0) for start, end in segments) < 2
    assert min(length, 24) - 3 < np.diff(segments).sum() < length + 0.55


def test_loud_interval_is_selected_and_audio_without_pauses_can_be_cut():
    level_db = np.full(6000, -35.0)
    level_db[4000:4400] = -12
    table, voice_activity = (
        create_frame_table(1500, area=0.2),
        VoiceActivity(Loudness(0, level_db, level_db), 0, 60),
    )
    [(start, end)] = select_highlights(table, [], voice_activity, 4.5)
    assert start < 40.5 < 43.5 < end
    level_db = -20 + 9 * np.sin(np.arange(6000) * 0.5) + np.arange(6000) / 1000
    segments = select_highlights(
        table, [], VoiceActivity(Loudness(0, level_db, level_db), 0, 60), 20
    )
    assert np.diff(segments).sum() == pytest.approx(20, abs=1)


def write_speech_video(output_directory, phrases, frame_count):
    """Write a 24-second video of `frame_count` frames, with synthetic speech during `phrases`."""
    times = np.arange(24 * 8000) / 8000
    with wave.open(str(audio_path := output_directory / "speech.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(
            (9000 * compute_speech_envelope(times, phrases) * np.sin(4000 * times)).astype("<i2")
        )
    frame_boundaries = list(range(0, 25, 24 // frame_count))
    video_path = write_video(
        output_directory / "room.mp4",
        scenes.generate_empty_frames(frame_count / 30),
        times=frame_boundaries,
    )
    run_ffmpeg("-i", video_path, "-i", audio_path, "-c:v copy", output_directory / "speech.mp4")
    return output_directory / "speech.mp4"


def test_highlights_with_a_start_time_use_the_audio_at_source_times(tmp_path):
    source = write_speech_video(tmp_path, [(1, 3), (17.2, 19.6), (20.1, 22.7)], frame_count=24)
    output_directory = salstream.summarize(
        source, tmp_path / "out", length=10, start=6, method=RednessMethod
    )
    [segment] = salstream.load_summary(output_directory).highlights
    assert segment == pytest.approx((17.05, 22.85), abs=0.15)
    assert probe_media(output_directory / "highlights.mp4")["seconds"] == pytest.approx(
        5.8, abs=0.3
    )


def test_highlight_video_omits_empty_scenes_and_warns_of_the_shorter_duration(tmp_path, caplog):
    source = write_fixed_camera_video(tmp_path / "in.mp4", 9, create_walker(3, 6))
    output_directory = salstream.summarize(source, tmp_path / "out", length=8, method=RednessMethod)
    [segment] = salstream.load_summary(output_directory).highlights
    assert segment == pytest.approx((3, 6), abs=0.45)
    assert "not 8.0 s" in caplog.text
    assert "not 8.0 s" in (output_directory / "report.html").read_text("utf-8")


@pytest.mark.parametrize("frame_count", [2, 8])
def test_timelapse_gives_a_highlight_video_of_the_target_duration(tmp_path, frame_count):
    frames = [image for image, _ in scenes.generate_crossing_frames(2, fps=4, pan_speed=0)][
        :frame_count
    ]
    source = write_video(
        tmp_path / "in.mp4", frames, times=list(range(0, 60 * frame_count + 1, 60))
    )
    output_directory = salstream.summarize(
        source, tmp_path / "out", length=10, method=RednessMethod
    )
    assert probe_media(output_directory / "highlights.mp4")["seconds"] == pytest.approx(10, abs=0.5)
    assert len(read_video(output_directory / "highlights.mp4")[0]) >= min(frame_count, 6)


def test_frame_that_spans_several_segments_is_written_in_each(tmp_path):
    source = write_speech_video(tmp_path, [(1, 3), (20, 23)], frame_count=1)
    output_directory = salstream.summarize(source, tmp_path / "out", length=6, method=RednessMethod)
    first, second = np.diff(salstream.load_summary(output_directory).highlights).ravel()
    assert read_video(output_directory / "highlights.mp4")[1] == pytest.approx([0, first], abs=0.01)
    assert probe_media(output_directory / "highlights.mp4")["seconds"] == pytest.approx(
        first + second, abs=0.05
    )
