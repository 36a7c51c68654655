"""Estimates read progress, including for files whose header has no duration."""

import math

import av
from av.container import InputContainer

from salstream.media.container import AnyPacket, is_broadcast
from salstream.media.decoding.discontinuities import DiscontinuityCorrector
from salstream.media.time_ranges import TimeRanges

# The header's duration is treated as wrong if the video exceeds it by more than this.
_MAX_OVERRUN_SECONDS = 1.0


class ReadProgress:
    def __init__(
        self, container: InputContainer, time_ranges: TimeRanges, corrector: DiscontinuityCorrector
    ) -> None:
        self._time_ranges, self._corrector = time_ranges, corrector
        self._declared_seconds = (container.duration or 0) / av.time_base
        # The duration of a broadcast format is its last timestamp minus its first, regardless of
        # discontinuities.
        self._is_duration_unreliable = is_broadcast(container)
        self._file_size = container.size or 0
        self._first_position: int | None = None
        self._position = 0
        self._time = time_ranges.ranges[0][0]
        self.fraction = 0.0
        """Fraction of the time ranges that has been read, in [0, 1]. It never decreases."""

    @property
    def expected_seconds(self) -> float | None:
        if (
            self._corrector.has_discontinuity
            or self._time > self._declared_seconds + _MAX_OVERRUN_SECONDS
        ):
            return None
        return self._sum_durations_until(self._declared_seconds) or None

    def record_packet(self, packet: AnyPacket) -> None:
        self._position = max(self._position, packet.pos or 0)

    def record_frame(self, end_time: float) -> None:
        self._time, expected_seconds = end_time, self.expected_seconds
        if self._first_position is None:
            self._first_position = self._position
        byte_fraction = (self._position - self._first_position) / max(
            self._file_size - self._first_position, 1
        )
        time_fraction = self._sum_durations_until(end_time) / (
            expected_seconds or self._sum_durations_until(math.inf)
        )
        if expected_seconds is None:
            # Reading stops at the end of the time ranges or of the file, whichever is first.
            fraction = max(time_fraction, byte_fraction)
        else:
            fraction = (
                byte_fraction
                if self._is_duration_unreliable and self._time_ranges.is_unbounded
                else time_fraction
            )
        self.fraction = min(max(self.fraction, fraction), 1.0)

    def _sum_durations_until(self, time: float) -> float:
        return sum(max(min(end, time) - start, 0) for start, end in self._time_ranges.ranges)
