"""Chunked analysis of a long video gives the same shots and events as sequential analysis."""

import json
from functools import partial

import av
import cv2
import numpy as np
import pytest

import salstream
from salstream import cpu_quota
from salstream.commands.analyse import SummaryOptions
from salstream.jobs import chunks
from salstream.summarization.builder import SummaryBuilder
from tests.support import scenes
from tests.support.fixed_camera import (
    RED,
    RednessMethod,
    create_walker,
    draw_chair,
    write_fixed_camera_video,
)
from tests.support.media import run_ffmpeg


@pytest.fixture
def chunk_first_frames(monkeypatch):
    """Use short chunks and `RednessMethod`. Return the first frame index of each merged chunk."""
    first_frames, merge_chunk = [], SummaryBuilder.merge_chunk

    def record_and_merge(builder, chunk_result, subject_id_map):
        first_frames.append(int(chunk_result.metric_rows["frame"][0]))
        merge_chunk(builder, chunk_result, subject_id_map)

    monkeypatch.setattr(chunks, "_MIN_CHUNK_SECONDS", 31)
    monkeypatch.setattr(SummaryBuilder, "merge_chunk", record_and_merge)
    monkeypatch.setattr(
        SummaryOptions,
        "_create_estimator_factory",
        lambda *_: partial(salstream.Estimator, RednessMethod),
    )
    return first_frames


def draw_oscillating_subject(frame, time):
    if 90 <= time < 110:
        x = round(160 + 100 * np.sin(time))
        cv2.ellipse(frame, (x, 110), (18, 40), 0, 0, 360, RED, -1)


def draw_transient_object(frame, time):
    if 12 <= time < 14:
        draw_chair(frame, time)


def draw_second_shot(frame, time):
    if time >= 112:
        frame[:] = scenes.create_background("brick")[:180, :320]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A 128 s video whose candidate chunk starts are at 32, 64 and 96 s.

    There it shows no subject, a subject that entered and stopped, and a moving subject.
    """
    directory = tmp_path_factory.mktemp("long")
    draw_functions = (
        draw_second_shot,
        draw_transient_object,
        create_walker(5, 9),
        create_walker(60, 80),
        draw_oscillating_subject,
    )
    write_fixed_camera_video(directory / "generated.mp4", 128, *draw_functions, fps=4)
    run_ffmpeg("-i", directory / "generated.mp4", "-g 16 -preset ultrafast", directory / "in.mp4")
    return directory / "in.mp4"


def read_output_files(directory):
    paths = (path for path in directory.rglob("*.*") if path.parent.name != ".salstream")
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def test_chunked_summary_matches_sequential_analysis_for_any_core_count(
    source, chunk_first_frames, tmp_path, monkeypatch
):
    updates = []
    single_core_output = salstream.summarize(
        source, tmp_path / "one", jobs=1, progress=updates.append
    )
    assert [frame // 128 for frame in chunk_first_frames] == [0, 1, 3]
    assert [progress.done for progress in updates] == sorted(progress.done for progress in updates)
    assert updates[-1][1:4] == (128, 128, 512)

    summary, sequential = (
        salstream.load_summary(single_core_output),
        salstream.analyse(source, method=RednessMethod),
    )
    assert summary.frames["frame"].tolist() == list(range(512))
    assert [shot[:4] for shot in summary.shots] == [shot[:4] for shot in sequential.shots]
    event_lists = [
        [(event.start_frame, event.end_frame, event.subjects) for event in analysis.events]
        for analysis in (summary, sequential)
    ]
    assert event_lists[0] == event_lists[1]
    assert [len(subjects) for *_, subjects in event_lists[0]] == [1, 1, 1]
    assert len(set(summary.subjects["id"])) == 3
    assert len(list((single_core_output / "keyframes").iterdir())) == len(summary.keyframes) >= 3

    monkeypatch.setattr(cpu_quota, "_core_limit", 2)
    assert read_output_files(salstream.summarize(source, tmp_path / "two")) == read_output_files(
        single_core_output
    )


def test_corruption_in_chunk_is_reported_and_summary_is_written(
    source, chunk_first_frames, tmp_path
):
    with av.open(source) as container:
        packet_offset = [packet.pos for packet in container.demux() if packet.size][230]
    data = bytearray(source.read_bytes())
    data[packet_offset : packet_offset + 8] = b"\xff" * 8
    (path := tmp_path / "in.mp4").write_bytes(data)
    with pytest.raises(salstream.DamagedInputError, match="could not be decoded"):
        salstream.summarize(path, tmp_path / "out", jobs=1)
    assert len(chunk_first_frames) == 2
    assert json.loads((tmp_path / "out/summary.json").read_text())["end"] == 128


def test_callback_error_cancels_chunks_and_leaves_no_files(source, chunk_first_frames, tmp_path):
    def raise_error(progress):
        if progress.items:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        salstream.summarize(source, tmp_path / "out", jobs=1, progress=raise_error)
    assert not read_output_files(tmp_path)
