"""Seeks across long gaps before and between time ranges, while preserving frame indices."""

import math
import threading
from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer
from av.stream import Discard
from av.subtitles.stream import SubtitleStream

from salstream.media.container import (
    AnyPacket,
    demux_packets,
    get_packet_duration,
    is_broadcast,
    open_container,
)
from salstream.media.decoding.discontinuities import (
    DiscontinuityCorrector,
    get_continuous_step_range,
)
from salstream.media.decoding.metadata import read_metadata
from salstream.media.time_ranges import TimeRanges

# FFmpeg's muxers interleave audio up to 10 s away from the corresponding video.
_SEEK_MARGIN_SECONDS = 15.0
_MAX_REORDERED_FRAMES = 16  # maximum distance between decode and presentation order
# After this many repeats of a timestamp, `FrameTimer` assigns times from the frame rate.
_MAX_TIMESTAMP_REPEATS = 3


class SeekPoint(NamedTuple):
    """A keyframe to seek to: its timestamp, byte position and number of preceding frames."""

    trigger_time: float
    """The seek is made at the first video packet whose DTS, in seconds, reaches this value."""
    timestamp: int
    position: int
    preceding_frame_count: int


# (timestamp, byte position or None if not a keyframe, display end). The display end is the
# timestamp until which an earlier packet, such as a subtitle, is displayed. This is a plain tuple
# because a file can have millions of frames.
_FrameEntry = tuple[int, int | None, float]


def plan_seek_points(
    path: Path,
    video: av.VideoStream,
    start_time: float,
    time_ranges: TimeRanges,
    stop: threading.Event,
    exact_indices: bool = True,
) -> list[SeekPoint]:
    """Return a seek point for each long gap before one of `time_ranges`, where seeking is safe.

    The index of MP4 and MOV lists every frame. In other formats, the skipped frames are counted by
    demuxing. The index of Matroska lists only keyframes, which is sufficient if `exact_indices` is
    False. `start_time` is the timestamp of the first frame, in seconds.
    """
    end_times = [-math.inf, *(end for _, end in time_ranges.ranges)]
    gaps = [
        (start_time + end + _SEEK_MARGIN_SECONDS, start_time + start - _SEEK_MARGIN_SECONDS)
        for end, (start, _) in zip(end_times, time_ranges.ranges, strict=False)
        if start - max(end, 0) > 2 * _SEEK_MARGIN_SECONDS
    ]
    if not gaps or not video.time_base:
        return []
    format_name = video.container.format.name
    if "mp4" in format_name and _is_indexed_until(video, gaps[-1][1]):
        return list(_select_seek_points(gaps, _read_index_entries(video), video))
    # Cues are not used with subtitles, because a subtitle can start long before the keyframe.
    if "matroska" in format_name and not video.container.streams.subtitles:
        with open_container(path) as container, suppress(av.FFmpegError):
            if cue_seek_points := list(
                _find_cue_seek_points(gaps, container.streams[video.index], video, start_time)
            ):
                return (
                    list(_assign_exact_indices(cue_seek_points, path, video.index, stop))
                    if exact_indices
                    else cue_seek_points
                )
    with open_container(path) as container:
        probe_stream = container.streams[video.index]
        candidates = list(
            _select_seek_points(gaps, _scan_frame_entries(container, probe_stream, stop), video)
        )
        return [
            seek_point
            for seek_point in candidates
            if _verify_seek_point(container, probe_stream, seek_point)
        ]


def read_packets_with_seeks(
    seek_points: deque[SeekPoint], video: av.VideoStream, corrector: DiscontinuityCorrector
) -> Iterator[AnyPacket | int]:
    """Yield timestamp-corrected packets and, before each seek, the number of frames it skips.

    A seek flushes the decoders. The caller may append to `seek_points` during iteration.
    """
    packets, frame_count, target_position = corrector.read_corrected_packets(), 0, -1
    while packet := next(packets, None):
        if packet.stream_index != video.index:
            yield packet
            continue
        if target_position >= 0 and (packet.pos or 0) < target_position:
            continue
        frame_count, target_position = frame_count + (not packet.is_discard), -1
        yield packet
        if seek_points and (packet.dts or 0) * packet.time_base >= seek_points[0].trigger_time:
            seek_point = seek_points.popleft()
            if seek_point.preceding_frame_count > frame_count:
                yield seek_point.preceding_frame_count - frame_count
                _seek_to_keyframe(video, seek_point)
                packets = corrector.read_corrected_packets()
                frame_count, target_position = seek_point.preceding_frame_count, seek_point.position


def _select_seek_points(
    gaps: list[tuple[float, float]], entries: Iterable[_FrameEntry], video: av.VideoStream
) -> Iterator[SeekPoint]:
    """Yield a seek point for the last keyframe in each of `gaps`.

    Stops at the first timestamp discontinuity, which must be demuxed to be corrected.
    """
    assert video.time_base
    assert isinstance(video.container, InputContainer)
    ticks_per_second = 1 / float(video.time_base)
    min_step, max_step = (
        step * ticks_per_second for step in get_continuous_step_range(video.container)
    )
    remaining_gaps = deque(
        (trigger_time, gap_end * ticks_per_second) for trigger_time, gap_end in gaps
    )
    recent_entries: deque[_FrameEntry] = deque()
    keyframe, repeat_count = None, 0
    for frame_index, entry in enumerate(entries):
        if recent_entries:
            step = entry[0] - recent_entries[-1][0]
            repeat_count = 0 if step else repeat_count + 1
            if not min_step <= step <= max_step or repeat_count > _MAX_TIMESTAMP_REPEATS:
                break
        while entry[2] > remaining_gaps[0][1]:
            trigger_time, _ = remaining_gaps.popleft()
            if keyframe:
                yield SeekPoint(trigger_time, *keyframe)
            if not remaining_gaps:
                return
        recent_entries.append(entry)
        if len(recent_entries) > _MAX_REORDERED_FRAMES:
            timestamp, position, _ = recent_entries.popleft()
            if position is not None:
                keyframe = timestamp, position, frame_index - _MAX_REORDERED_FRAMES
    if keyframe:
        yield SeekPoint(remaining_gaps[0][0], *keyframe)


def _is_indexed_until(video: av.VideoStream, time: float) -> bool:
    """Return True if the index of `video` is complete or extends past `time`, in seconds.

    The index of a fragmented MP4 may cover only the fragments that have been read.
    """
    entries = video.index_entries
    return 0 < video.frames == len(entries) or any(
        entry.timestamp * (video.time_base or 0) > time for entry in entries[-1:]
    )


def _read_index_entries(video: av.VideoStream) -> Iterator[_FrameEntry]:
    """Yield an entry for each frame in the MP4 index of `video`."""
    assert isinstance(video.container, InputContainer)
    file_size, position = video.container.size or 0, -1
    for entry in video.index_entries:
        if not position < (position := entry.pos) < file_size:
            return  # an edit list repeats frames, or the file is truncated
        if not entry.is_discard:
            yield entry.timestamp, position if entry.is_keyframe else None, entry.timestamp


def _find_cue_seek_points(
    gaps: list[tuple[float, float]],
    probe_stream: av.stream.Stream,
    video: av.VideoStream,
    start_time: float,
) -> Iterator[SeekPoint]:
    """Yield a seek point for the last Matroska cue in each of `gaps`.

    Yields nothing if the cues are out of order, and stops at a cue that does not point to its
    keyframe. `preceding_frame_count` is estimated from the frame rate. `probe_stream` is `video`
    in a second container, so that seeking does not affect the reader.
    """
    container, time_base = probe_stream.container, float(video.time_base or 1)
    assert isinstance(container, InputContainer)
    container.seek(0)  # FFmpeg loads the cues only on the first seek
    keyframes = [(entry.timestamp, entry.pos) for entry in probe_stream.index_entries]
    max_step = get_continuous_step_range(container)[1] / time_base
    if any(
        current[1] < previous[1] or current[0] - previous[0] > max_step
        for previous, current in pairwise(keyframes)
    ):
        return
    frame_rate = float(read_metadata(container, video).frame_rate)
    for trigger_time, gap_end in gaps:
        if not 0 < (next_index := bisect(keyframes, (gap_end / time_base,))) < len(keyframes):
            return
        timestamp, _ = keyframes[next_index - 1]
        container.seek(timestamp, stream=probe_stream)
        packet = next(
            (
                packet
                for packet in demux_packets(container)
                if packet.stream_index == probe_stream.index
            ),
            None,
        )
        if not (packet and packet.is_keyframe and packet.pts == timestamp and packet.pos):
            return
        yield SeekPoint(
            trigger_time,
            timestamp,
            packet.pos,
            round((timestamp * time_base - start_time) * frame_rate),
        )


def _assign_exact_indices(
    seek_points: list[SeekPoint], path: Path, stream_index: int, stop: threading.Event
) -> Iterator[SeekPoint]:
    """Yield `seek_points` with an exact `preceding_frame_count`, obtained by counting packets.

    Packet parsing is disabled: it only provides timestamps, and would take 50% longer.
    """
    pending = deque(seek_points)
    with open_container(path, fflags="+noparse+nofillin") as container:
        for stream in container.streams:
            if stream.index != stream_index:
                stream.discard = Discard.all
        video_packets = (
            packet
            for packet in demux_packets(container)
            if packet.stream_index == stream_index and packet.size
        )
        for frame_index, packet in enumerate(video_packets):
            while pending and packet.pos == pending[0].position:
                yield pending.popleft()._replace(preceding_frame_count=frame_index)
            if not pending or stop.is_set():
                return


def _scan_frame_entries(
    container: InputContainer, video: av.stream.Stream, stop: threading.Event
) -> Iterator[_FrameEntry]:
    """Yield an entry for each frame of `video`, by demuxing without decoding."""
    for stream in container.streams:
        if stream is not video and stream.type != "subtitle":
            stream.discard = Discard.all
    stream_index, timestamp, subtitle_end = video.index, None, -math.inf
    with suppress(av.FFmpegError):
        for packet_index, packet in enumerate(demux_packets(container)):
            if stop.is_set():
                return
            if packet.stream_index != stream_index:
                if isinstance(packet.stream, SubtitleStream) and packet.pts is not None:
                    end = packet.pts * float(packet.time_base) + get_packet_duration(packet)
                    subtitle_end = max(subtitle_end, end / float(video.time_base or 1))
            elif packet.size and not packet.is_discard:
                if (dts := packet.dts) is not None:
                    timestamp = dts
                elif timestamp is None and packet.pts is not None:
                    # Matroska stores no DTS, and FFmpeg infers it only after a few frames.
                    timestamp = packet.pts
                elif timestamp is None or packet_index > _MAX_REORDERED_FRAMES:
                    return
                yield (
                    timestamp,
                    packet.pos if packet.is_keyframe else None,
                    max(timestamp, subtitle_end),
                )


def _seek_to_keyframe(video: av.stream.Stream, seek_point: SeekPoint) -> None:
    container = video.container
    assert isinstance(container, InputContainer)
    if is_broadcast(container) and container.format.name.startswith("mpeg"):
        container.seek(seek_point.position, unsupported_byte_offset=True)
    else:
        container.seek(seek_point.timestamp, stream=video)


def _verify_seek_point(
    container: InputContainer, video: av.stream.Stream, seek_point: SeekPoint
) -> bool:
    """Return True if seeking to `seek_point` reaches its keyframe.

    The index of a corrupt file can point past the keyframe.
    """
    with suppress(av.FFmpegError):
        _seek_to_keyframe(video, seek_point)
        video_packets = (
            packet for packet in demux_packets(container) if packet.stream_index == video.index
        )
        for packet in islice(video_packets, seek_point.preceding_frame_count + 1):
            if (packet.pos or 0) >= seek_point.position:
                return packet.pos == seek_point.position and packet.dts in (
                    None,
                    seek_point.timestamp,
                )
    return False
