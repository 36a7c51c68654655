"""Seeking to a time range returns the same frames as sequential decoding."""

import zlib
from contextlib import suppress

import av
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import salstream
from salstream.media.decoding import discontinuities
from salstream.media.decoding.reader import VideoReader
from salstream.media.time_ranges import TimeRanges
from tests.support.media import (
    build_flash_and_beep_inputs,
    find_beep_times,
    find_flash_times,
    probe_media,
    run_ffmpeg,
    transcode_video,
)

H264_OPTIONS = (
    "-c:v libx264 -preset veryfast -x264-params keyint=12:scenecut=0:b-adapt=0:open-gop=1"
)
OPTIONS_BY_FILE_NAME = {
    "plain.mp4": "-c copy",
    "fragments.mp4": "-c copy -movflags frag_keyframe",
    "dash.mp4": "-c copy -movflags frag_keyframe+dash+global_sidx",
    "edited.mp4": "-c copy",
    "plain.mkv": "-c copy",
    "no_index.mkv": "-c copy -live 1",
    "plain.ts": "-c copy",
    "plain.flv": "-c copy",
    "plain.avi": "-c:v mpeg4",
}


def read_frame_checksums(path, time_ranges=None, **options):
    with VideoReader(path, time_ranges and TimeRanges(time_ranges), **options) as reader:
        frames = [
            (frame.index, frame.time, zlib.crc32(frame.image.to_bgr()))
            for frame in reader.read_frames()
        ]
    return frames, reader.seek_points


@pytest.fixture(scope="module")
def variable_rate_video(tmp_path_factory):
    """Return a 120 s video with dropped frames, so that indices cannot be derived from times."""
    path = tmp_path_factory.mktemp("variable_rate") / "source.mp4"
    run_ffmpeg(
        "-f lavfi -i testsrc2=s=32x32:r=4:d=120,select=mod(n\\,7) -vsync passthrough",
        H264_OPTIONS,
        path,
    )
    return path


@pytest.fixture(scope="module", params=OPTIONS_BY_FILE_NAME)
def long_video(request, variable_rate_video):
    path = variable_rate_video.with_name(request.param)
    run_ffmpeg(
        "-ss 4.3" * ("edited" in path.name),
        "-i",
        variable_rate_video,
        OPTIONS_BY_FILE_NAME[path.name],
        path,
    )
    return path, read_frame_checksums(path)[0]


# All frames of a time range follow the next keyframe in decode order.
@example(9, 1, 330, 1)
@settings(max_examples=6)
@given(st.integers(0, 200), st.integers(1, 9), st.integers(330, 385), st.integers(1, 9))
def test_seek_preserves_frame_indices_times_and_pixels(
    long_video, first_index, first_count, second_index, second_count
):
    path, all_frames = long_video
    time_ranges = [
        (all_frames[first_index][1], all_frames[first_index + first_count][1]),
        (all_frames[second_index][1], all_frames[second_index + second_count][1]),
    ]
    frames, seek_points = read_frame_checksums(path, time_ranges)
    assert (
        frames
        == all_frames[first_index : first_index + first_count]
        + all_frames[second_index : second_index + second_count]
    )
    assert seek_points
    inexact_frames, _ = read_frame_checksums(path, time_ranges, exact_indices=False)
    assert [frame[1:] for frame in inexact_frames] == [frame[1:] for frame in frames]


def test_matroska_is_not_scanned_unless_exact_indices_are_needed(
    variable_rate_video, tmp_path, monkeypatch
):
    run_ffmpeg("-i", variable_rate_video, "-c copy", path := tmp_path / "in.mkv")
    monkeypatch.delattr("salstream.media.decoding.seeking._scan_frame_entries")
    monkeypatch.delattr("salstream.media.decoding.seeking._assign_exact_indices")
    output = salstream.annotate(path, start=110, end=111, method="octonion")
    assert probe_media(output)["seconds"] == pytest.approx(1, abs=0.3)


def test_start_past_end_error_reports_actual_duration(variable_rate_video):
    with pytest.raises(salstream.InputError, match=r"past its end, 1(19|20)\."):
        read_frame_checksums(variable_rate_video, [(500, 501)])


def test_seek_does_not_skip_frames_60_seconds_apart(tmp_path):
    run_ffmpeg(
        "-f lavfi -i testsrc2=s=32x32:r=1/60:d=4000", H264_OPTIONS, path := tmp_path / "in.mp4"
    )
    all_frames = read_frame_checksums(path)[0]
    for index in range(34, 50):
        assert read_frame_checksums(path, [(60 * index, 60 * index + 30)])[0] == [all_frames[index]]


def test_seek_does_not_cross_timestamp_discontinuity(variable_rate_video, tmp_path):
    run_ffmpeg("-i", variable_rate_video, "-c copy -t 50", segment_path := tmp_path / "part.ts")
    (path := tmp_path / "in.ts").write_bytes(segment_path.read_bytes() * 3)
    all_frames = read_frame_checksums(path)[0]
    assert read_frame_checksums(path, [(all_frames[-9][1], 999)])[0] == all_frames[-9:]


def test_invalid_matroska_cues_are_ignored(variable_rate_video, tmp_path):
    run_ffmpeg("-i", variable_rate_video, "-c copy", path := tmp_path / "in.mkv")
    data = path.read_bytes()
    cluster_offsets = [
        offset for offset in range(len(data)) if data.startswith(b"\x1f\x43\xb6\x75", offset)
    ]
    removed_clusters = data[cluster_offsets[1] : cluster_offsets[6]]
    void_element = (
        b"\xec\x01" + (len(removed_clusters) - 9).to_bytes(7) + bytes(len(removed_clusters) - 9)
    )
    cues_offset = data.rindex(b"\x1c\x53\xbb\x6b")
    path.write_bytes(
        data[: cluster_offsets[1]]
        + data[cluster_offsets[6] : cues_offset]
        + void_element
        + data[cues_offset:]
    )

    def read_indices_and_times(time_ranges, **options):
        frame_times = []
        with (
            suppress(salstream.DamagedInputError),
            VideoReader(path, time_ranges, **options) as reader,
        ):
            frame_times = [(frame.index, frame.time) for frame in reader.read_frames()]
        return frame_times

    expected = [frame for frame in read_indices_and_times(TimeRanges()) if 70 <= frame[1] < 72]
    assert expected
    assert read_indices_and_times(TimeRanges([(70, 72)])) == expected
    inexact_frames = read_indices_and_times(TimeRanges([(70, 72)]), exact_indices=False)
    assert [time for _, time in inexact_frames] == [time for _, time in expected]


@pytest.fixture(scope="module")
def flash_and_beep_video(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flash_and_beep")
    (directory / "in.srt").write_text("1\n00:01:50,000 --> 00:03:50,000\nA long title\n")
    video, audio = build_flash_and_beep_inputs(240, 20, "10")
    run_ffmpeg(
        video,
        audio.replace("44100", "8000"),
        "-i",
        directory / "in.srt",
        H264_OPTIONS,
        "-c:a aac -aac_coder fast -c:s mov_text",
        directory / "source.mp4",
    )
    return directory / "source.mp4"


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "copy"), (".mkv", "srt"), (".ts", None)])
def test_audio_and_subtitles_use_video_seek_points(
    flash_and_beep_video, monkeypatch, suffix, codec
):
    source = flash_and_beep_video.with_name(f"in{suffix}")
    run_ffmpeg("-i", flash_and_beep_video, "-c copy", f"-c:s {codec}" if codec else "-sn", source)
    demuxed, demux_packets = [], discontinuities.demux_packets
    monkeypatch.setattr(
        discontinuities,
        "demux_packets",
        lambda container: (demuxed.append(0) or packet for packet in demux_packets(container)),
    )
    output = transcode_video(source, time_ranges=[(49, 51), (209, 211)])
    assert find_flash_times(output) == pytest.approx([1, 3], abs=0.01)
    assert find_beep_times(output) == pytest.approx([1, 3], abs=0.02)
    assert probe_media(output)["seconds"] == pytest.approx(4, abs=0.05)
    if codec:
        assert "A long title" in run_ffmpeg("-i", output, "-f srt -").decode()
    # Matroska must be demuxed from the start of the subtitle.
    if suffix != ".mkv":
        with av.open(source) as container:
            assert len(demuxed) < sum(1 for _ in container.demux()) / 2
