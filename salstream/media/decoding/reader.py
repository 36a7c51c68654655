"""`VideoReader`, through which every video file is decoded."""

import math
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import av

from salstream.errors import DamagedInputError, InputError, describe_error
from salstream.frame import Frame
from salstream.media.audio import is_decodable
from salstream.media.captions import extract_captions
from salstream.media.container import (
    AnyPacket,
    create_decode_error,
    open_container,
    select_video_stream,
)
from salstream.media.decoding.corruption import AudioCorruptionDetector, CorruptionDetector
from salstream.media.decoding.discontinuities import (
    MAX_TIMESTAMP_STEP_SECONDS,
    DiscontinuityCorrector,
)
from salstream.media.decoding.frame_timing import FrameTimer
from salstream.media.decoding.metadata import read_metadata
from salstream.media.decoding.normalizer import FrameNormalizer, deinterlace_frames
from salstream.media.decoding.packet_filter import DecoderFlush, select_packets_to_decode
from salstream.media.decoding.progress import ReadProgress
from salstream.media.decoding.seeking import SeekPoint, plan_seek_points, read_packets_with_seeks
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS, TimeRanges

_MIN_OVERLAP_SECONDS = 0.1


class VideoReader:
    """A frame source that decodes a video file to display-ready frames.

    `DamagedInputError` is raised on exit from the `with` block, after all decodable frames, so that
    outputs staged inside the block are kept.

    Parameters
    ----------
    path : Path
        The video file.
    time_ranges : TimeRanges, optional
        The ranges to read, in seconds from the first frame. By default, the entire file.
    report_corruption : bool
        Whether to raise `DamagedInputError`. Pass False for a second pass or a looping file.
    exact_indices : bool
        If False, the number of frames skipped by a seek may be estimated from the frame rate.
    seek_points : list of SeekPoint, optional
        The result of another reader's `find_seek_points`, used instead of planning seeks.

    Raises
    ------
    InputError
        If `path` cannot be opened or has no usable video stream.
    """

    is_live = False

    def __init__(
        self,
        path: Path,
        time_ranges: TimeRanges | None = None,
        *,
        report_corruption: bool = True,
        exact_indices: bool = True,
        seek_points: list[SeekPoint] | None = None,
    ) -> None:
        self.path, self.time_ranges, self._report_corruption = (
            path,
            time_ranges or TimeRanges(),
            report_corruption,
        )
        self._exact_indices, self._precomputed_seek_points = exact_indices, seek_points
        with ExitStack() as cleanup:
            self._container = cleanup.enter_context(open_container(path))
            self._video = select_video_stream(self._container, path)
            self._corruption = CorruptionDetector(path, self._container)
            self.metadata = read_metadata(self._container, self._video)
            cleanup.pop_all()
        self.audio_corruption = AudioCorruptionDetector(path, self.time_ranges)
        self.seek_points: list[SeekPoint] = []
        """The seeks that lead to `time_ranges`. Set when the first frame is decoded."""
        self._pending_seek_points: deque[SeekPoint] = deque()
        self._corrector = DiscontinuityCorrector(self._container)
        self._read_progress = ReadProgress(self._container, self.time_ranges, self._corrector)
        self._frame_timer = FrameTimer(self._video, float(1 / self.metadata.frame_rate))
        audio_streams = filter(
            is_decodable, self._container.streams.audio if report_corruption else ()
        )
        self._checked_audio_streams = {stream.index: stream for stream in audio_streams}
        self._captions: dict[int, bytes] | None = None
        self._is_finished = False
        self._video_error: DamagedInputError | None = None
        self._next_frame_index = 0
        # (index, time, declared duration) of each frame that is buffered in the deinterlacer.
        self._pending_timings: deque[tuple[int, float, float]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self.close()
        corruption_error = self._video_error or self.audio_corruption.get_error()
        if (
            error_type is None
            and self._report_corruption
            and self._is_finished
            and corruption_error
        ):
            raise corruption_error

    def close(self) -> None:
        """Close the file and its decoder. Corruption is still raised on exit from the block."""
        self._container.close()

    @property
    def frame_rate(self) -> float:
        """The header's frame rate, for encoders and editors. Never derive frame times from it."""
        return float(self.metadata.frame_rate)

    @property
    def start_time(self) -> float:
        """Timestamp of the first displayed frame in seconds. Valid once that frame is decoded."""
        return self._frame_timer.start_time or 0.0

    @property
    def browser_offset(self) -> float:
        """A browser's `currentTime` at the first displayed frame. Valid once that is decoded.

        Browsers preserve a file's timestamps, except that a negative start time is shifted to 0.
        """
        return max(self.start_time, 0.0)

    @property
    def expected_seconds(self) -> float | None:
        """Duration of `time_ranges`, or None if the header's duration is missing or wrong."""
        return self._read_progress.expected_seconds

    @property
    def progress(self) -> float:
        """Fraction of `time_ranges` read, in [0, 1], even if the file's duration is unknown."""
        return 1.0 if self._is_finished else self._read_progress.fraction

    @property
    def has_corruption(self) -> bool:
        """True if corruption has been found so far, excluding truncation at the file's end."""
        return self._corruption.has_corruption or self.audio_corruption.get_error() is not None

    def find_seek_points(self, times: Sequence[float]) -> list[SeekPoint]:
        """Return seek points for other readers that start at `times`, in seconds.

        The result may be shorter than `times`, because not every time has a seek point.
        """
        if not times:
            return []
        with VideoReader(self.path, report_corruption=False) as reader:
            next(reader.read_frames())
            time_ranges = TimeRanges([(time, time) for time in times])
            seek_points = plan_seek_points(
                self.path, reader._video, reader.start_time, time_ranges, threading.Event()
            )
        return [seek_point._replace(trigger_time=-math.inf) for seek_point in seek_points]

    def mark_finished(self, start_time: float, corruption_error: DamagedInputError | None) -> None:
        """Record the results of other readers that read `time_ranges` instead of this one."""
        self._frame_timer.start_time = start_time
        self._video_error, self._is_finished = corruption_error, True

    def attach_writer(self) -> None:
        """Start collecting captions for a writer, and stop decoding audio.

        The writer decodes the audio through `audio_corruption`, so each packet is decoded once.
        """
        self._checked_audio_streams, self._captions = {}, {}

    def pop_captions(self, frame: Frame) -> bytes | None:
        return self._captions.pop(frame.index, None) if self._captions else None

    def read_frames(self, stop: threading.Event | None = None) -> Generator[Frame]:
        """Yield the frames in `time_ranges`, until the end or until `stop` is set.

        Raises InputError if no frame in `time_ranges` can be decoded.
        """
        normalizer, yielded_count, end, reached_end = None, 0, 0.0, True
        try:
            for av_frame, index, start, end in self._read_frame_intervals(
                stop or threading.Event()
            ):
                normalizer = normalizer or FrameNormalizer(
                    str(self.path), av_frame, self._video.sample_aspect_ratio
                )
                time_range = self.time_ranges.find_at_or_after(start)
                if time_range is None:
                    reached_end = False
                    break
                # A frame that starts before the range is included if it is still displayed within
                # the range, as in a slide show.
                if (
                    start >= time_range[0] - TIME_TOLERANCE_SECONDS
                    or end > time_range[0] + _MIN_OVERLAP_SECONDS
                ):
                    time = (
                        max(start, time_range[0])
                        if time_range[0] - start > TIME_TOLERANCE_SECONDS
                        else start
                    )
                    if self._captions is not None and (captions := extract_captions(av_frame)):
                        self._captions[index] = captions
                    self._read_progress.record_frame(min(end, time_range[1]))
                    yield Frame(
                        normalizer.normalize_frame(av_frame),
                        index,
                        time,
                        min(end, time_range[1]) - time,
                    )
                    yielded_count += 1
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path}: a frame can't be converted: {describe_error(error)}"
            ) from error
        if stop and stop.is_set():
            return
        if normalizer is None:
            raise create_decode_error(self.path, self._video)
        if not yielded_count:
            range_start, range_end = self.time_ranges.ranges[0]
            reason = (
                f"the start time, {range_start:g} s, is past its end, {end:.2f} s"
                if reached_end
                else f"it has no frame from {range_start:g} s to {range_end:g} s"
            )
            raise InputError(f"{self.path}: {reason}")
        if not self._report_corruption and self._corruption.has_file_shrunk():
            raise InputError(f"{self.path}: the file was truncated during reading")
        self._video_error = self._corruption.get_error(end, reached_end=reached_end)
        self._is_finished = True

    def _read_frame_intervals(
        self, stop: threading.Event
    ) -> Iterator[tuple[av.VideoFrame, int, float, float]]:
        """Yield (frame, index, start time, end time). A frame ends when the next one starts."""
        previous = None
        for frame in deinterlace_frames(self._decode_frames(stop)):
            index, time, declared_duration = self._pending_timings.popleft()
            if previous:
                yield *previous, time
            previous = frame, index, time
        if previous:
            yield *previous, self._get_last_frame_end(time, declared_duration)

    def _get_last_frame_end(self, time: float, declared_duration: float) -> float:
        video = self._video
        if "mp4" in self._container.format.name and video.duration and video.time_base:
            # With B-frames, an MP4 packet can have another frame's duration, but the track's
            # duration is correct.
            end = (
                float(((video.start_time or 0) + video.duration) * video.time_base)
                - self.start_time
            )
            if (
                TIME_TOLERANCE_SECONDS < end - time < MAX_TIMESTAMP_STEP_SECONDS
                and not self._corruption.get_error(time, reached_end=True)
            ):
                return end
        return time + (
            declared_duration if declared_duration > 0.002 else self._frame_timer.frame_duration
        )

    def _decode_frames(self, stop: threading.Event) -> Iterator[av.VideoFrame]:
        for packet in select_packets_to_decode(
            self._read_video_packets(stop), self.time_ranges, self._frame_timer
        ):
            try:
                frames = self._video.codec_context.decode(
                    None if isinstance(packet, DecoderFlush) else packet
                )
            except av.FFmpegError:
                self._corruption.record_lost_frame(before_first=not self._next_frame_index)
                frames = []
            for frame in frames:
                time = self._frame_timer.assign_time(frame)
                if not self._next_frame_index:
                    self.seek_points = self._precomputed_seek_points or plan_seek_points(
                        self.path,
                        self._video,
                        self.start_time,
                        self.time_ranges,
                        stop,
                        self._exact_indices,
                    )
                    self._pending_seek_points.extend(self.seek_points)
                time_range = self.time_ranges.find_at_or_after(time)
                if (
                    frame.is_corrupt
                    and time_range
                    and time >= time_range[0] - TIME_TOLERANCE_SECONDS
                ):
                    self._corruption.record_lost_frame()
                declared_duration = (frame.duration or 0) * self._frame_timer.time_base
                self._pending_timings.append((self._next_frame_index, time, declared_duration))
                self._next_frame_index += 1
                yield frame
            if isinstance(packet, DecoderFlush):
                self._video.codec_context.flush_buffers()
                self._next_frame_index += packet.skipped_frames

    def _read_video_packets(self, stop: threading.Event) -> Iterator[AnyPacket | int]:
        try:
            for packet in read_packets_with_seeks(
                self._pending_seek_points, self._video, self._corrector
            ):
                if stop.is_set():
                    return
                if isinstance(packet, int):
                    self._corruption.record_seek()
                    yield packet
                    continue
                self._corruption.record_packet(packet, self._frame_timer.frame_duration)
                if packet.stream_index == self._video.index:
                    self._read_progress.record_packet(packet)
                    yield packet
                elif audio_stream := self._checked_audio_streams.get(packet.stream_index):
                    self._check_audio_packet(audio_stream, packet)
        except av.FFmpegError:
            self._corruption.record_truncation()

    def _check_audio_packet(self, stream: av.AudioStream, packet: AnyPacket) -> None:
        time = self._frame_timer.time
        if packet.pts is not None and self._frame_timer.start_time is not None:
            time = packet.pts * float(packet.time_base) - self.start_time
        self.audio_corruption.decode_packet(stream, packet, time)
