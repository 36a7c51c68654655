"""`VideoWriter`, through which every video file is encoded."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import av

from salstream.errors import OutputError, describe_error
from salstream.frame import Frame, PlanarImage
from salstream.media import captions
from salstream.media.decoding.reader import VideoReader
from salstream.media.encoding.encoder import TICKS_PER_SECOND, EncoderSettings, VideoEncoder
from salstream.media.encoding.formats import get_container_format, get_muxer_options
from salstream.media.encoding.remuxer import StreamRemuxer
from salstream.media.time_ranges import TimeRanges

log = logging.getLogger(__name__)
_MIN_GIF_DELAY_TICKS = TICKS_PER_SECOND // 50  # browsers replace a shorter delay with 0.1 s


class VideoWriter:
    """Writes each image at its frame's time, with the audio and subtitles of `source`."""

    def __init__(
        self, name: Path, path: Path, settings: EncoderSettings, source: VideoReader | None = None
    ) -> None:
        """Open `path` for writing. `name` selects the format, and is used in messages."""
        self._name, self._settings, self._source = name, settings, source
        self._format = get_container_format(name)
        with self._translate_errors():
            options = get_muxer_options(self._format.muxer, live=settings.is_live)
            self._output = av.open(
                f"file:{path}", "w", self._format.muxer, container_options=options
            )
        self._encoder: VideoEncoder | None = None
        self._remuxer: StreamRemuxer | None = None
        self._time_ranges = source.time_ranges if source else TimeRanges()
        self._durations_by_pts: dict[int, int] = {}
        self._last_pts: int | None = None
        self._end_time = 0.0
        self._captions_by_pts: dict[int, bytes] = {}
        self._has_omitted_captions = False
        if source and self._format.audio_codec:
            source.attach_writer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if error_type is None or self._settings.is_live:
                with self._translate_errors():
                    self._finalize_output()
        finally:
            if self._remuxer:
                self._remuxer.close()
            with suppress(av.FFmpegError):
                self._output.close()

    def write_frame(self, image: PlanarImage, frame: Frame) -> None:
        with self._translate_errors():
            self._encoder = self._encoder or self._start_encoding(image, frame)
            audio_lead_seconds = self._remuxer.audio_lead_seconds if self._remuxer else 0.0
            pts = round(
                (self._time_ranges.to_output_time(frame.time) + audio_lead_seconds)
                * TICKS_PER_SECOND
            )
            if self._last_pts is not None:
                if self._format.muxer == "gif" and pts < self._last_pts + _MIN_GIF_DELAY_TICKS:
                    return
                pts = max(pts, self._last_pts + TICKS_PER_SECOND // 1000)
            self._last_pts, self._end_time = pts, frame.time + frame.duration
            self._durations_by_pts[pts] = max(round(frame.duration * TICKS_PER_SECOND), 1)
            self._queue_captions(frame, pts)
            self._mux_packets(self._encoder.encode_image(image, pts))
            if self._remuxer:
                self._remuxer.write_until(frame.time)

    def _start_encoding(self, image: PlanarImage, frame: Frame) -> VideoEncoder:
        self._time_ranges = self._time_ranges.replace_start(frame.time)
        source = self._source
        encoder = VideoEncoder(
            self._output, self._format, image, source.frame_rate if source else 30, self._settings
        )
        if source and self._format.audio_codec:
            self._remuxer = StreamRemuxer(source, self._time_ranges, self._output, self._format)
        self._output.start_encoding()
        return encoder

    def _queue_captions(self, frame: Frame, pts: int) -> None:
        if self._source and self._encoder and (caption_data := self._source.pop_captions(frame)):
            if self._encoder.stream.name == "libx264":
                self._captions_by_pts[pts] = caption_data
            else:
                self._has_omitted_captions |= captions.has_caption_text(caption_data)

    def _mux_packets(self, packets: list[av.Packet[av.VideoStream]]) -> None:
        for packet in packets:
            if caption_data := self._captions_by_pts.pop(packet.pts or 0, None):
                packet = _prepend_to_packet(packet, captions.encode_caption_sei(caption_data))
            packet.duration = self._durations_by_pts.pop(packet.pts or 0, 0)
            self._output.mux(packet)

    def _finalize_output(self) -> None:
        if self._encoder:
            self._mux_packets(self._encoder.encode_image(None))
        if self._remuxer:
            self._remuxer.flush_streams(self._end_time)
        self._output.close()
        if self._remuxer and self._source:
            omitted_content = self._remuxer.omitted_content + (
                ["closed captions"] if self._has_omitted_captions else []
            )
            if omitted_content:
                description = "; ".join(dict.fromkeys(omitted_content))
                log.warning(
                    "%s: omitted from %s: %s", self._source.path, self._name.name, description
                )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise OutputError(f"{self._name}: can't be written: {describe_error(error)}") from error


def _prepend_to_packet(
    packet: av.Packet[av.VideoStream], prefix: bytes
) -> av.Packet[av.VideoStream]:
    combined: av.Packet[av.VideoStream] = av.Packet(prefix + bytes(packet))  # type: ignore[assignment]
    combined.stream, combined.time_base = packet.stream, packet.time_base
    combined.pts, combined.dts, combined.is_keyframe = packet.pts, packet.dts, packet.is_keyframe
    return combined
