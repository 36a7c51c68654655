"""Reads frame and packet times by demuxing, without decoding."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import av
from av.container import InputContainer

from salstream.media.container import AnyPacket, open_container, select_video_stream
from salstream.media.decoding.discontinuities import DiscontinuityCorrector
from salstream.media.decoding.metadata import read_metadata
from salstream.media.decoding.seeking import SeekPoint, read_packets_with_seeks


def read_frame_times(path: Path) -> list[float]:
    """Return the time of each frame of `path`, in seconds from the first frame.

    Packets are counted because the header's frame count is often wrong, whereas the packet count is
    wrong only in a corrupt file.
    """
    timestamps: list[int | None] = []
    with open_container(path) as container:
        video = select_video_stream(container, path)
        frame_duration, time_base = (
            float(1 / read_metadata(container, video).frame_rate),
            video.time_base or 0,
        )
        with suppress(av.FFmpegError):  # `VideoReader` reports corruption
            for packet in DiscontinuityCorrector(container).read_corrected_packets():
                if packet.stream_index == video.index and packet.size and not packet.is_discard:
                    timestamps.append(packet.pts)
    unique_timestamps = sorted({timestamp for timestamp in timestamps if timestamp is not None})
    if len(unique_timestamps) < len(timestamps):
        return [index * frame_duration for index in range(len(timestamps))]
    return [
        float((timestamp - unique_timestamps[0]) * time_base) for timestamp in unique_timestamps
    ]


def read_timed_packets(
    container: InputContainer, start_time: float, seek_points: Iterable[SeekPoint]
) -> Iterator[tuple[AnyPacket, float]]:
    """Yield (packet, seconds since `start_time`) for all streams, seeking at `seek_points`.

    `start_time` and `seek_points` are those of the `VideoReader` that reads the same file.
    """
    video = select_video_stream(container, container.name)
    time_bases = [float(stream.time_base or 1) for stream in container.streams]
    next_times: dict[int, float] = {}
    with suppress(av.FFmpegError):  # `VideoReader` reports corruption
        for packet in read_packets_with_seeks(
            deque(seek_points), video, DiscontinuityCorrector(container)
        ):
            if isinstance(packet, int):
                continue
            index, timestamp = packet.stream_index, packet.dts if packet.pts is None else packet.pts
            time = (
                next_times.get(index, 0.0)
                if timestamp is None
                else timestamp * time_bases[index] - start_time
            )
            next_times[index] = time + (packet.duration or 0) * time_bases[index]
            yield packet, time
