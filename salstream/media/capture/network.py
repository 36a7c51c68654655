"""Network cameras and streams, with timeouts and reconnection."""

import errno
import logging
import os
import re
import socket
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from salstream.errors import InputError, describe_error
from salstream.frame import Frame, PlanarImage
from salstream.media.capture.connection import (
    READ_TIMEOUT_SECONDS,
    ConnectionSettings,
    describe_connection_error,
)
from salstream.media.capture.prefetch import prefetch_in_thread
from salstream.media.container import demux_packets, select_video_stream
from salstream.media.decoding.normalizer import FrameNormalizer, deinterlace_frames

logger = logging.getLogger(__name__)
SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps")
_TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_MAX_URL_BYTES = 4000  # FFmpeg's URL buffers are 4,096 bytes, and it appends to the URL
_MAX_NAME_LENGTH = 200
_INITIAL_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.5, 5.0
_JOIN_TIMEOUT_SECONDS = 1.0
# An HLS read waits for the next segment and downloads all of it, while prefetched packets play.
_SEGMENT_TIMEOUT_SECONDS, _PREFETCH_PACKET_COUNT = 30.0, 300
_FFMPEG_OPTIONS = {
    "protocol_whitelist": f"{','.join(SCHEMES)},rtp,udp,tcp,tls,httpproxy",
    "rtsp_flags": "prefer_tcp",
    "analyzeduration": "200000",
    "fpsprobesize": "0",
}
# These demuxers open further URLs without the TLS settings of the first connection.
_PLAYLIST_FORMATS = {"hls", "dash", "imf", "concat"}


class _StreamError(Exception):
    """A connection failure. The message contains no URL."""


def redact_url(url: str) -> str:
    """Remove the credentials, the query and any `key=value` path segments from `url`."""
    scheme, _, remainder = url.partition("://")
    user_info, separator, location = remainder.rpartition("@")
    # The @ may be part of a password in the query.
    if separator and "=" in user_info.partition("/")[2]:
        return f"{scheme}://…"
    return f"{scheme}://" + re.sub(r"[?#;].*|/[^/]*=.*", "", location, flags=re.DOTALL)


class NetworkStream:
    """A live source for a URL.

    A failure before the first frame raises InputError. Later failures are retried with
    exponential backoff.
    """

    is_live = True
    is_mirrored = False

    def __init__(self, url: str, connection: ConnectionSettings | None = None) -> None:
        scheme, _, remainder = url.partition("://")
        self._scheme, self._connection = scheme.lower(), connection or ConnectionSettings()
        self._url, self.name = f"{self._scheme}://{remainder}", redact_url(url)
        if len(self.name) > _MAX_NAME_LENGTH:  # a path of this length probably contains a token
            self.name = "/".join(self.name.split("/")[:3])[:_MAX_NAME_LENGTH] + "/…"
        self.status: str | None = "connecting"
        self._has_duration = False
        if self._scheme not in SCHEMES:
            raise InputError(f"{self.name}: the URL scheme must be one of {', '.join(SCHEMES)}")
        if len(os.fsencode(url)) > _MAX_URL_BYTES:
            raise InputError(f"{self.name}: the URL is over {_MAX_URL_BYTES} characters long")
        if not url.isprintable():
            raise InputError(f"{self.name}: the URL contains a non-printable character")
        self._is_hls = self._scheme.startswith("http") and ".m3u8" in url.lower()
        self._error_hint = ""
        authority, slash, path = remainder.partition("/")
        if self._scheme == "rtmps" and "@" in authority and not self._connection.insecure:
            # FFmpeg authenticates over a second connection, which ignores the TLS settings.
            self._url = f"rtmps://{authority.rpartition('@')[2]}{slash}{path}"
            self._error_hint = "; rtmps sends a user and password only with --insecure"
        if self._connection.ca_file:
            self._connection.create_ssl_context()  # FFmpeg would ignore an unreadable file

    def read_frames(self, stop: threading.Event) -> Generator[Frame]:
        start_time, retry_delay, indices = None, _INITIAL_RETRY_SECONDS, count()
        while not stop.is_set():
            try:
                with closing(
                    prefetch_in_thread(
                        self._read_images(stop), stop, join_timeout=_JOIN_TIMEOUT_SECONDS
                    )
                ) as images:
                    for image in images:
                        now, retry_delay, self.status = monotonic(), _INITIAL_RETRY_SECONDS, None
                        start_time = start_time or now
                        yield Frame(image, next(indices), now - start_time, arrival_time=now)
                if self._has_duration and start_time:
                    return
                message = "no video frames received"
            except _StreamError as error:
                message = str(error)
            except av.ExitError:
                message = describe_connection_error(TimeoutError())
            except av.FFmpegError as error:
                message = (not start_time and self._diagnose_tls_error(error)) or describe_error(
                    error
                )
            except InputError:
                if start_time is None:
                    raise
            # Raised outside `except`, so FFmpeg's error, which has the full URL, is not chained.
            if start_time is None and not stop.is_set():
                raise InputError(f"{self.name}: can't connect: {message}{self._error_hint}")
            if self.status is None and not stop.is_set():
                logger.warning("%s: connection lost, reconnecting", self.name)
            self.status = "connection lost, reconnecting"
            stop.wait(retry_delay)
            retry_delay = min(2 * retry_delay, _MAX_RETRY_SECONDS)

    def _read_images(self, stop: threading.Event) -> Generator[PlanarImage]:
        if not self._is_hls:
            formats = ",".join(av.formats_available - _PLAYLIST_FORMATS)
            try:
                container = self._open_container({"format_whitelist": formats})
            except av.ArgumentError:  # the format is not in `format_whitelist`
                if not self._scheme.startswith("http"):
                    raise
                self._is_hls = True
            else:
                yield from self._decode_container(container, stop)
                return
        with self._open_hls(stop) as container:
            yield from self._decode_container(container, stop)

    @contextmanager
    def _open_hls(self, stop: threading.Event) -> Iterator[InputContainer]:
        from salstream.media.capture.hls import HlsFetcher  # slow to import

        fetcher = HlsFetcher(self._url, self._connection, stop)
        options = {"http_persistent": "0", "http_multiple": "0"}  # unsupported with `io_open`
        try:
            yield self._open_container(options, format="hls", io_open=fetcher)
        except av.FFmpegError, InputError:
            if not fetcher.error_message:
                raise
        if fetcher.error_message and self.status:
            raise _StreamError(fetcher.error_message)
        if fetcher.error_message and not stop.is_set():
            logger.warning("%s: skipped an HLS resource: %s", self.name, fetcher.error_message)

    def _open_container(self, options: dict[str, str], **arguments: Any) -> InputContainer:
        extra_timeout = _SEGMENT_TIMEOUT_SECONDS if self._is_hls else 0
        return av.open(
            self._url,
            "r",
            options=_FFMPEG_OPTIONS | self._connection.get_ffmpeg_options() | options,
            timeout=(
                self._connection.open_timeout + extra_timeout,
                self._connection.read_timeout + extra_timeout,
            ),
            **arguments,
        )

    def _decode_container(
        self, container: InputContainer, stop: threading.Event
    ) -> Iterator[PlanarImage]:
        packets = (packet for packet in demux_packets(container))
        if self._is_hls:
            packets = prefetch_in_thread(packets, stop, prefetch_count=_PREFETCH_PACKET_COUNT)
        with container, closing(packets):
            video_stream = select_video_stream(container, self.name)
            video_stream.codec_context.thread_type = "SLICE"  # frame threading adds latency
            self._has_duration = bool(container.duration)
            # Files and HLS segments download faster than real time.
            needs_pacing = self._has_duration or self._is_hls
            normalizer, clock_offset = None, None
            for frame in deinterlace_frames(_decode_packets(packets, video_stream, stop)):
                normalizer = normalizer or FrameNormalizer(
                    self.name, frame, video_stream.sample_aspect_ratio
                )
                if needs_pacing and frame.time is not None:
                    if (
                        clock_offset is None
                        or abs(frame.time + clock_offset - monotonic()) > READ_TIMEOUT_SECONDS
                    ):
                        clock_offset = monotonic() - frame.time
                    stop.wait(frame.time + clock_offset - monotonic())
                yield normalizer.normalize_frame(frame)

    def _diagnose_tls_error(self, error: av.FFmpegError) -> str | None:
        """Return the cause of a TLS failure, which FFmpeg reports only as EIO.

        This repeats the handshake, which sends no credentials.
        """
        if self._scheme not in _TLS_PORTS or error.errno != errno.EIO:
            return None
        with suppress(ValueError):  # non-numeric port
            parts = urlsplit(self._url)
            address = parts.hostname, parts.port or _TLS_PORTS[self._scheme]
            try:
                with socket.create_connection(address, self._connection.open_timeout) as tcp_socket:
                    self._connection.create_ssl_context().wrap_socket(
                        tcp_socket, server_hostname=address[0]
                    ).close()
            except OSError as handshake_error:
                return describe_connection_error(handshake_error)
        return None


def _decode_packets(
    packets: Iterator[av.Packet[av.stream.Stream]],
    video_stream: av.VideoStream,
    stop: threading.Event,
) -> Iterator[av.VideoFrame]:
    for packet in packets:
        if stop.is_set():
            return
        if packet.stream is video_stream:
            try:
                yield from video_stream.codec_context.decode(packet)
            except av.InvalidDataError:
                continue  # decoding started between keyframes, or a packet was lost
