"""Drops the video packets that are not needed to decode the requested time ranges."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from salstream.media.container import AnyPacket
from salstream.media.decoding.frame_timing import FrameTimer
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS, TimeRange, TimeRanges

_MAX_BUFFERED_BYTES = 64 << 20


@dataclass(frozen=True)
class DecoderFlush:
    """Requests that the decoder be drained, before a gap or at the end of the stream."""

    skipped_frames: int = 0


def select_packets_to_decode(
    packets: Iterable[AnyPacket | int], time_ranges: TimeRanges, frame_timer: FrameTimer
) -> Iterator[AnyPacket | DecoderFlush]:
    """Yield the packets needed to decode `time_ranges`, and a `DecoderFlush` at each gap.

    An integer in `packets` is the number of frames that the following seek skips.
    """
    # Packets since the last keyframe, which are needed if a time range starts among them.
    buffered: list[AnyPacket] = []
    skipped_count = buffered_bytes = 0
    keyframe_time = max_yielded_time = -math.inf
    pending_range = None
    for packet in packets:
        if isinstance(packet, int):
            yield DecoderFlush()
            skipped_count += packet + sum(
                not buffered_packet.is_discard for buffered_packet in buffered
            )
            buffered, buffered_bytes = [], 0
            continue
        time = -math.inf if packet.pts is None else packet.pts * frame_timer.time_base
        next_range = (
            None
            if frame_timer.start_time is None
            else _find_range_after_gap(time - frame_timer.start_time, time_ranges)
        )
        # Packets are in decode order, so a frame of the next gap can precede frames of a range.
        if next_range and time > max_yielded_time and (next_range == pending_range or not buffered):
            pending_range = next_range
            if packet.is_keyframe and time > keyframe_time:
                skipped_count += sum(not buffered_packet.is_discard for buffered_packet in buffered)
                buffered, buffered_bytes, keyframe_time = [], 0, time
            if skipped_count and time < keyframe_time:
                skipped_count += 1  # it references frames before the keyframe
                continue
            if buffered_bytes < _MAX_BUFFERED_BYTES:
                buffered.append(packet)
                buffered_bytes += packet.size
                continue
        if skipped_count:
            yield DecoderFlush(skipped_count)
        yield from [*buffered, packet]
        buffered, skipped_count, buffered_bytes, max_yielded_time = (
            [],
            0,
            0,
            max(max_yielded_time, time),
        )
    if skipped_count:
        yield DecoderFlush(skipped_count)
    yield from buffered
    yield DecoderFlush()


def _find_range_after_gap(time: float, time_ranges: TimeRanges) -> TimeRange | None:
    """Return the next range if `time` lies in the gap before it, or else None."""
    time_range = time_ranges.find_at_or_after(time)
    return time_range if time_range and time < time_range[0] - TIME_TOLERANCE_SECONDS else None
