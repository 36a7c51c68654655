"""Decoded frames, timestamps and audio match what a video player presents."""

import csv
import math
from fractions import Fraction
from itertools import accumulate

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salstream
from salstream.media.decoding.reader import VideoReader
from salstream.media.time_ranges import TimeRanges
from tests.support import scenes
from tests.support.media import (
    build_flash_and_beep_inputs,
    compute_mean_difference,
    decode_with_ffmpeg,
    find_beep_times,
    find_flash_times,
    probe_media,
    read_video,
    run_ffmpeg,
    write_video,
)
from tests.support.processes import SHARED_DIRECTORY, needs_shared

COLOR_BARS_BGR = np.array(
    [
        (191, 191, 191),
        (0, 191, 191),
        (191, 191, 0),
        (0, 191, 0),
        (191, 0, 191),
        (0, 0, 191),
        (191, 0, 0),
        (16, 16, 16),
    ],
    np.uint8,
)
REAL_FILE_TABLE_PATH = SHARED_DIRECTORY / "data/files/files.tsv"
REAL_FILES = (
    list(csv.DictReader(REAL_FILE_TABLE_PATH.read_text().splitlines(), delimiter="\t"))
    if REAL_FILE_TABLE_PATH.exists()
    else []
)


def annotate_without_overlay(source, suffix=".mp4", **options):
    return salstream.annotate(
        source,
        source.with_name(f"out{suffix}"),
        opacity=0,
        method="octonion",
        motion=False,
        temporal=False,
        overwrite=True,
        **options,
    )


def generate_indexed_images(frame_count):
    """Return `frame_count` uniform images whose gray level encodes their index."""
    return [np.full((32, 32, 3), 20 + 3 * index % 220, np.uint8) for index in range(frame_count)]


def rewrite_timestamps(source, target, get_pts):
    """Remux `source` to `target`, setting each packet's PTS to `get_pts(index)` milliseconds."""
    with av.open(source) as input_container, av.open(target, "w") as output_container:
        stream = output_container.add_stream_from_template(input_container.streams.video[0])
        for index, packet in enumerate(
            packet for packet in input_container.demux(video=0) if packet.size
        ):
            packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 1000), 40
            packet.pts, packet.dts = (
                get_pts(index),
                min(get_pts(i) for i in range(index, index + 99)),
            )
            output_container.mux(packet)
    return target


@needs_shared
@pytest.mark.parametrize("row", REAL_FILES, ids=lambda row: row["name"])
def test_real_file_output_matches_ffmpeg_decoding(row, tmp_path):
    source = REAL_FILE_TABLE_PATH.with_name(row["name"])
    output = salstream.annotate(source, tmp_path / "out.mp4", opacity=0)
    with av.open(output) as container:
        decoder = container.streams.video[0].codec_context
        size = decoder.width, decoder.height
        assert sum(1 for packet in container.demux(video=0) if packet.size) == int(row["frames"])
    display_size = int(row["width"]), int(row["height"])
    assert size == pytest.approx(display_size, abs=1)
    assert math.isnan(seconds := float(row["seconds"])) or probe_media(output)[
        "seconds"
    ] == pytest.approx(seconds, abs=0.1)
    assert bool(probe_media(output)["languages"]) == (row["audio"] == "yes")
    if "10-bit" not in row["quirk"]:
        # FFmpeg reinitializes its filters at a resolution change, which would drop a frame.
        sampling_filter = "null" if "size changes" in row["quirk"] else "select=not(mod(n\\,7))"
        input_filters = "bwdif=send_frame," * ("interlaced" in row["quirk"])
        with av.open(source) as container:
            source_decoder = container.streams.video[0].codec_context
            if source_decoder.colorspace == 2 and (
                source_decoder.width >= 1280 or source_decoder.height > 576
            ):
                # Players infer BT.709 from the size, but the ffmpeg command does not.
                input_filters += "setparams=colorspace=bt709,"
        expected = decode_with_ffmpeg(source, display_size, input_filters + sampling_filter)
        actual = decode_with_ffmpeg(
            output,
            display_size,
            f"crop={display_size[0]}:{display_size[1]}:0:0:exact=1,{sampling_filter}",
        )
        assert compute_mean_difference(actual, expected) < 4


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_rotation_and_mirroring_are_applied(tmp_path, degrees, mirrored):
    image = cv2.GaussianBlur(cv2.resize(scenes.load_person()[0], (96, 64)), (0, 0), 2)
    source = write_video(
        tmp_path / "in.mp4",
        [image] * 2,
        configure_stream=lambda video: video.set_display_rotation(degrees, hflip=mirrored),
    )
    upright_image = np.rot90(image, degrees // 90)[:, :: -1 if mirrored else 1]
    output = annotate_without_overlay(source)
    assert compute_mean_difference(read_video(output)[0][0], upright_image) < 10
    assert (
        compute_mean_difference(
            decode_with_ffmpeg(output, upright_image.shape[1::-1]),
            decode_with_ffmpeg(source, upright_image.shape[1::-1]),
        )
        < 7
    )


def test_first_video_stream_is_selected_after_data_stream(tmp_path):
    (tmp_path / "data").write_bytes(b"klv" * 99)
    run_ffmpeg(
        "-f data -i",
        tmp_path / "data",
        "-f lavfi -i color=red:64x48:d=1 -f lavfi -i color=blue:128x96:d=1 -map 0 -map 1 "
        "-map 2 -c:d copy -c:v libx264",
        tmp_path / "in.ts",
    )
    images, _ = read_video(annotate_without_overlay(tmp_path / "in.ts"))
    assert np.shape(images) == (25, 48, 64, 3)
    assert images[0][0, 0] == pytest.approx((0, 0, 255), abs=4)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_variable_frame_rate_timestamps_are_preserved(tmp_path, suffix):
    times = [0, *accumulate([0.005, 0.5, 0.016, 0.005, 1.2, 0.033, 0.005, 0.3, 0.04, 2])]
    source = write_video(tmp_path / "in.mp4", generate_indexed_images(10), times=times)
    output = annotate_without_overlay(source, suffix)
    assert read_video(output)[1] == pytest.approx(times[:-1], abs=0.001)
    assert probe_media(output)["seconds"] == pytest.approx(times[-1], abs=0.01)
    assert probe_media(annotate_without_overlay(source, suffix, start=1, end=1.5))[
        "seconds"
    ] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    "get_pts",
    [
        lambda i: 40 * i - 100 * (i == 12),
        lambda i: 40 * i - 900 * (i == 25),
        lambda i: 80 * (i // 2),
        lambda i: 0,
    ],
    ids=["small backward step", "large backward step", "repeated", "zero"],
)
def test_invalid_timestamps_preserve_frames_and_duration(tmp_path, get_pts):
    valid_video = write_video(
        tmp_path / "plain.mkv",
        generate_indexed_images(40),
        25,
        configure_stream=lambda video: video.codec_context.options.update(bf="0"),
    )
    images, times = read_video(
        annotate_without_overlay(rewrite_timestamps(valid_video, tmp_path / "in.mkv", get_pts))
    )
    assert compute_mean_difference(images, read_video(valid_video)[0]) < 1
    assert min(np.diff(times)) > 0
    assert times[-1] == pytest.approx(1.56, abs=0.1)


def test_concatenated_recordings_play_sequentially(tmp_path):
    run_ffmpeg(*build_flash_and_beep_inputs(2, 2), "-c:v libx264 -c:a aac", tmp_path / "part.ts")
    (source := tmp_path / "in.ts").write_bytes((tmp_path / "part.ts").read_bytes() * 2)
    output = annotate_without_overlay(source)
    assert find_flash_times(output) == pytest.approx([1, 3], abs=0.08)
    assert find_beep_times(output) == pytest.approx(find_flash_times(output), abs=1 / 30)


def test_audio_and_video_stay_synchronized_for_five_minutes(tmp_path):
    run_ffmpeg(
        *build_flash_and_beep_inputs(300, 60),
        "-c:v libx264 -c:a aac -aac_coder fast",
        source := tmp_path / "in.mp4",
    )
    for options, flash_count in (({}, 5), ({"start": 200.3}, 2)):
        output = salstream.annotate(
            source, tmp_path / "out.mp4", opacity=0, overwrite=True, **options
        )
        assert len(find_flash_times(output)) == flash_count
        assert find_beep_times(output) == pytest.approx(find_flash_times(output), abs=1 / 30)
        assert find_flash_times(output)[-1] == pytest.approx(
            270 - options.get("start", 0), abs=0.05
        )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
@pytest.mark.parametrize("codec", ["aac", "pcm_s16le"])
@pytest.mark.parametrize("delayed_stream", ["audio", "video"])
def test_delayed_stream_keeps_its_offset(tmp_path, suffix, codec, delayed_stream):
    video, audio = build_flash_and_beep_inputs(2, 2)
    inputs = (
        (video, "-itsoffset 0.5", audio)
        if delayed_stream == "audio"
        else ("-itsoffset 0.5", video, audio)
    )
    run_ffmpeg(
        *inputs, f"-vsync passthrough -c:v libx264 -c:a {codec}", source := tmp_path / "in.mkv"
    )
    output = annotate_without_overlay(source, suffix)
    assert find_beep_times(output)[0] - find_flash_times(output)[0] == pytest.approx(
        0.5 if delayed_stream == "audio" else -0.5, abs=0.04
    )
    assert find_beep_times(output)[0] == pytest.approx(
        1.5 if delayed_stream == "audio" else 1, abs=0.06
    )


def test_all_audio_tracks_are_kept_with_language_tags(tmp_path):
    languages = (
        "-metadata:s:a:0 language=eng -metadata:s:a:1 language=fra -metadata:s:a:2 language=deu"
    )
    codecs = "-c:a:0 aac -c:a:1 ac3 -ac:a:1 6 -c:a:2 pcm_u8 -ar:a:2 16000"
    run_ffmpeg(
        *build_flash_and_beep_inputs(2, 2),
        "-map 0 -map 1 -map 1 -map 1",
        codecs,
        languages,
        source := tmp_path / "in.mkv",
    )
    assert probe_media(output := annotate_without_overlay(source))["languages"] == [
        "eng",
        "fra",
        "deu",
    ]
    assert find_beep_times(output, 2) == pytest.approx(find_flash_times(output), abs=0.04)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
@pytest.mark.parametrize(
    ("codec", "name"), [("mov_text", "in.mp4"), ("srt", "in.mkv"), ("ass", "in.mkv")]
)
def test_subtitles_are_kept_and_location_tags_are_removed(clip, tmp_path, suffix, codec, name):
    (tmp_path / "in.srt").write_text("1\n00:00:00,400 --> 00:00:00,800\nGrüße, 世界\n", "utf-8")
    location_options = "-metadata location=+48.85+002.35/ -metadata:s:a location=+48.85+002.35/"
    run_ffmpeg(
        "-i",
        clip,
        "-i",
        tmp_path / "in.srt",
        f"-c copy -c:s {codec}",
        location_options,
        tmp_path / name,
    )
    output = annotate_without_overlay(tmp_path / name, suffix, start=0.2)
    assert b"48.85" not in output.read_bytes()
    assert b"loci" not in output.read_bytes()
    subtitle_text = run_ffmpeg("-i", output, "-f srt -").decode()
    assert "Grüße, 世界" in subtitle_text
    assert float(subtitle_text.split("00:00:00,")[1][:3]) == pytest.approx(200, abs=35)


@pytest.mark.parametrize(
    ("matrix", "color_range", "codec", "pixel_format"),
    [
        ("smpte170m", "tv", "libx264", "yuv420p"),
        ("smpte170m", "pc", "mjpeg", "yuvj422p"),
        ("bt709", "tv", "libx264", "yuv420p"),
        ("bt709", "pc", "libx264", "yuv420p"),
        ("bt709", "pc", "libvpx-vp9", "yuv420p"),
        ("bt709", "tv", "libx264", "yuv422p10le"),
        ("bt709", "tv", "ffv1", "yuva444p"),
        ("bt2020nc", "tv", "ffv1", "yuv420p10le"),
        (None, "pc", "ffv1", "gray"),
        (None, "pc", "png", "rgba"),
    ],
)
def test_color_bar_values_are_preserved(tmp_path, matrix, color_range, codec, pixel_format):
    bars = (
        cv2.cvtColor(cv2.cvtColor(COLOR_BARS_BGR[None], cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)[0]
        if pixel_format == "gray"
        else COLOR_BARS_BGR
    )
    cv2.imwrite(tmp_path / "bars.png", bars[None].repeat(32, 0).repeat(32, 1))
    conversion_options = (
        f"-vf scale=out_color_matrix={matrix.removesuffix('nc')}:out_range={color_range} "
        f"-colorspace {matrix}"
        if matrix
        else ""
    )
    run_ffmpeg(
        "-i",
        tmp_path / "bars.png",
        conversion_options,
        f"-color_range {color_range} -c:v {codec} -pix_fmt {pixel_format}",
        source := tmp_path / "in.mkv",
    )
    [result] = salstream.stream(source)
    output = annotate_without_overlay(source)
    for image in (
        result.frame,
        cv2.resize(result.small_image, (256, 32)),
        decode_with_ffmpeg(output, (256, 32))[0],
    ):
        assert np.abs(image[16, 16::32].astype(int) - bars).max() <= 5
    with av.open(output) as container:
        assert container.streams.video[0].codec_context.format.name == "yuv420p"


@pytest.mark.parametrize(
    ("transfer", "white", "gray"), [("arib-std-b67", 0.75, 0.38), ("smpte2084", 0.58, 0.38)]
)
def test_hdr_grays_map_to_neutral_sdr_levels(tmp_path, transfer, white, gray):
    """`white` and `gray` are the BT.2408 signal levels of diffuse white and an 18% gray card."""
    ramp = np.array([0, gray, white, 1])[None, :, None] * np.ones(3) * 65535
    cv2.imwrite(tmp_path / "ramp.png", ramp.astype(np.uint16).repeat(32, 0).repeat(32, 1))
    tags = f"-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer}"
    run_ffmpeg(
        "-i",
        tmp_path / "ramp.png",
        "-vf scale=out_color_matrix=bt2020 -c:v ffv1 -pix_fmt yuv420p10le",
        tags,
        tmp_path / "in.mkv",
    )
    output = annotate_without_overlay(tmp_path / "in.mkv")
    output_levels = read_video(output)[0][0][16, 16::32].astype(int)
    assert np.ptp(output_levels, axis=1).max() <= 3
    assert output_levels[:, 1] == pytest.approx([0, 110, 215, 255], abs=12)
    with av.open(output) as container:
        assert container.streams.video[0].codec_context.color_trc == 1


def test_interlaced_anamorphic_video_is_deinterlaced_with_square_pixels(tmp_path):
    run_ffmpeg(
        "-f lavfi -i testsrc2=s=160x120:r=50:d=1 -vf interlace,setsar=2 -flags +ilme+ildct "
        "-c:v libx264",
        source := tmp_path / "in.ts",
    )
    images = [result.frame for result in salstream.stream(source)]
    assert (
        compute_mean_difference(images, decode_with_ffmpeg(source, (320, 120), "bwdif=send_frame"))
        < 4
    )


@pytest.mark.parametrize("size", ["1x1", "33x17"])
def test_odd_dimensions_are_padded_by_one_pixel(tmp_path, size):
    run_ffmpeg(f"-f lavfi -i testsrc=s={size}:d=0.2 -c:v ffv1", source := tmp_path / "in.mkv")
    width, height = map(int, size.split("x"))
    assert next(salstream.stream(source)).map.shape == (height, width)
    for style in ("heat", "side-by-side", "outline", "blur"):
        assert (
            read_video(salstream.annotate(source, style=style, overwrite=True))[0][0].shape[0]
            == height + 1
        )


@pytest.fixture(scope="module", params=["closed.mp4", "open.mkv", "open.ts"])
def short_gop_video(request, tmp_path_factory):
    settings = {
        "x264-params": f"keyint=9:scenecut=0:b-adapt=0:open-gop={int('open' in request.param)}"
    }
    path = write_video(
        tmp_path_factory.mktemp("gop") / request.param,
        generate_indexed_images(70),
        configure_stream=lambda video: video.codec_context.options.update(settings),
    )
    return path, [image.sum() for image in read_video(path)[0]]


@given(st.sets(st.integers(0, 70), min_size=2, max_size=6))
def test_time_ranges_return_same_frames_as_full_decoding(short_gop_video, boundaries):
    path, pixel_sums = short_gop_video
    index_ranges = list(zip(sorted(boundaries)[::2], sorted(boundaries)[1::2], strict=False))
    with VideoReader(
        path, TimeRanges([(start / 30, end / 30) for start, end in index_ranges])
    ) as reader:
        frames = list(reader.read_frames())
    assert [frame.index for frame in frames] == [
        index for index_range in index_ranges for index in range(*index_range)
    ]
    assert all(frame.image.to_bgr().sum() == pixel_sums[frame.index] for frame in frames)
