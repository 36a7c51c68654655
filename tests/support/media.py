"""Writes and reads test videos. Only `transcode_video` uses salstream's reader and writer."""

import subprocess
from fractions import Fraction
from itertools import chain

import av
import numpy as np

from salstream.media.decoding.reader import VideoReader
from salstream.media.encoding.encoder import EncoderSettings
from salstream.media.encoding.writer import VideoWriter
from salstream.media.time_ranges import TimeRanges
from tests.support.processes import require_program


def write_video(
    path,
    frames,
    fps=30,
    *,
    times=None,
    with_audio=False,
    codec="libx264",
    configure_stream=None,
    options=None,
):
    """Encode the BGR `frames` to `path`, and return `path`.

    `times` holds the start of each frame in seconds, followed by the end of the last frame.
    `configure_stream` is called with the video stream before encoding. `options` go to the muxer.
    """
    frames = iter(frames)
    first_frame = next(frames)
    height, width = first_frame.shape[:2]
    codec_options = {"preset": "veryfast", "crf": "16"} if codec == "libx264" else {}
    with av.open(f"file:{path}", "w", container_options=options) as container:
        video_stream = container.add_stream(codec, fps, codec_options, width=width, height=height)
        time_base = Fraction(1, 90000)
        video_stream.codec_context.time_base = video_stream.time_base = time_base
        audio_stream = container.add_stream("aac", 48000, layout="mono") if with_audio else None
        # PyAV converts with BT.601. Without this tag, HD video would be decoded as BT.709.
        video_stream.codec_context.colorspace = 5
        if configure_stream:
            configure_stream(video_stream)
        durations_by_pts = {}

        def mux_packets(packets):
            for packet in packets:
                duration = durations_by_pts[round(packet.pts * packet.time_base / time_base)]
                packet.duration = round(duration * time_base / packet.time_base)
                container.mux(packet)

        for index, image in enumerate(chain([first_frame], frames)):
            start, end = times[index : index + 2] if times else (index / fps, (index + 1) / fps)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
            frame.pts, frame.time_base = round(start / time_base), time_base
            durations_by_pts[frame.pts] = round((end - start) / time_base)
            mux_packets(video_stream.encode(frame))
        mux_packets(video_stream.encode())
        if audio_stream:
            samples = 0.3 * np.sin(np.arange(round(end * 48000), dtype=np.float32) / 20)
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.rate, frame.pts = 48000, 0
            container.mux([*audio_stream.encode(frame), *audio_stream.encode()])
    return path


def read_video(path, pixel_format="bgr24"):
    """Return a list of the frames as arrays, and a list of their times in seconds."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(video=0))
    images = [frame.to_ndarray(format=pixel_format) for frame in frames]
    return images, [frame.time for frame in frames]


def probe_media(path):
    with av.open(f"file:{path}") as container:
        return {
            "seconds": container.duration / av.time_base,
            "codecs": [stream.codec_context.codec.canonical_name for stream in container.streams],
            "languages": [stream.language for stream in container.streams.audio],
        }


def find_beep_times(path, audio_stream_index=0):
    """Return the times in seconds of the audio onsets that follow more than 0.3 s of silence."""
    onset_times, last_audible_time = [], -1.0
    with av.open(f"file:{path}") as container:
        for frame in container.decode(audio=audio_stream_index):
            audible_indices = np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.05)
            if audible_indices.size:
                time = frame.time + audible_indices[0] / frame.rate
                if time - last_audible_time > 0.3:
                    onset_times.append(time)
                last_audible_time = time
    return onset_times


def find_flash_times(path):
    """Return the times in seconds at which the mean luma rises above 128."""
    frames, times = read_video(path, "gray")
    bright_flags = [frame.mean() > 128 for frame in frames]
    previous_flags = [False, *bright_flags]
    return [
        time
        for time, is_bright, was_bright in zip(times, bright_flags, previous_flags, strict=False)
        if is_bright and not was_bright
    ]


def run_ffmpeg(*arguments):
    """Run ffmpeg and return its stdout. String `arguments` are split at spaces; paths are not."""
    tokens = [
        token
        for argument in arguments
        for token in (argument.split() if isinstance(argument, str) else [f"file:{argument}"])
    ]
    return subprocess.run(
        [require_program("ffmpeg"), "-v", "error", "-y", *tokens], check=True, capture_output=True
    ).stdout


def decode_with_ffmpeg(path, size, filters="null"):
    """Return the BGR frames of `path` after `filters`, scaled to `size` (width, height)."""
    width, height = size
    raw_video = run_ffmpeg(
        "-i",
        path,
        f"-map 0:V:0 -vsync passthrough -vf {filters},scale={width}:{height}",
        "-pix_fmt bgr24 -f rawvideo -",
    )
    return np.frombuffer(raw_video, np.uint8).reshape(-1, height, width, 3)


def compute_mean_difference(first, second):
    return np.abs(np.asarray(first, np.int16) - second).mean()


def transcode_video(source, suffix=".mp4", time_ranges=None):
    """Copy `source` through `VideoReader` and `VideoWriter` only. Return the output path."""
    output_path = source.with_name(f"out{suffix}")
    with (
        VideoReader(source, time_ranges and TimeRanges(time_ranges)) as reader,
        VideoWriter(output_path, output_path, EncoderSettings(), reader) as writer,
    ):
        for frame in reader.read_frames():
            writer.write_frame(frame.image, frame)
    return output_path


def build_flash_and_beep_inputs(seconds, period_seconds, frame_rate="30000/1001"):
    """Return ffmpeg video and audio inputs with a synchronized 0.1 s flash and beep per period."""
    offset = period_seconds / 2
    return (
        f"-f lavfi -i color=black:32x32:r={frame_rate}:d={seconds},"
        f"geq=lum=255*lt(mod(T+{offset}\\,{period_seconds})\\,0.1):cb=128:cr=128",
        "-f lavfi -i "
        f"aevalsrc=sin(t*4000)*lt(mod(t+{offset}\\,{period_seconds})\\,0.1):d={seconds}:s=44100",
    )
