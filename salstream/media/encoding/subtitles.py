"""Copies subtitle tracks, or transcodes them to a codec that the output format supports."""

import heapq
import math
from abc import ABC, abstractmethod
from fractions import Fraction
from itertools import count

import av
from av.container import OutputContainer
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle, SubtitleSet

from salstream.media.container import AnyPacket, get_packet_duration
from salstream.media.encoding.packet_copier import PacketCopier
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS, TimeRanges

TEXT_SUBTITLE_CODECS = {"mov_text", "subrip", "srt", "ass", "ssa", "webvtt", "text"}
_ASS_FIELDS_BEFORE_TEXT = 8
_MAX_ACTIVE_EVENTS = 8


class SubtitleWriter(ABC):
    """Trims each subtitle to `time_ranges`, and writes each part at its output time."""

    def __init__(self, time_ranges: TimeRanges, audio_lead_seconds: float) -> None:
        self._time_ranges, self._audio_lead_seconds = time_ranges, audio_lead_seconds
        # A heap of (start time, sequence number, duration, packet).
        self._pending: list[tuple[float, int, float, AnyPacket]] = []
        self._sequence_numbers = count()

    def write_packet(self, packet: AnyPacket, time: float) -> None:
        for start, end in self._time_ranges.intersect_range(
            time, time + get_packet_duration(packet)
        ):
            heapq.heappush(
                self._pending, (start, next(self._sequence_numbers), end - start, packet)
            )
        self.write_until(time)

    def write_until(self, end_time: float) -> None:
        """Write the pending subtitles that start at or before `end_time`, in input seconds.

        A subtitle's part in a later range stays pending, because others may start before it.
        """
        while self._pending and self._pending[0][0] <= end_time + TIME_TOLERANCE_SECONDS:
            start, _, duration, packet = heapq.heappop(self._pending)
            self._write_subtitle(
                packet, self._time_ranges.to_output_time(start) + self._audio_lead_seconds, duration
            )

    def flush_packets(self) -> None:
        self.write_until(math.inf)

    @abstractmethod
    def _write_subtitle(self, packet: AnyPacket, output_time: float, duration: float) -> None: ...


class SubtitleCopier(SubtitleWriter):
    def __init__(
        self,
        source: av.stream.Stream,
        output: OutputContainer,
        time_ranges: TimeRanges,
        audio_lead_seconds: float,
    ) -> None:
        super().__init__(time_ranges, audio_lead_seconds)
        self._copier = PacketCopier(source, output)
        self.stream = self._copier.stream

    def _write_subtitle(self, packet: AnyPacket, output_time: float, duration: float) -> None:
        self._copier.copy_packet(packet, output_time, duration)


class SubtitleTranscoder(SubtitleWriter):
    """Converts text subtitles to `codec` through ASS, FFmpeg's intermediate subtitle format."""

    def __init__(
        self,
        source: SubtitleStream,
        output: OutputContainer,
        codec: str,
        time_ranges: TimeRanges,
        audio_lead_seconds: float,
    ) -> None:
        super().__init__(time_ranges, audio_lead_seconds)
        self._source, self._output = source, output
        source.codec_context.open()
        self.stream: SubtitleStream = output.add_stream(codec)  # type: ignore[assignment]
        self.stream.codec_context.subtitle_header = source.codec_context.subtitle_header
        self.stream.codec_context.time_base = self.stream.time_base = Fraction(1, 1000)
        self._merges_overlaps = codec == "mov_text"
        self._active_events: list[tuple[int, bytes]] = []  # (end time in ms, ASS event)
        self._written_until_ms = 0
        self._last_pts = -1

    def flush_packets(self) -> None:
        super().flush_packets()
        self._write_merged_events(max((end_ms for end_ms, _ in self._active_events), default=0))

    def _write_subtitle(self, packet: AnyPacket, output_time: float, duration: float) -> None:
        try:
            subtitles = self._source.codec_context.decode(packet)
        except av.FFmpegError:
            return
        start_ms, end_ms = round(1000 * output_time), round(1000 * (output_time + duration))
        for event in (subtitle.ass for subtitle in subtitles if isinstance(subtitle, AssSubtitle)):
            if self._merges_overlaps:
                self._write_merged_events(start_ms)
                self._active_events = [*self._active_events, (end_ms, event)][-_MAX_ACTIVE_EVENTS:]
            else:
                self._encode_event(event, start_ms, end_ms)

    def _write_merged_events(self, until_ms: int) -> None:
        """Write the active events up to `until_ms`, merging overlaps into multi-line subtitles.

        MP4 cannot store overlapping subtitles, and would delay the second one.
        """
        while self._written_until_ms < until_ms:
            self._active_events = [
                entry for entry in self._active_events if entry[0] > self._written_until_ms
            ]
            end_ms = min([until_ms, *(end_ms for end_ms, _ in self._active_events)])
            if self._active_events:
                first_event, *other_events = (event for _, event in self._active_events)
                texts = (event.split(b",", _ASS_FIELDS_BEFORE_TEXT)[-1] for event in other_events)
                self._encode_event(
                    rb"\N".join([first_event, *texts]), self._written_until_ms, end_ms
                )
            self._written_until_ms = end_ms

    def _encode_event(self, event: bytes, start_ms: int, end_ms: int) -> None:
        packet = self.stream.codec_context.encode_subtitle(
            SubtitleSet.create(event, 0, end_ms - start_ms)
        )
        packet.pts = packet.dts = self._last_pts = max(start_ms, self._last_pts + 1)
        packet.stream, packet.time_base = self.stream, Fraction(1, 1000)
        self._output.mux(packet)
