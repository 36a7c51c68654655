"""Remuxes an input's audio, subtitles, chapters and fonts into the output."""

import math
from collections.abc import Iterator
from typing import Protocol

import av
from av.container import OutputContainer
from av.stream import AttachmentStream, Stream

from salstream.media.audio import is_decodable
from salstream.media.container import AnyPacket, open_container
from salstream.media.decoding.packet_times import read_timed_packets
from salstream.media.decoding.reader import VideoReader
from salstream.media.encoding.audio import AudioCopier, AudioTranscoder
from salstream.media.encoding.container_metadata import (
    copy_chapters,
    copy_font,
    copy_timecode,
    is_font,
)
from salstream.media.encoding.formats import ContainerFormat
from salstream.media.encoding.subtitles import (
    TEXT_SUBTITLE_CODECS,
    SubtitleCopier,
    SubtitleTranscoder,
    SubtitleWriter,
)
from salstream.media.tags import sanitize_text
from salstream.media.time_ranges import TimeRanges

# Audio that extends beyond the video by less than this is a muxing artifact, and is trimmed.
_MIN_AUDIO_OVERHANG_SECONDS = 0.25
_MAX_AUDIO_LEAD_SECONDS = 3600.0
_MIN_MP3_SAMPLE_RATE_HZ = 16_000  # lower rates are MPEG-2.5, which MP4 does not support


class _OutputTrack(Protocol):
    @property
    def stream(self) -> Stream: ...

    def write_packet(self, packet: AnyPacket, time: float) -> None:
        """Write `packet`, whose `time` is in seconds from the input's first displayed frame."""

    def flush_packets(self) -> None: ...


class StreamRemuxer:
    """Demuxes the input a second time, up to the writer's position, so that no queue holds audio.

    Only the language, title and timecode tags are copied, because other tags can contain a
    location.
    """

    def __init__(
        self,
        source: VideoReader,
        time_ranges: TimeRanges,
        output: OutputContainer,
        container_format: ContainerFormat,
    ) -> None:
        self._input, self._source, self._time_ranges = (
            open_container(source.path),
            source,
            time_ranges,
        )
        self._packets = read_timed_packets(self._input, source.start_time, source.seek_points)
        self._tracks: dict[int, _OutputTrack] = {}
        self._read_time = -math.inf
        self._reference_stream_type = "audio" if source.metadata.audio_tracks else "video"
        self.audio_lead_seconds = self._compute_audio_lead()
        """Seconds of audio before the first frame. The video is delayed by this amount."""
        self.omitted_content: list[str] = []
        """Descriptions of the input content that the output format cannot store."""
        for stream in (*self._input.streams.audio, *self._input.streams.subtitles):
            if track := self._create_track(stream, output, container_format):
                track.stream.metadata.clear()
                track.stream.metadata.update(
                    {
                        key: sanitize_text(stream.metadata[key])
                        for key in ("language", "title")
                        if key in stream.metadata
                    }
                )
                track.stream.disposition = stream.disposition
                self._tracks[stream.index] = track
        for stream in self._input.streams:
            if not isinstance(stream, AttachmentStream):
                continue
            if container_format.supports_fonts and is_font(stream):
                copy_font(stream, output)
            else:
                self.omitted_content.append("fonts" if is_font(stream) else "attached files")
        copy_chapters(self._input, output, source.start_time, time_ranges, self.audio_lead_seconds)
        copy_timecode(source.metadata.timecode, output, time_ranges)

    def write_until(self, end_time: float) -> None:
        """Write the input's packets up to `end_time`, in input seconds."""
        for packet, time in self._read_packets_until(end_time):
            self._tracks[packet.stream_index].write_packet(packet, time)
        for track in self._tracks.values():
            if isinstance(track, SubtitleWriter):
                track.write_until(end_time)

    def flush_streams(self, end_time: float) -> None:
        """Write the remaining packets. `end_time` is the end of the video, in input seconds."""
        trailing_packets = list(self._read_packets_until(end_time + _MIN_AUDIO_OVERHANG_SECONDS))
        has_audio_overhang = self._read_time > end_time + _MIN_AUDIO_OVERHANG_SECONDS
        for packet, time in trailing_packets:
            if has_audio_overhang or time < end_time:
                self._tracks[packet.stream_index].write_packet(packet, time)
        self.write_until(self._time_ranges.ranges[-1][1] + 1)
        for track in self._tracks.values():
            track.flush_packets()

    def close(self) -> None:
        self._input.close()

    def _read_packets_until(self, end_time: float) -> Iterator[tuple[AnyPacket, float]]:
        while (
            self._tracks
            and self._read_time <= end_time
            and (timed_packet := next(self._packets, None))
        ):
            packet, time = timed_packet
            has_output_track = packet.stream_index in self._tracks
            stream_type = packet.stream and packet.stream.type
            if stream_type == self._reference_stream_type and (
                has_output_track or self._reference_stream_type == "video"
            ):
                self._read_time = time
            if has_output_track:
                yield packet, time

    def _compute_audio_lead(self) -> float:
        audio_start_times = [
            float(stream.start_time * stream.time_base)
            for stream in self._input.streams.audio
            if stream.start_time is not None and stream.time_base
        ]
        video_start_time = self._source.start_time
        lead_seconds = video_start_time - min(audio_start_times, default=video_start_time)
        return (
            lead_seconds
            if self._time_ranges.is_unbounded
            and _MIN_AUDIO_OVERHANG_SECONDS < lead_seconds < _MAX_AUDIO_LEAD_SECONDS
            else 0.0
        )

    def _create_track(
        self, stream: Stream, output: OutputContainer, container_format: ContainerFormat
    ) -> _OutputTrack | None:
        assert container_format.audio_codec and container_format.subtitle_codec
        codec = stream.codec_context.codec.canonical_name if stream.codec_context else "unknown"
        if isinstance(stream, av.AudioStream):
            return self._create_audio_track(stream, codec, output, container_format)
        if codec in container_format.copyable_subtitle_codecs:
            return SubtitleCopier(stream, output, self._time_ranges, self.audio_lead_seconds)
        if codec in TEXT_SUBTITLE_CODECS:
            return SubtitleTranscoder(
                stream,  # type: ignore[arg-type]
                output,
                container_format.subtitle_codec,
                self._time_ranges,
                self.audio_lead_seconds,
            )
        self.omitted_content.append(f"{codec} subtitles")
        return None

    def _create_audio_track(
        self,
        stream: av.AudioStream,
        codec: str,
        output: OutputContainer,
        container_format: ContainerFormat,
    ) -> _OutputTrack | None:
        assert container_format.audio_codec
        if not is_decodable(stream):
            self.omitted_content.append(f"audio track {stream.index}, which can't be decoded")
            return None
        corruption_detector = self._source.audio_corruption
        is_low_rate_mp3 = codec == "mp3" and stream.codec_context.rate < _MIN_MP3_SAMPLE_RATE_HZ
        if (
            codec in container_format.copyable_audio_codecs
            and self._time_ranges.is_unbounded
            and not is_low_rate_mp3
        ):
            return AudioCopier(stream, output, self.audio_lead_seconds, corruption_detector)
        track = AudioTranscoder(
            stream,
            output,
            container_format.audio_codec,
            self._time_ranges,
            self.audio_lead_seconds,
            corruption_detector,
        )
        if track.is_downmixed:
            channel_count = stream.codec_context.channels
            self.omitted_content.append(
                f"{channel_count} separate channels, which are downmixed to stereo"
            )
        return track
