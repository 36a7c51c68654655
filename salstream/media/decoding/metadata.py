"""Reads the header metadata that editors, browsers and encoders need."""

from dataclasses import dataclass
from fractions import Fraction

import av
from av.container import InputContainer

from salstream.media.audio import is_decodable
from salstream.media.tags import sanitize_text
from salstream.media.timecode import Timecode

_DEFAULT_FPS = Fraction(25)
# Matroska rounds the frame duration, so that 60000/1001 fps is read back as 19001/317.
_FPS_TOLERANCE_FRACTION = 2e-4


@dataclass(frozen=True)
class AudioMetadata:
    codec: str
    channels: int
    sample_rate: int
    language: str | None


@dataclass(frozen=True)
class VideoMetadata:
    frame_rate: Fraction
    """Frames per second; 25 if the header's value is missing or outside [1, 240]."""
    video_codec: str
    """FFmpeg's codec name, not the decoder name: h264, hevc, av1, prores."""
    timecode: Timecode | None
    """Timecode of the first frame."""
    audio_tracks: tuple[AudioMetadata, ...]
    """The decodable audio tracks."""


def read_metadata(container: InputContainer, video: av.VideoStream) -> VideoMetadata:
    frame_rate = _read_frame_rate(video)
    tags = (
        video.metadata,
        container.metadata,
        *(stream.metadata for stream in container.streams.data),
    )
    timecodes = (
        Timecode.from_string(text, frame_rate)
        for tag in tags
        for key, text in tag.items()
        if key.lower() == "timecode"
    )
    audio_tracks = tuple(
        _describe_audio(stream) for stream in container.streams.audio if is_decodable(stream)
    )
    codec = video.codec_context.codec.canonical_name
    return VideoMetadata(frame_rate, codec, next(filter(None, timecodes), None), audio_tracks)


def _describe_audio(stream: av.AudioStream) -> AudioMetadata:
    decoder = stream.codec_context
    language = stream.language and sanitize_text(stream.language)
    return AudioMetadata(decoder.codec.canonical_name, decoder.channels, decoder.rate, language)


def _read_frame_rate(video: av.VideoStream) -> Fraction:
    declared_rates = (video.guessed_rate, video.average_rate)
    frame_rate = next(
        (
            Fraction(frame_rate.num, frame_rate.den)
            for frame_rate in declared_rates
            if frame_rate and 1 <= frame_rate <= 240
        ),
        _DEFAULT_FPS,
    )
    standard_rates = (Fraction(round(frame_rate)), Fraction(1000 * round(frame_rate), 1001))
    return next(
        (
            candidate
            for candidate in standard_rates
            if abs(candidate / frame_rate - 1) < _FPS_TOLERANCE_FRACTION
        ),
        frame_rate,
    )
