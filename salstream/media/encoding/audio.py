"""Copies or transcodes one audio track, synchronized with the video."""

from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer

from salstream.arrays import Array
from salstream.media.audio import AudioConverter
from salstream.media.container import AnyPacket, get_packet_duration
from salstream.media.decoding.corruption import AudioCorruptionDetector
from salstream.media.encoding.channel_mapping import get_audio_encoder_options, map_channels
from salstream.media.encoding.packet_copier import PacketCopier
from salstream.media.time_ranges import TimeRanges

_MAX_SILENCE_SECONDS = 60.0
_FADE_SECONDS = 0.01
_PRIMING_SECONDS = 0.04  # audio before time 0 that a decoder needs as pre-roll


class AudioCopier:
    """Copies the packets of an entire audio track, without re-encoding.

    Each packet is also decoded, and dropped if corrupt, because browsers stop playback at the first
    corrupt packet.
    """

    def __init__(
        self,
        source: av.AudioStream,
        output: OutputContainer,
        audio_lead_seconds: float,
        corruption_detector: AudioCorruptionDetector,
    ) -> None:
        self._source, self._audio_lead_seconds, self._corruption_detector = (
            source,
            audio_lead_seconds,
            corruption_detector,
        )
        self._copier = PacketCopier(source, output)
        self.stream = self._copier.stream

    def write_packet(self, packet: AnyPacket, time: float) -> None:
        is_valid = self._corruption_detector.decode_packet(self._source, packet, time) is not None
        if (
            is_valid
            and time + get_packet_duration(packet) + self._audio_lead_seconds > -_PRIMING_SECONDS
        ):
            self._copier.copy_packet(packet, time + self._audio_lead_seconds)

    def flush_packets(self) -> None:
        """Do nothing, because no packets are buffered."""


class AudioTranscoder:
    """Re-encodes a track, trimmed sample-accurately to `time_ranges`, with silence in gaps."""

    def __init__(
        self,
        source: av.AudioStream,
        output: OutputContainer,
        codec: str,
        time_ranges: TimeRanges,
        audio_lead_seconds: float,
        corruption_detector: AudioCorruptionDetector,
    ) -> None:
        self._source, self._output, self._time_ranges, self._audio_lead_seconds = (
            source,
            output,
            time_ranges,
            audio_lead_seconds,
        )
        decoder = source.codec_context
        self._sample_rate = (
            decoder.rate if codec == "aac" and decoder.rate in (44100, 48000) else 48000
        )
        self._corruption_detector, self._converter = (
            corruption_detector,
            AudioConverter(source, self._sample_rate),
        )
        self._layout, self._mix_matrix, self.is_downmixed = map_channels(decoder.layout, codec)
        self.stream: av.AudioStream = output.add_stream(
            codec, self._sample_rate, layout=self._layout
        )  # type: ignore[assignment]
        encoder = self.stream.codec_context
        encoder.bit_rate = 80_000 * max(encoder.channels, 2)
        encoder.options.update(get_audio_encoder_options(codec, self._layout))
        self._next_sample_index = 0

    def write_packet(self, packet: AnyPacket, time: float) -> None:
        frames = self._corruption_detector.decode_packet(self._source, packet, time) or []
        for start_time, samples in self._converter.convert_frames(frames, packet, time):
            self._write_samples(
                samples if self._mix_matrix is None else self._mix_matrix @ samples, start_time
            )

    def flush_packets(self) -> None:
        if not self._next_sample_index:
            self._encode_samples(np.zeros((self.stream.codec_context.channels, 1024), np.float32))
        self._output.mux(self.stream.encode(None))

    def _write_samples(self, samples: Array, start_time: float) -> None:
        """Encode the `samples` that lie in the time ranges. The first is at `start_time`."""
        time_range = self._time_ranges.find_at_or_after(start_time)
        if time_range is None:
            return
        times = start_time + np.arange(samples.shape[1]) / self._sample_rate
        # Fade at the range boundaries, to prevent clicks between concatenated segments.
        if len(self._time_ranges.ranges) > 1:
            samples = samples * np.clip(
                np.minimum(times - time_range[0], time_range[1] - times) / _FADE_SECONDS, 0, 1
            )
        in_range_mask = (times >= time_range[0] - self._audio_lead_seconds) & (
            times < time_range[1]
        )
        if in_range_mask.any():
            sample_index = round(
                (
                    self._time_ranges.to_output_time(start_time)
                    + times[in_range_mask][0]
                    - start_time
                    + self._audio_lead_seconds
                )
                * self._sample_rate
            )
            gap_samples = sample_index - self._next_sample_index
            if gap_samples > _MAX_SILENCE_SECONDS * self._sample_rate:
                self._next_sample_index = sample_index
            elif gap_samples > 2:
                self._encode_samples(np.zeros((len(samples), gap_samples), np.float32))
            self._encode_samples(
                samples[:, in_range_mask][:, -gap_samples if gap_samples < -2 else 0 :]
            )
        if (after_range_mask := times >= time_range[1]).any():
            self._write_samples(samples[:, after_range_mask], float(times[after_range_mask][0]))

    def _encode_samples(self, samples: Array) -> None:
        if samples.size:
            frame = av.AudioFrame.from_ndarray(
                np.ascontiguousarray(samples.T, np.float32).reshape(1, -1), "flt", self._layout
            )
            frame.rate, frame.pts, frame.time_base = (
                self._sample_rate,
                self._next_sample_index,
                Fraction(1, self._sample_rate),
            )
            self._next_sample_index += frame.samples
            self._output.mux(self.stream.encode(frame))
