"""Detects truncation and corrupt video or audio packets, which FFmpeg mostly skips silently."""

from pathlib import Path

import av
from av.container import InputContainer

from salstream.errors import DamagedInputError, InputError, describe_error
from salstream.media.audio import decode_audio, is_audio_needed
from salstream.media.container import AnyPacket, is_broadcast
from salstream.media.decoding.transport_stream import has_sync_loss
from salstream.media.time_ranges import TimeRanges

_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")


class CorruptionDetector:
    """Collects evidence of truncation and corruption while a file is read."""

    def __init__(self, path: Path, container: InputContainer) -> None:
        self._path, self._container, self._initial_file_size = path, container, container.size or 0
        self._format_name = container.format.name.split(",")[0]
        try:
            self._is_truncated = _is_file_truncated(path, container, self._format_name)
        except OSError as error:
            raise InputError(f"{path}: {describe_error(error)}") from error
        # A broadcast capture can be cut or concatenated mid-packet, so an incomplete packet does
        # not imply corruption.
        self._has_reliable_packets = not is_broadcast(container)
        self._declared_seconds = (container.duration or 0) / av.time_base
        self._next_position = self._skipped_bytes = 0
        self._max_video_time = float("nan")
        self._previous_packet: tuple[int, float] | None = None  # (byte offset, DTS in seconds)
        self._lost_seconds = 0.0
        self._lost_frame_count = 0
        self._has_corrupt_packet = self._has_skipped_bytes = self._has_sync_loss = False
        self._frame_count_seconds = max(
            float(stream.frames * (stream.time_base or 0)) for stream in container.streams.video
        )

    def record_packet(self, packet: AnyPacket, frame_duration: float) -> None:
        """Check `packet` for its corruption flag and for data skipped before it.

        The Matroska demuxer silently resynchronizes at the next valid cluster, which appears as a
        jump in both byte position and time. `frame_duration` is in seconds.
        """
        if packet.pos is not None:
            self._skipped_bytes += (
                max(packet.pos - self._next_position - 256, 0) if self._next_position else 0
            )
            self._has_skipped_bytes |= self._skipped_bytes > 0
            self._next_position = max(self._next_position, packet.pos) + packet.size
        self._has_corrupt_packet |= packet.is_corrupt and self._has_reliable_packets
        if not isinstance(packet.stream, av.VideoStream) or packet.pts is None:
            return
        if self._format_name == "mpegts":
            self._check_sync_loss(packet, frame_duration)
        time = packet.pts * float(packet.time_base)
        if (
            self._format_name == "matroska"
            and self._skipped_bytes
            and time - self._max_video_time > 4.5 * frame_duration
        ):
            self._lost_seconds += time - self._max_video_time - frame_duration
        self._skipped_bytes, self._max_video_time = 0, max(time, self._max_video_time)

    def _check_sync_loss(self, packet: AnyPacket, frame_duration: float) -> None:
        """Record overwritten bytes before `packet`.

        A timestamp gap alone does not imply corruption, because valid concatenated files have one.
        """
        if packet.pos is None or packet.dts is None:
            return
        time = packet.dts * float(packet.time_base)
        previous_offset, previous_time = self._previous_packet or (packet.pos, time)
        self._previous_packet = packet.pos, time
        try:
            if has_sync_loss(self._path, previous_offset, packet.pos):
                self._lost_seconds += max(time - previous_time - frame_duration, 0)
                self._has_sync_loss = True
        except OSError as error:
            raise InputError(f"{self._path}: {describe_error(error)}") from error

    def record_seek(self) -> None:
        self._previous_packet = None
        self._next_position, self._skipped_bytes, self._max_video_time = 0, 0, float("nan")

    @property
    def has_corruption(self) -> bool:
        """True if corruption has been found or is suspected.

        Whether bytes skipped in an AVI file contained frames is known only at the end of the file.
        """
        has_avi_gap = self._has_skipped_bytes and self._format_name == "avi"
        return bool(
            self._lost_seconds
            or self._lost_frame_count
            or self._has_corrupt_packet
            or self._has_sync_loss
            or has_avi_gap
        )

    def has_file_shrunk(self) -> bool:
        """Return True if the file is smaller than when it was opened.

        The header is checked only on opening, and most demuxers report a normal end of file.
        """
        return (self._container.size or 0) < self._initial_file_size

    def record_lost_frame(self, *, before_first: bool = False) -> None:
        self._lost_frame_count += self._has_reliable_packets or not before_first

    def record_truncation(self) -> None:
        self._is_truncated = True

    def get_error(self, end_time: float, *, reached_end: bool) -> DamagedInputError | None:
        """Return an error that describes the corruption found, or None.

        `end_time` is the end of the last decoded frame in seconds, and `reached_end` is True if the
        file was read to its end.
        """
        problems = []
        if (self._is_truncated and reached_end) or self.has_file_shrunk():
            missing_seconds = self._declared_seconds - end_time
            problems.append(
                f"the last {missing_seconds:.1f} s of {self._declared_seconds:.1f} s are missing"
                if missing_seconds >= 0.05
                else f"data is missing, and {end_time:.1f} s could be read"
            )
        # AVI has no timestamps: frames after skipped bytes shift earlier, so the video ends early.
        ended_early = (
            self._format_name == "avi"
            and self._has_skipped_bytes
            and reached_end
            and not self._is_truncated
        )
        lost_seconds = self._frame_count_seconds - end_time if ended_early else self._lost_seconds
        if lost_seconds > 0.1:
            problems.append(f"{lost_seconds:.1f} s in the middle are missing")
        # `DiscontinuityCorrector` removes a long timestamp gap, so the missing duration is unknown.
        elif self._has_sync_loss:
            problems.append("data in the middle is missing")
        if self._lost_frame_count:
            noun = "frames" if self._lost_frame_count > 1 else "frame"
            problems.append(f"{self._lost_frame_count} {noun} could not be decoded completely")
        if self._has_corrupt_packet and not problems:
            problems.append(f"a packet is incomplete, in {end_time:.1f} s that were read")
        if not problems:
            return None
        return DamagedInputError(f"{self._path}: truncated or corrupt: {'; '.join(problems)}")


def _is_file_truncated(path: Path, container: InputContainer, format_name: str) -> bool:
    """Return True if `path` is shorter than its header declares, or is a GIF without a trailer.

    The declared frame count is not used, because it is often wrong in valid files.
    """
    file_size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(128)
        file.seek(max(file_size - 16, 0))
        trailer = file.read()
    if format_name == "mov":
        last_entries = [
            entry for stream in container.streams for entry in stream.index_entries[-1:]
        ]
        return any(entry.pos + entry.size > file_size for entry in last_entries)
    if format_name == "avi":
        return file_size + 1 < 8 + int.from_bytes(header[4:8], "little") < 2**32 - 1
    if format_name == "gif":
        return b"\0;" not in trailer
    if format_name == "matroska" and 0 <= (offset := header.find(_MATROSKA_SEGMENT_ID)) < 100:
        # In an EBML variable-length integer, the first set bit gives the width in bytes, and a
        # value of all ones means an unknown length.
        length_bytes = 9 - header[offset + 4].bit_length()
        unknown_length = (1 << 7 * length_bytes) - 1
        segment_length = (
            int.from_bytes(header[offset + 4 : offset + 4 + length_bytes]) & unknown_length
        )
        return (
            segment_length != unknown_length
            and offset + 4 + length_bytes + segment_length > file_size
        )
    return False


class AudioCorruptionDetector:
    """Counts corrupt audio packets that lie between valid ones.

    Leading and trailing ones are ignored, because valid files can start and end mid-packet.
    """

    def __init__(self, path: Path, time_ranges: TimeRanges) -> None:
        self._path, self._time_ranges = path, time_ranges
        self._pending_corrupt_counts: dict[int, int] = {}
        self._corrupt_packet_count = 0

    def decode_packet(
        self, stream: av.AudioStream, packet: AnyPacket, time: float
    ) -> list[av.AudioFrame] | None:
        """Return the frames of `packet`, or None if it is corrupt or `time` needs no audio."""
        stream_index = stream.index
        if not is_audio_needed(time, self._time_ranges):
            # Decoding resumes mid-stream, where leading packets may fail to decode.
            self._pending_corrupt_counts.pop(stream_index, None)
            return None
        frames = decode_audio(stream, packet)
        if frames is not None:
            self._corrupt_packet_count += self._pending_corrupt_counts.get(stream_index, 0)
            self._pending_corrupt_counts[stream_index] = 0
        elif stream_index in self._pending_corrupt_counts:
            self._pending_corrupt_counts[stream_index] += 1
        return frames

    def get_error(self) -> DamagedInputError | None:
        if not self._corrupt_packet_count:
            return None
        return DamagedInputError(
            f"{self._path}: corrupt: {self._corrupt_packet_count} of its audio packets "
            "could not be decoded"
        )
