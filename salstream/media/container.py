"""Opens a local container, checks size limits, selects its video stream and demuxes it."""

import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from salstream import cpu_quota
from salstream.errors import InputError, describe_error
from salstream.geometry import Size

MAX_PIXELS = 8192 * 8192
MAX_SIDE_PIXELS = 16384
SIZE_LIMIT_MESSAGE = (
    f"the limit is {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE_PIXELS} pixels per side"
)


def check_image_size(name: object, size: Size) -> None:
    """Raise InputError if `size` (width, height) exceeds `MAX_PIXELS` or `MAX_SIDE_PIXELS`."""
    if size[0] * size[1] > MAX_PIXELS or max(size) > MAX_SIDE_PIXELS:
        raise InputError(
            f"{name}: the image is too large ({size[0]}x{size[1]}); {SIZE_LIMIT_MESSAGE}"
        )


# These demuxers render any text file as a video of a terminal.
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}
_MAX_DECODER_THREADS = 4  # each thread buffers its own frames

type AnyPacket = av.Packet[av.stream.Stream]


def check_readable(path: Path) -> None:
    """Raise InputError unless `path` is a readable, non-empty regular file."""
    try:
        file_status = path.stat()
        if not stat.S_ISREG(file_status.st_mode):
            raise InputError(
                f"{path}: {'a directory' if path.is_dir() else 'a pipe or device'}, not a file"
            )
        path.open("rb").close()
    except (OSError, ValueError) as error:  # ValueError: an invalid file name
        raise InputError(f"{path}: {describe_error(error)}") from error
    if not file_status.st_size:
        raise InputError(f"{path}: the file is empty")


def open_container(path: Path, **options: str) -> InputContainer:
    """Open the local file `path` with the demuxer `options`. Raise InputError on failure."""
    check_readable(path)
    # The whitelist stops a playlist from opening network addresses. The `file:` prefix stops a
    # colon in `path` from being parsed as a protocol separator.
    options |= {"protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS), "pattern_type": "none"}
    try:
        container = av.open(f"file:{path}", options=options)
    except av.FFmpegError as error:
        raise InputError(f"{path}: not a video file, or too corrupt to open") from error
    if container.format.name in _TEXT_FORMATS:
        container.close()
        raise InputError(f"{path}: a text file, not a video")
    return container


def select_video_stream(container: InputContainer, name: object) -> av.VideoStream:
    """Return the first default video stream, or else the first one, and configure its decoder.

    Cover art and thumbnails are excluded. Raises InputError, prefixed with `name`, if there is no
    usable stream.
    """
    image_dispositions = Disposition.attached_pic | Disposition.timed_thumbnails
    video_streams = [
        stream for stream in container.streams.video if not stream.disposition & image_dispositions
    ]
    if not video_streams:
        raise InputError(
            f"{name}: {'it has audio but no' if container.streams.audio else 'it has no'} video"
        )
    video = min(video_streams, key=lambda stream: not stream.disposition & Disposition.default)
    if video.disposition & Disposition.dependent and video.frames == 1:
        raise InputError(f"{name}: a tiled image, not a video; its extension must be .heic")
    decoder = video.codec_context
    if decoder is None:
        raise InputError(f"{name}: there is no decoder for its video stream")
    check_image_size(name, (decoder.width, decoder.height))
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    # Frame threads block on each other, so saturating the cores takes one additional thread.
    core_count = cpu_quota.get_available_cores()
    decoder.thread_type, decoder.thread_count = (
        "AUTO",
        min(core_count + (core_count > 1), _MAX_DECODER_THREADS),
    )
    return video


def create_decode_error(name: object, video: av.VideoStream) -> InputError:
    """Return the error for a `video` stream from which no frame was decoded."""
    if not video.codec_context.width:
        return InputError(f"{name}: its video stream is corrupt or too large; {SIZE_LIMIT_MESSAGE}")
    return InputError(f"{name}: none of its frames can be decoded")


def is_broadcast(container: InputContainer) -> bool:
    """Return True for formats such as MPEG-TS, which can be cut and concatenated at any byte."""
    return Flags.ts_discont in Flags(container.format.flags)


def demux_packets(container: InputContainer) -> Iterator[AnyPacket]:
    # After the last packet, PyAV raises IndexError if a stream first appeared mid-file.
    with suppress(IndexError):
        yield from container.demux()


def get_packet_duration(packet: AnyPacket) -> float:
    """Return the duration of `packet` in seconds, or 0 if it is unknown."""
    return (packet.duration or 0) * float(packet.time_base)
