"""Audio, subtitles and metadata are copied to the output, or reported as omitted."""

import json
import re
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salstream.media import captions
from salstream.media.decoding import corruption
from salstream.media.decoding.reader import VideoReader
from salstream.media.timecode import Timecode
from tests.support.media import (
    build_flash_and_beep_inputs,
    find_beep_times,
    find_flash_times,
    probe_media,
    run_ffmpeg,
    transcode_video,
)
from tests.support.processes import SHARED_DIRECTORY, needs_shared, require_program

GRAY_VIDEO_INPUT = "-f lavfi -i color=gray:32x32:r=10:d={}"


def run_ffprobe(path):
    command = [
        require_program("ffprobe"),
        "-v",
        "error",
        "-of",
        "json",
        "-show_chapters",
        "-show_streams",
    ]
    return json.loads(subprocess.run([*command, path], check=True, capture_output=True).stdout)


def write_tone_video(directory, layout, has_channel_names):
    """Write a video with a distinct tone per channel, 60 Hz for LFE.

    Returns its path, and the channel name for each frequency in Hz.
    """
    names = [channel.name for channel in av.AudioLayout(layout).channels]
    tones = [60 if name == "LFE" else 300 + 100 * index for index, name in enumerate(names)]
    expressions = "|".join(f"0.2*sin(2*PI*{tone}*t)" for tone in tones)
    audio = f"-f lavfi -i aevalsrc={expressions}:d=0.5:s=48000" + f":c={layout}" * has_channel_names
    # Matroska stores no channel layout for PCM.
    codec = "wavpack" if has_channel_names else "pcm_s16le"
    run_ffmpeg(GRAY_VIDEO_INPUT.format(0.5), audio, f"-c:a {codec}", directory / "in.mkv")
    return directory / "in.mkv", dict(zip(tones, names, strict=True))


def find_tone_channels(path, tones):
    """Return the indices of the channels that contain each of `tones`, and all channel names."""
    with av.open(path) as container:
        layout = container.streams.audio[0].codec_context.layout
        resampler = av.AudioResampler("flt")
        chunks = [
            chunk.to_ndarray()
            for frame in container.decode(audio=0)
            for chunk in resampler.resample(frame)
        ]
    audio = np.hstack(chunks).reshape(-1, layout.nb_channels)[9600:19200]
    amplitudes = np.abs(np.fft.rfft(audio, axis=0)) / 4800
    channels_by_tone = {
        tone: np.flatnonzero(amplitudes[tone // 5] > 0.03).tolist() for tone in tones
    }
    return channels_by_tone, [channel.name for channel in layout.channels]


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize("channel_count", [3, 4, 5, 7, 16])
def test_unnamed_channels_remain_separate_and_ordered(tmp_path, caplog, channel_count, suffix):
    source, tones = write_tone_video(tmp_path, f"{channel_count} channels", has_channel_names=False)
    channels_by_tone, channels = find_tone_channels(transcode_video(source, suffix), tones)
    assert list(channels_by_tone.values()) == [[index] for index in range(channel_count)]
    assert len(channels) == channel_count
    assert not caplog.text


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
@pytest.mark.parametrize("layout", ["2.1", "4.0", "quad", "5.0(side)", "5.1(side)", "6.1", "7.1"])
def test_named_channels_keep_their_speaker_positions(tmp_path, layout, suffix):
    source, tones = write_tone_video(tmp_path, layout, has_channel_names=True)
    channels_by_tone, channels = find_tone_channels(transcode_video(source, suffix), tones)
    for tone, name in tones.items():
        [index] = channels_by_tone[tone]
        # FFmpeg's AAC decoder does not name the channels of uncommon layouts.
        if channels[index] == "NONE":
            assert index == list(tones).index(tone)
        else:
            assert channels[index] in (name, {"SL": "BL", "SR": "BR"}.get(name))
    assert suffix == ".webm" or len(channels) == len(tones)


def test_unsupported_channel_count_is_downmixed_with_warning(tmp_path, caplog):
    source, tones = write_tone_video(tmp_path, "10 channels", has_channel_names=False)
    channels_by_tone, channels = find_tone_channels(transcode_video(source), tones)
    assert len(channels) == 2
    assert all(channels_by_tone.values())
    assert "10 separate channels, which are downmixed to stereo" in caplog.text


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_tags_that_are_not_utf8_are_read_and_written_as_valid_utf8(tmp_path, suffix):
    (tags := tmp_path / "tags").write_text(
        ";FFMETADATA1\ntitle=cafZ\n[CHAPTER]\nTIMEBASE=1/1000\nSTART=0\nEND=900\ntitle=cafZ\n"
    )
    (font := tmp_path / "cafZ.ttf").write_bytes(b"font")
    run_ffmpeg(
        *build_flash_and_beep_inputs(1, 1, "10"),
        "-f ffmetadata -i",
        tags,
        "-map_metadata 2 -metadata:s:a title=cafZ -metadata:s:t mimetype=font/ttf -attach",
        font,
        "-write_crc32 0",
        source := tmp_path / "in.mkv",
    )
    source.write_bytes(source.read_bytes().replace(b"cafZ", "café".encode("latin-1")))
    with av.open(transcode_video(source, suffix)) as output:
        assert [chapter["metadata"]["title"] for chapter in output.chapters()] == ["caf\ufffd"]
        if suffix != ".mp4":
            assert output.streams.audio[0].metadata["title"] == "caf\ufffd"
        if suffix == ".mkv":
            assert [stream.name for stream in output.streams.attachments] == ["caf\ufffd.ttf"]


@pytest.mark.parametrize("rate", [8000, 11025, 16000])
def test_low_sample_rate_mp3_is_transcoded_to_aac(tmp_path, rate):
    run_ffmpeg(
        *build_flash_and_beep_inputs(2, 2, "10"), f"-c:a libmp3lame -ar {rate}", tmp_path / "in.mkv"
    )
    output = transcode_video(tmp_path / "in.mkv")
    assert find_beep_times(output) == pytest.approx(find_flash_times(output), abs=0.1)
    assert probe_media(output)["codecs"][1] == ("mp3" if rate == 16000 else "aac")


def test_each_audio_packet_is_decoded_once(clip, tmp_path, monkeypatch):
    decoded_positions, decode_audio = [], corruption.decode_audio
    monkeypatch.setattr(
        corruption,
        "decode_audio",
        lambda stream, packet: decoded_positions.append(packet.pos) or decode_audio(stream, packet),
    )
    (source := tmp_path / "in.mp4").write_bytes(clip.read_bytes())
    transcode_video(source)
    assert len(decoded_positions) == len(set(decoded_positions)) > 40


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("b_frame_option", ["-bf 0", "-bf 3"])
@pytest.mark.parametrize("streams", ["both", "video"])
def test_large_timestamp_jump_is_removed(tmp_path, suffix, b_frame_option, streams):
    jump = "setpts=PTS+gte(T\\,2)*14400/TB"
    run_ffmpeg(
        *build_flash_and_beep_inputs(4, 2, "10"),
        f"-vf {jump} -vsync passthrough",
        f"-af a{jump}" * (streams == "both"),
        f"-c:v libx264 {b_frame_option} -b_strategy 0 -c:a aac",
        source := tmp_path / f"in{suffix}",
    )
    output = transcode_video(source)
    assert probe_media(output)["seconds"] == pytest.approx(4, abs=0.15)
    assert find_flash_times(output) == pytest.approx([1, 3], abs=0.05)
    assert find_beep_times(output) == pytest.approx(find_flash_times(output), abs=0.04)


@pytest.fixture
def video_with_metadata(tmp_path):
    """Return a 6 s video with three chapters, two subtitles, a font and a timecode."""
    chapters = "".join(
        f"[CHAPTER]\nTIMEBASE=1/1\nSTART={2 * index}\nEND={2 * index + 2}\n"
        f"title={title}\nlocation=here\n"
        for index, title in enumerate(["One", "Zwei ü", "Three"])
    )
    (tmp_path / "tags").write_text(";FFMETADATA1\n" + chapters, "utf-8")
    (tmp_path / "in.srt").write_text(
        "1\n00:00:00,500 --> 00:00:05,000\nLong\n\n2\n00:00:01,500 --> 00:00:01,800\nShort\n"
    )
    (tmp_path / "a.ttf").write_bytes(b"the font's bytes")
    run_ffmpeg(
        GRAY_VIDEO_INPUT.format(6),
        "-i",
        tmp_path / "in.srt",
        "-i",
        tmp_path / "tags",
        "-attach",
        tmp_path / "a.ttf",
        "-metadata:s:t mimetype=font/ttf -map_chapters 2 -c:s ass -timecode 01:00:00:00",
        tmp_path / "in.mkv",
    )
    return tmp_path / "in.mkv"


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_chapters_timecode_and_fonts_are_copied_or_reported(video_with_metadata, caplog, suffix):
    output = transcode_video(video_with_metadata, suffix, [(2.5, 5)])
    chapters = [
        (chapter["tags"], float(chapter["start_time"]), float(chapter["end_time"]))
        for chapter in run_ffprobe(output)["chapters"]
    ]
    assert chapters == [({"title": "Zwei ü"}, 0, 1.5), ({"title": "Three"}, 1.5, 2.5)]
    with VideoReader(output) as reader:
        assert str(reader.metadata.timecode) == "01:00:02:05"
    assert (b"the font's bytes" in output.read_bytes()) == (suffix == ".mkv")
    expected_messages = (
        [] if suffix == ".mkv" else [f"{video_with_metadata}: omitted from {output.name}: fonts"]
    )
    assert caplog.messages == expected_messages


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_subtitle_across_multiple_time_ranges_appears_in_each(video_with_metadata, suffix):
    output = transcode_video(video_with_metadata, suffix, [(1, 2), (3, 3.5), (4.5, 6)])
    text = run_ffmpeg("-i", output, "-f srt -").decode()
    cues = re.findall(
        r"00:00:0(\S+) --> 00:00:0(\S+)\s(.*?)\n\n", text.replace(",", "."), re.DOTALL
    )

    def get_displayed_texts(time):
        texts = [cue_text for start, end, cue_text in cues if float(start) <= time < float(end)]
        return re.findall("Long|Short", " ".join(texts))

    assert [get_displayed_texts(time) for time in (0.1, 0.6, 0.9, 1.1, 1.9, 2.1)] == [
        ["Long"], ["Long", "Short"], ["Long"], ["Long"], ["Long"], []
    ]  # fmt: skip


def read_captions(path):
    with av.open(path) as container:
        return [captions.extract_captions(frame) for frame in container.decode(video=0)]


@needs_shared
def test_closed_captions_are_copied_per_frame_or_reported_as_omitted(tmp_path, caplog):
    source = tmp_path / "in.ts"
    source.write_bytes((SHARED_DIRECTORY / "data/files/start_offset_10s.ts").read_bytes())
    assert any(map(captions.has_caption_text, read_captions(source)[:48]))
    assert (
        read_captions(transcode_video(source, time_ranges=[(0, 2)])) == read_captions(source)[:48]
    )
    assert not caplog.text
    transcode_video(source, ".webm", [(0, 2)])
    assert "omitted from out.webm: closed captions" in caplog.text


@pytest.mark.parametrize("data", [b"\xfc\xc8\xe9", b"\xfa\0\0\0\0\x01" * 15])
def test_caption_bytes_round_trip_through_h264(tmp_path, data):
    run_ffmpeg(GRAY_VIDEO_INPUT.format(0.1), "-c:v libx264", source := tmp_path / "in.h264")
    video = source.read_bytes()
    offset = video.index(b"\0\0\x01\x65")
    source.write_bytes(video[:offset] + captions.encode_caption_sei(data) + video[offset:])
    assert read_captions(transcode_video(source, ".mkv")) == [data]


@pytest.mark.parametrize(
    ("text", "rate", "frame_count"),
    [
        ("01:00:00:00", "25", 90_000),
        ("01:00:00;00", "30000/1001", 107_892),
        ("00:01:00;02", "30000/1001", 1800),
        ("00:10:00;00", "60000/1001", 35_964),
        ("01:00:00:00", "24000/1001", 86_400),
    ],
)
def test_timecode_parses_to_known_frame_count(text, rate, frame_count):
    timecode = Timecode.from_string(text, Fraction(rate))
    assert (timecode.frame_count, str(timecode)) == (frame_count, text)


@given(st.integers(0, 2_500_000), st.sampled_from([30_000, 60_000]), st.booleans())
def test_timecode_round_trips_through_string(frame_count, rate, drop_frame):
    timecode = Timecode(frame_count, Fraction(rate, 1001), drop_frame)
    assert Timecode.from_string(str(timecode), timecode.frame_rate) == timecode
