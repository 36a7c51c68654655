"""The container format and codecs for each output file extension."""

from dataclasses import dataclass
from pathlib import Path

from salstream.errors import OptionError


@dataclass(frozen=True)
class VideoCodec:
    name: str
    pixel_format: str = "yuv420p"


@dataclass(frozen=True)
class ContainerFormat:
    muxer: str
    video_codec: VideoCodec
    alpha_codec: VideoCodec | None = None
    audio_codec: str | None = None
    copyable_audio_codecs: tuple[str, ...] = ()
    """Audio codecs that the container and common players support without transcoding."""
    subtitle_codec: str | None = None
    copyable_subtitle_codecs: tuple[str, ...] = ()
    supports_fonts: bool = False


_H264, _VP9 = VideoCodec("libx264"), VideoCodec("libvpx-vp9")
CONTAINER_FORMATS = {
    ".mp4": ContainerFormat("mp4", _H264, None, "aac", ("aac", "mp3"), "mov_text", ("mov_text",)),
    ".mov": ContainerFormat(
        "mov",
        _H264,
        VideoCodec("prores_ks", "yuva444p10le"),
        "aac",
        ("aac",),
        "mov_text",
        ("mov_text",),
    ),
    ".mkv": ContainerFormat(
        "matroska",
        _H264,
        None,
        "aac",
        ("aac", "mp3", "opus", "vorbis", "flac"),
        "subrip",
        ("subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"),
        supports_fonts=True,
    ),
    ".webm": ContainerFormat(
        "webm",
        _VP9,
        VideoCodec("libvpx-vp9", "yuva420p"),
        "libopus",
        ("opus", "vorbis"),
        "webvtt",
        ("webvtt",),
    ),
    ".gif": ContainerFormat("gif", VideoCodec("gif", "pal8")),
}


def get_container_format(path: Path) -> ContainerFormat:
    """Return the format for the extension of `path`. Raise OptionError if it is unsupported."""
    try:
        return CONTAINER_FORMATS[path.suffix.lower()]
    except KeyError:
        raise OptionError(
            f"{path}: a video's extension must be one of {', '.join(CONTAINER_FORMATS)}"
        ) from None


def get_muxer_options(muxer: str, *, live: bool) -> dict[str, str]:
    """Return the options for `muxer`. A `live` file is playable while it is being written."""
    options = {"flush_packets": "1"} if live else {}
    match muxer:
        case "mp4" | "mov" if live:
            options |= {"movflags": "+empty_moov+default_base_moof", "frag_duration": "500000"}
        case "mp4" | "mov":
            options |= {"movflags": "+faststart"}
        case "matroska" | "webm" if live:
            options |= {"cluster_time_limit": "500"}
    return options
