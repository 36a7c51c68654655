"""Removes timestamp discontinuities, so that all packets of a file share a continuous timeline."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import av
from av.container import InputContainer

from salstream.media.container import AnyPacket, demux_packets, is_broadcast

# A larger step is treated as an invalid timestamp. It could overflow the time fields of an MP4.
MAX_TIMESTAMP_STEP_SECONDS = 3 * 3600
_STEP_TOLERANCE_SECONDS = 0.5
_MAX_BROADCAST_STEP_SECONDS = 10.0
_MAX_TRUSTED_DURATION_SECONDS = 0.1  # packet durations are estimates in some formats
_MAX_PENDING_PACKETS = 256


def get_continuous_step_range(container: InputContainer) -> tuple[float, float]:
    """Return the (min, max) timestamp step in seconds that never counts as a discontinuity."""
    max_step = (
        _MAX_BROADCAST_STEP_SECONDS if is_broadcast(container) else MAX_TIMESTAMP_STEP_SECONDS
    )
    return -_STEP_TOLERANCE_SECONDS / 2, max_step


class _StreamState(NamedTuple):
    """The offset, corrected DTS, duration and DTS step of a stream's last packet, in seconds."""

    offset: float
    time: float
    duration: float
    step: float


class DiscontinuityCorrector:
    """Removes the timestamp jumps caused by concatenated recordings or a clock reset.

    All streams share the same offsets, which preserves audio-video synchronization.
    """

    def __init__(self, container: InputContainer) -> None:
        self._container, self._is_broadcast = container, is_broadcast(container)
        # Cached, because `packet.time_base` creates a Fraction, which is slower than demuxing.
        self._time_bases = [float(stream.time_base or 1) for stream in container.streams]
        self._offsets = deque([0.0], maxlen=8)
        self._stream_states: dict[int, _StreamState] = {}
        self._max_time = math.inf  # latest corrected DTS of any stream; infinite until the first

    @property
    def has_discontinuity(self) -> bool:
        return len(self._offsets) > 1

    def read_corrected_packets(self) -> Iterator[AnyPacket]:
        """Yield the packets from the container's current position, with corrected timestamps.

        The PTS of a subtitle or a reordered frame can jump before the DTS of any stream does. Such
        a packet is buffered until a DTS jumps and the offset is known.
        """
        self._stream_states, self._max_time = {}, math.inf
        pending: deque[tuple[AnyPacket, float]] = deque()
        for packet in demux_packets(self._container):
            if packet.size:
                pending.append((packet, self._update_stream_offset(packet)))
            while pending and (
                len(pending) > _MAX_PENDING_PACKETS or self._has_pts_offset(*pending[0])
            ):
                yield self._correct_packet(*pending.popleft())
        for packet, offset in pending:
            yield self._correct_packet(packet, offset)

    def _get_time_base(self, packet: AnyPacket) -> float:
        return self._time_bases[packet.stream_index]

    def _get_duration(self, packet: AnyPacket) -> float:
        return (packet.duration or 0) * self._get_time_base(packet)

    def _update_stream_offset(self, packet: AnyPacket) -> float:
        """Update the state of the stream of `packet`, and return its DTS offset in seconds."""
        previous = self._stream_states.get(packet.stream_index)
        offset = previous.offset if previous else self._offsets[-1]
        if not isinstance(packet.stream, av.VideoStream | av.AudioStream):
            return offset
        if packet.dts is None:
            if packet.pts is not None and self._max_time == math.inf:
                self._max_time = packet.pts * self._get_time_base(packet)
            return offset
        time = packet.dts * self._get_time_base(packet)
        duration = min(self._get_duration(packet), _MAX_TRUSTED_DURATION_SECONDS)
        if time + offset > self._max_time + MAX_TIMESTAMP_STEP_SECONDS:
            offset = self._resolve_large_jump(time, previous)
        elif (
            previous
            and abs(time + offset - previous.time - previous.duration) > _STEP_TOLERANCE_SECONDS
        ):
            offset = self._resolve_step(time, duration, previous)
        time += offset
        self._stream_states[packet.stream_index] = _StreamState(
            offset, time, duration, time - previous.time if previous else duration
        )
        self._max_time = time if self._max_time == math.inf else max(self._max_time, time)
        return offset

    def _resolve_step(self, time: float, duration: float, previous: _StreamState) -> float:
        """Return the offset after a DTS step that exceeds `_STEP_TOLERANCE_SECONDS`."""
        continuous_offset = previous.time + previous.duration - time
        for offset in reversed(self._offsets):
            if abs(offset - continuous_offset) <= _STEP_TOLERANCE_SECONDS:
                return offset
        step = previous.offset - continuous_offset
        if step < -_STEP_TOLERANCE_SECONDS - duration or (
            self._is_broadcast and step > _MAX_BROADCAST_STEP_SECONDS
        ):
            self._offsets.append(continuous_offset)
            return continuous_offset
        return previous.offset

    def _resolve_large_jump(self, time: float, previous: _StreamState | None) -> float:
        """Return the offset after a forward jump that exceeds `MAX_TIMESTAMP_STEP_SECONDS`."""
        continuous_offset = (
            previous.time + max(previous.step, previous.duration) if previous else self._max_time
        ) - time
        for offset in reversed(self._offsets):
            if abs(offset - continuous_offset) <= _MAX_BROADCAST_STEP_SECONDS:
                return offset
        self._offsets.append(continuous_offset)
        return continuous_offset

    def _find_pts_offset(self, packet: AnyPacket, offset: float) -> float | None:
        """Return the offset for the PTS of `packet`, preferring its DTS `offset`.

        Returns None if no known offset brings the PTS within `MAX_TIMESTAMP_STEP_SECONDS` of
        `_max_time`.
        """
        time = -math.inf if packet.pts is None else packet.pts * self._get_time_base(packet)
        if time + offset <= self._max_time + MAX_TIMESTAMP_STEP_SECONDS:
            return offset
        candidates = (
            candidate
            for candidate in reversed(self._offsets)
            if abs(time + candidate - self._max_time) <= MAX_TIMESTAMP_STEP_SECONDS
        )
        return next(candidates, None)

    def _has_pts_offset(self, packet: AnyPacket, offset: float) -> bool:
        return self._find_pts_offset(packet, offset) is not None

    def _correct_packet(self, packet: AnyPacket, offset: float) -> AnyPacket:
        pts_offset = self._find_pts_offset(packet, offset)
        if offset and packet.dts is not None:
            packet.dts += round(offset / self._get_time_base(packet))
        if pts_offset is None:
            packet.pts = packet.dts = (
                packet.dts if packet.stream_index in self._stream_states else None
            )
        elif pts_offset and packet.pts is not None:
            packet.pts += round(pts_offset / self._get_time_base(packet))
        if (
            packet.stream_index in self._stream_states
            and self._get_duration(packet) > MAX_TIMESTAMP_STEP_SECONDS
        ):
            packet.duration = 0
        return packet
