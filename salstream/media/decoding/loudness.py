"""Measures audio loudness over time, for voice activity detection."""

import math
from array import array
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.stream import Disposition
from numpy.lib.stride_tricks import sliding_window_view

from salstream.arrays import Array
from salstream.media.audio import AudioConverter, decode_audio, is_audio_needed, is_decodable
from salstream.media.container import open_container
from salstream.media.decoding.packet_times import read_timed_packets
from salstream.media.decoding.reader import VideoReader
from salstream.media.time_ranges import TimeRanges

LOUDNESS_RATE_HZ = 100
SILENCE_DB = -100.0
_SAMPLE_RATE_HZ = 16_000
_HOP_SAMPLES = _SAMPLE_RATE_HZ // LOUDNESS_RATE_HZ
_HANN_WINDOW = np.hanning(2 * _HOP_SAMPLES + 1)[:-1].astype(np.float32)
_FREQUENCIES_HZ = np.fft.rfftfreq(len(_HANN_WINDOW), 1 / _SAMPLE_RATE_HZ)
_SPEECH_BAND_MASK = (_FREQUENCIES_HZ >= 300) & (_FREQUENCIES_HZ <= 3400)  # telephone voice band
_BATCH_SAMPLES = 2 * _SAMPLE_RATE_HZ


@dataclass(frozen=True)
class Loudness:
    """Audio levels in dBFS, from the mean power of the channels. A full-scale sine is -3 dB.

    Element `i` covers the 20 ms centered on `start + i / LOUDNESS_RATE_HZ`, on the timeline of
    `Frame.time`. Gaps in the audio and between time ranges have the value `SILENCE_DB`.
    """

    start: float
    overall_db: Array
    """Level of the band up to 8 kHz."""
    speech_db: Array
    """Level of the band from 300 to 3,400 Hz."""

    @property
    def times(self) -> Array:
        return self.start + np.arange(len(self.overall_db)) / LOUDNESS_RATE_HZ

    def interpolate_levels(self, times: Array) -> tuple[Array, Array]:
        """Return (overall, speech) levels in dB, linearly interpolated at `times` in seconds."""
        overall_db, speech_db = (
            np.interp(times, self.times, levels, SILENCE_DB, SILENCE_DB)
            for levels in (self.overall_db, self.speech_db)
        )
        return overall_db, speech_db


def measure_loudness(path: Path, time_ranges: TimeRanges | None = None) -> Loudness | None:
    """Return the loudness of the default audio track, or None if `time_ranges` have no audio."""
    time_ranges = time_ranges or TimeRanges()
    with VideoReader(path, time_ranges, report_corruption=False) as reader:
        if not reader.metadata.audio_tracks:
            return None
        with closing(reader.read_frames()) as frames:
            next(frames)  # sets `reader.start_time`
    with open_container(path) as container:
        tracks = filter(is_decodable, container.streams.audio)
        track: av.AudioStream = min(
            tracks, key=lambda stream: not stream.disposition & Disposition.default
        )
        converter, meter = AudioConverter(track, _SAMPLE_RATE_HZ), _LoudnessMeter(time_ranges)
        for packet, time in read_timed_packets(container, reader.start_time, reader.seek_points):
            if packet.stream_index != track.index:
                continue
            if time > time_ranges.ranges[-1][1] + 1:
                break
            if is_audio_needed(time, time_ranges):
                for start_time, samples in converter.convert_frames(
                    decode_audio(track, packet) or [], packet, time
                ):
                    meter.add_samples(start_time, samples)
    return meter.compute_loudness()


class _LoudnessMeter:
    """Computes levels in batches of `_BATCH_SAMPLES`, so that the samples need not be stored."""

    def __init__(self, time_ranges: TimeRanges) -> None:
        self._time_ranges, self._start_time = time_ranges, time_ranges.ranges[0][0]
        self._overall_db, self._speech_db = array("f"), array("f")
        self._chunks: list[Array] = []
        self._buffer_start = self._buffer_end = 0  # sample indices from `_start_time`

    def add_samples(self, time: float, samples: Array) -> None:
        sample_index = round((time - self._start_time) * _SAMPLE_RATE_HZ)
        if not self._chunks or abs(sample_index - self._buffer_end) > 1:
            self._flush_buffer()
            padding_count = _HOP_SAMPLES + sample_index % _HOP_SAMPLES
            self._chunks = [np.zeros((len(samples), padding_count), np.float32)]
            self._buffer_start, self._buffer_end = sample_index - padding_count, sample_index
        self._chunks.append(samples)
        self._buffer_end += samples.shape[1]
        if self._buffer_end - self._buffer_start > _BATCH_SAMPLES:
            self._measure_buffer()

    def compute_loudness(self) -> Loudness | None:
        self._flush_buffer()
        if not self._overall_db:
            return None
        overall_db, speech_db = (
            np.frombuffer(levels, np.float32) for levels in (self._overall_db, self._speech_db)
        )
        return Loudness(self._start_time, overall_db, speech_db)

    def _flush_buffer(self) -> None:
        if self._chunks:
            self._chunks.append(np.zeros((len(self._chunks[0]), _HOP_SAMPLES), np.float32))
            self._measure_buffer()

    def _measure_buffer(self) -> None:
        samples = np.concatenate(self._chunks, axis=1)
        windows = sliding_window_view(samples, len(_HANN_WINDOW), axis=1)[:, ::_HOP_SAMPLES]
        power = (np.abs(np.fft.rfft(windows * _HANN_WINDOW)) ** 2).mean(axis=0)
        power *= 2 / (len(_HANN_WINDOW) * np.square(_HANN_WINDOW).sum())
        band_power = np.stack(
            [power[:, 1:].sum(axis=1), power[:, _SPEECH_BAND_MASK].sum(axis=1)], axis=1
        )
        levels = 10 * np.log10(np.maximum(band_power, 10 ** (SILENCE_DB / 10)))
        for index, (overall_db, speech_db) in enumerate(
            levels.tolist(), self._buffer_start // _HOP_SAMPLES + 1
        ):
            self._append_levels(index, overall_db, speech_db)
        self._chunks = [samples[:, len(levels) * _HOP_SAMPLES :]]
        self._buffer_start += len(levels) * _HOP_SAMPLES

    def _append_levels(self, index: int, overall_db: float, speech_db: float) -> None:
        time = self._start_time + index / LOUDNESS_RATE_HZ
        start, _ = self._time_ranges.find_at_or_after(time) or (math.inf, math.inf)
        if time >= start and (gap_count := index - len(self._overall_db)) >= 0:
            for levels, level in ((self._overall_db, overall_db), (self._speech_db, speech_db)):
                if gap_count:
                    levels.extend(array("f", [SILENCE_DB]) * gap_count)
                levels.append(level)
