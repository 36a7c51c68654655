"""Corrupt input: decodable frames are written, and the corruption is reported."""

import os

import av
import numpy as np
import pytest

import salstream
from salstream.media.decoding.reader import VideoReader
from tests.support import scenes
from tests.support.media import find_beep_times, read_video, run_ffmpeg, write_video
from tests.support.processes import assert_one_line_error, run_cli

CORRUPTION_CASE_COUNT = int(os.environ.get("SALSTREAM_CORRUPTION_CASES", "60"))


@pytest.fixture(scope="module")
def valid_videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("originals")
    images = [image for image, _ in scenes.generate_crossing_frames(1.5, size=(128, 72))]
    codecs_by_name = {
        "a.mp4": "libx264",
        "b.mkv": "libx264",
        "c.ts": "libx264",
        "d.avi": "mpeg4",
        "e.webm": "libvpx",
    }

    def configure_short_gop(video):
        video.codec_context.gop_size = 6
        if video.name == "mpeg4":
            video.codec_context.time_base = video.time_base = video.time_base * 3000

    short_clusters = {"cluster_time_limit": "150"}
    options = {
        "a.mp4": {"movflags": "+faststart"},
        "b.mkv": short_clusters,
        "e.webm": short_clusters,
    }
    return [
        write_video(
            directory / name,
            images,
            codec=codec,
            with_audio=codec == "libx264",
            configure_stream=configure_short_gop,
            options=options.get(name),
        )
        for name, codec in codecs_by_name.items()
    ]


@pytest.mark.parametrize("index", [0, 1, 3, 4])
def test_truncated_file_keeps_decoded_frames_and_reports_missing_data(
    valid_videos, tmp_path, index
):
    data = valid_videos[index].read_bytes()
    (source := tmp_path / valid_videos[index].name).write_bytes(data[: len(data) * 6 // 10])
    assert_one_line_error(
        run_cli("annotate", source, "-o", tmp_path / "out.mp4", "--quiet"),
        1,
        source.name,
        "truncated",
        "missing",
    )
    assert 3 < len(read_video(tmp_path / "out.mp4")[0]) < 40


@pytest.mark.parametrize("index", range(4))
def test_mid_file_corruption_raises_and_keeps_output(valid_videos, tmp_path, index):
    data = bytearray(valid_videos[index].read_bytes())
    data[len(data) * 5 // 8 : len(data) * 6 // 8] = bytes(len(data) * 6 // 8 - len(data) * 5 // 8)
    (source := tmp_path / valid_videos[index].name).write_bytes(data)
    with pytest.raises(salstream.DamagedInputError):
        salstream.annotate(source, tmp_path / "out.mp4")
    assert len(read_video(tmp_path / "out.mp4")[0]) > 20


@pytest.mark.parametrize(
    "generate_bytes",
    [bytes, lambda size: np.random.default_rng(0).bytes(size)],
    ids=["zeros", "noise"],
)
@pytest.mark.parametrize(
    ("lost_seconds", "expected"),
    [(1, r"1\.\d s in the middle"), (3, r"3\.\d s in the middle"), (30, "data in the middle")],
)
def test_overwritten_keyframe_groups_in_mpegts_are_reported(
    tmp_path, generate_bytes, lost_seconds, expected
):
    """No decoder error occurs, because the overwritten range starts and ends at a keyframe."""
    run_ffmpeg(
        "-f lavfi -i testsrc=s=64x48:r=5:d=40 -c:v libx264 -g 5", source := tmp_path / "in.ts"
    )
    with av.open(source) as container:
        keyframe_offsets = [packet.pos for packet in container.demux() if packet.is_keyframe]
    start, end = keyframe_offsets[5], keyframe_offsets[5 + lost_seconds]
    data = bytearray(source.read_bytes())
    data[start:end] = generate_bytes(end - start)
    source.write_bytes(data)
    with pytest.raises(salstream.DamagedInputError, match=expected), VideoReader(source) as reader:
        list(reader.read_frames())


def test_audio_only_corruption_is_reported(clip, tmp_path):
    with av.open(clip) as container:
        packet = list(container.demux(audio=0))[20]
    data = bytearray(clip.read_bytes())
    data[packet.pos : packet.pos + packet.size] = b"\x21" * packet.size
    (source := tmp_path / "in.mp4").write_bytes(data)
    with pytest.raises(salstream.DamagedInputError, match="1 of its audio packets"):
        salstream.annotate(source, tmp_path / "out.mp4")
    assert find_beep_times(tmp_path / "out.mp4") == [pytest.approx(0, abs=0.03)]
    with pytest.raises(salstream.DamagedInputError, match="1 of its audio packets"):
        salstream.maps(source, tmp_path / "maps")
    assert len(list((tmp_path / "maps").glob("*.png"))) == 30


def test_reader_raises_corruption_error_on_context_exit(valid_videos, tmp_path):
    data = valid_videos[0].read_bytes()
    (source := tmp_path / "in.mp4").write_bytes(data[: len(data) * 6 // 10])
    with pytest.raises(salstream.DamagedInputError), VideoReader(source) as reader:
        frames = list(reader.read_frames())
    assert frames


@pytest.mark.parametrize(
    ("command", "options", "expected_files"),
    [
        ("maps", {}, ["out/00000.png"]),
        ("summarize", {"length": 1, "features": "f.npz"}, ["out/highlights.mp4", "f.npz"]),
        ("reframe", {"track": "track.csv"}, ["out/in.reframed.mp4", "track.csv"]),
    ],
)
def test_all_outputs_of_truncated_file_are_kept(
    valid_videos, tmp_path, monkeypatch, command, options, expected_files
):
    monkeypatch.chdir(tmp_path)
    data = valid_videos[0].read_bytes()
    (tmp_path / "in.mp4").write_bytes(data[: len(data) * 6 // 10])
    with pytest.raises(salstream.DamagedInputError):
        getattr(salstream, command)("in.mp4", "out", **options)
    assert all((tmp_path / name).stat().st_size for name in expected_files)


# Seed 197 creates a stream that first appears mid-file, and seed 668 a timestamp jump of days.
@pytest.mark.timeout(30)
@pytest.mark.parametrize("seed", sorted({*range(CORRUPTION_CASE_COUNT), 197, 668}))
def test_random_corruption_produces_output_or_one_line_error(valid_videos, tmp_path, seed):
    rng = np.random.default_rng(seed)
    valid_video = valid_videos[seed % len(valid_videos)]
    data = bytearray(valid_video.read_bytes())
    # Biased toward the start, because headers are small and affect the entire file.
    offset = int(len(data) * rng.random() ** 2)
    match rng.integers(3):
        case 0:
            del data[offset:]
        case 1:
            del data[offset : offset + rng.integers(1, 3000)]
        case _:
            for byte_index in rng.integers(0, offset + 1, rng.integers(1, 30)):
                data[byte_index] = rng.integers(256)
    (source := tmp_path / valid_video.name).write_bytes(data)
    command = rng.choice(["annotate", "annotate", "summarize", "reframe"])
    output = tmp_path / ("out" if command == "summarize" else "out.mp4")
    try:
        getattr(salstream, command)(
            source, output, **{"length": 1} if command == "summarize" else {}
        )
        input_error = None
    except salstream.InputError as error:
        input_error = error
    assert input_error is None or (str(source) in str(input_error) and "\n" not in str(input_error))
    assert output.exists() == (
        input_error is None or isinstance(input_error, salstream.DamagedInputError)
    )
    assert not list(tmp_path.rglob("*.partial"))
    assert not output.is_file() or read_video(output)[0]
