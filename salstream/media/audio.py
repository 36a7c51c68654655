"""Audio decoding and resampling, for corruption checks, loudness measurement and transcoding."""

from collections.abc import Iterable, Iterator

import av
import numpy as np

from salstream.arrays import Array
from salstream.media.container import AnyPacket
from salstream.media.time_ranges import TimeRanges

_WARM_UP_SECONDS = 1.0
# Samples are inserted or dropped only if a timestamp deviates by at least this much.
_MAX_JITTER_SECONDS = 0.02


def is_decodable(stream: av.AudioStream) -> bool:
    """Return True if `stream` has a decoder, a sample rate and at least one channel."""
    decoder = stream.codec_context
    return decoder is not None and bool(decoder.rate and decoder.channels)


def is_audio_needed(time: float, time_ranges: TimeRanges) -> bool:
    """Return True if `time` is within `_WARM_UP_SECONDS` of one of `time_ranges`."""
    time_range = time_ranges.find_at_or_after(time - _WARM_UP_SECONDS)
    return time_ranges.is_unbounded or (
        time_range is not None and time >= time_range[0] - _WARM_UP_SECONDS
    )


def decode_audio(stream: av.AudioStream, packet: AnyPacket) -> list[av.AudioFrame] | None:
    """Return the frames decoded from `packet`, or None if it is corrupt."""
    try:
        return stream.codec_context.decode(packet)
    except av.FFmpegError:
        return None


class AudioConverter:
    """Converts a track to `sample_rate` and its initial layout, even across format changes."""

    def __init__(self, stream: av.AudioStream, sample_rate: int) -> None:
        self.layout, self._sample_rate = stream.codec_context.layout, sample_rate
        self._resampler: av.AudioResampler | None = None
        self._time_base = float(stream.time_base or 1)
        self._input_format: object = None
        self._last_end_time: float | None = None  # in seconds, of the last converted samples

    def convert_frames(
        self, frames: Iterable[av.AudioFrame], packet: AnyPacket, time: float
    ) -> Iterator[tuple[float, Array]]:
        """Yield (start time, samples) for the `frames` decoded from `packet`, which is at `time`.

        Times are in seconds. The samples are float32, of shape (channel count, sample count).
        """
        for frame in frames:
            if frame.pts is not None and packet.pts is not None:
                start_time = time + (frame.pts - packet.pts) * self._time_base
            else:
                start_time = time if self._last_end_time is None else self._last_end_time
            if (
                self._last_end_time is not None
                and abs(start_time - self._last_end_time) < _MAX_JITTER_SECONDS
            ):
                start_time = self._last_end_time
            for samples in self._resample_frame(frame):
                yield start_time, samples
                start_time = self._last_end_time = start_time + samples.shape[1] / self._sample_rate

    def _resample_frame(self, frame: av.AudioFrame) -> Iterator[Array]:
        input_format = frame.format.name, frame.layout.name, frame.rate
        if self._resampler is None or input_format != self._input_format:
            self._resampler, self._input_format = (
                av.AudioResampler("flt", self.layout, self._sample_rate),
                input_format,
            )
        frame.pts = None
        for resampled_frame in self._resampler.resample(frame):
            samples = resampled_frame.to_ndarray().reshape(-1, self.layout.nb_channels).T
            # A corrupt packet can decode to arbitrarily large values or to NaN.
            if not np.abs(samples).max(initial=0) <= 4:
                samples = np.nan_to_num(samples).clip(-4, 4)
            yield samples
