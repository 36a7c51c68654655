"""Header metadata, color tags, loudness and read progress."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest

import salstream
from salstream.media.decoding.loudness import SILENCE_DB, measure_loudness
from salstream.media.decoding.reader import VideoReader
from salstream.media.time_ranges import TimeRanges
from tests.support.media import build_flash_and_beep_inputs, run_ffmpeg, transcode_video
from tests.support.processes import SHARED_DIRECTORY, needs_shared


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_metadata_has_frame_rate_codec_timecode_and_audio_tracks(tmp_path, suffix):
    run_ffmpeg(
        *build_flash_and_beep_inputs(0.5, 2, "60000/1001"),
        "-map 0 -map 1 -map 1 -c:v libx264 -c:a aac -ac:a:1 6 -timecode 01:00:00;00",
        source := tmp_path / f"in{suffix}",
    )
    with VideoReader(source) as reader:
        metadata = reader.metadata
    assert (metadata.frame_rate, metadata.video_codec) == (Fraction(60000, 1001), "h264")
    assert (str(metadata.timecode), metadata.timecode.frame_count) == ("01:00:00;00", 215_784)
    assert [(track.codec, track.channels) for track in metadata.audio_tracks] == [
        ("aac", 1),
        ("aac", 6),
    ]


READ_LUMA_AT_TIMES_SCRIPT = """async (times) => {
  const video = document.querySelector("video"), lumaValues = [];
  if (video.readyState < 2) await new Promise(resolve => video.onloadeddata = resolve);
  const getTimestamp = () => {
    const frame = new VideoFrame(video), timestamp = frame.timestamp;
    frame.close();
    return timestamp;
  };
  for (const time of times) {
    const previousTimestamp = getTimestamp();
    video.currentTime = time;
    await new Promise(resolve => video.onseeked = resolve);
    // Under CPU load, the new frame is presented some time after the `seeked` event.
    for (let attempt = 0; attempt < 100 && getTimestamp() === previousTimestamp; attempt++) {
      await new Promise(resolve => setTimeout(resolve, 50));
    }
    const frame = new VideoFrame(video), planes = new Uint8Array(frame.allocationSize());
    await frame.copyTo(planes);
    lumaValues.push(planes[0]);
    frame.close();
  }
  return lumaValues;
}"""


def test_browser_displays_frame_at_frame_time_plus_browser_offset(tmp_path, browser):
    run_ffmpeg(
        "-f lavfi -i color=black:32x32:r=10:d=7,geq=lum=20+3*N:cb=128:cr=128 -f lavfi -i sine=d=7",
        "-c:v libx264 -crf 5 -g 23 -sc_threshold 0 -c:a aac",
        full_video := tmp_path / "whole.mp4",
    )
    arguments_by_name = {
        "late.mp4": ("-i", full_video, "-ss 3"),
        "late.mkv": ("-i", full_video, "-ss 3"),
        "edited.mp4": ("-ss 3 -i", full_video),
        "early.mkv": ("-ss 3 -i", full_video),
        "offset.mp4": ("-i", full_video, "-output_ts_offset 10"),
        "offset.mkv": ("-i", full_video, "-output_ts_offset 10"),
    }
    page, offsets = browser.new_page(), {}
    for name, arguments in arguments_by_name.items():
        run_ffmpeg(*arguments, "-c copy", source := tmp_path / name)
        with VideoReader(source) as reader:
            frames = list(reader.read_frames())[1:20:6]
        offsets[name] = reader.browser_offset
        page.route(
            "http://localhost/",
            lambda route, name=name: route.fulfill(
                content_type="text/html", body="<video preload=auto></video>"
            ),
        )
        page.goto("http://localhost/")
        page.evaluate(
            "bytes => { document.querySelector('video').src ="
            " URL.createObjectURL(new Blob([new Uint8Array(bytes)])) }",
            list(source.read_bytes()),
        )
        luma_values = page.evaluate(
            READ_LUMA_AT_TIMES_SCRIPT, [frame.time + 0.03 + offsets[name] for frame in frames]
        )
        assert luma_values == [frame.image.planes[0][0, 0] for frame in frames], name
    assert offsets["late.mp4"] == pytest.approx(1.6, abs=0.05)


@pytest.mark.parametrize(
    ("size", "matrix", "tags"),
    [
        ("1280x64", "bt709", (1, 1, 1)),
        ("64x720", "bt709", (1, 1, 1)),
        ("64x576", "bt601", (6, 5, 1)),
    ],
)
def test_untagged_color_space_is_inferred_from_size_and_tagged_in_output(
    tmp_path, size, matrix, tags
):
    run_ffmpeg(
        f"-f lavfi -i color=0x20c040:{size}:d=0.04,format=rgb24",
        f"-vf scale=out_color_matrix={matrix} -pix_fmt yuv420p -colorspace unknown",
        source := tmp_path / "in.y4m",
    )
    with VideoReader(source) as reader:
        [frame] = reader.read_frames()
    for image in (frame.image.to_bgr(), frame.image.to_resized_bgr((8, 8))):
        assert image[4, 4].tolist() == pytest.approx([0x40, 0xC0, 0x20], abs=3)
    with av.open(transcode_video(source)) as container:
        output_frame = next(container.decode(video=0))
    assert (output_frame.colorspace, output_frame.color_primaries, output_frame.color_trc) == tags


@needs_shared
def test_dolby_vision_profile_5_is_rejected(tmp_path):
    """The input is an iPhone profile 8 video with each RPU header patched to profile 5."""
    data = (SHARED_DIRECTORY / "data/files/iphone_hlg_rot90_editlist.mp4").read_bytes()
    modified_data = data.replace(bytes.fromhex("19080908406136"), bytes.fromhex("190809004061b6"))
    (source := tmp_path / "in.mp4").write_bytes(modified_data)
    with pytest.raises(salstream.InputError, match=r"in\.mp4: Dolby Vision profile 5"):
        transcode_video(source)


@pytest.mark.parametrize("has_duration", [True, False])
@pytest.mark.parametrize(("start", "end"), [(0, np.inf), (4, 99), (1, 6)])
def test_progress_is_accurate_with_and_without_header_duration(tmp_path, has_duration, start, end):
    run_ffmpeg(
        "-f lavfi -i color=gray:32x32:r=20:d=10,noise=alls=50:allf=t",
        f"-c:v libvpx -deadline realtime -qmin 9 -qmax 9 -crf 9 -live {int(not has_duration)}",
        source := tmp_path / "in.webm",
    )
    duration = min(end, 10) - start
    with VideoReader(source, TimeRanges([(start, end)])) as reader:
        assert reader.expected_seconds == (pytest.approx(duration) if has_duration else None)
        for frame in reader.read_frames():
            assert reader.progress == pytest.approx((frame.time - start) / duration, abs=0.08)
    assert reader.progress == 1


@pytest.mark.parametrize("report_corruption", [True, False])
@pytest.mark.parametrize("suffix", [".mkv", ".ts"])
def test_truncation_during_reading_is_reported(tmp_path, suffix, report_corruption):
    run_ffmpeg(
        "-f lavfi -i color=gray:64x64:d=8,noise=alls=50:allf=t -c:v mpeg4 -q 2",
        source := tmp_path / f"in{suffix}",
    )
    with (
        pytest.raises(salstream.InputError, match="truncated") as error_info,
        VideoReader(source, report_corruption=report_corruption) as reader,
    ):
        for frame in reader.read_frames():
            if frame.index == 0:
                os.truncate(source, source.stat().st_size * 3 // 4)
    assert isinstance(error_info.value, salstream.DamagedInputError) == report_corruption


def test_loudness_times_use_video_timeline(tmp_path):
    """In video time, the audio is 100 Hz from 0.5 to 1.5 s and antiphase 1 kHz from 2 to 3 s."""
    expression = (
        "0.1*sin(2*PI*100*t)*between(t\\,1\\,2){}0.5*sin(2*PI*1000*t)*between(t\\,2.5\\,3.5)"
    )
    run_ffmpeg(
        "-itsoffset 0.5 -f lavfi -i color=gray:32x32:r=10:d=5",
        f"-f lavfi -i aevalsrc={expression.format('+')}|{expression.format('-')}:d=5.5",
        "-vsync passthrough -c:a pcm_s16le",
        source := tmp_path / "in.mkv",
    )
    full_loudness = measure_loudness(source)
    overall_db, speech_db = full_loudness.interpolate_levels(np.array([0.2, 1, 2.5, 4]))
    assert overall_db == pytest.approx([SILENCE_DB, -23, -9, SILENCE_DB], abs=0.3)
    assert speech_db[1] < -60
    assert speech_db[2] == pytest.approx(-9, abs=0.3)
    assert full_loudness.times[full_loudness.speech_db > -20][[0, -1]] == pytest.approx(
        [2, 3], abs=0.011
    )
    assert len(full_loudness.overall_db) == pytest.approx(500, abs=2)

    range_loudness = measure_loudness(source, TimeRanges([(0.8, 1.2), (2.4, 2.6)]))
    assert range_loudness.times[[0, -1]] == pytest.approx([0.8, 2.59])
    assert range_loudness.interpolate_levels(np.array([1, 2.2, 2.5]))[0] == pytest.approx(
        [-23, SILENCE_DB, -9], abs=0.3
    )


def test_loudness_is_none_without_audio(tmp_path):
    run_ffmpeg("-f lavfi -i color=gray:32x32:d=0.1", source := tmp_path / "in.mp4")
    assert measure_loudness(source) is None
