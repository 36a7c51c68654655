"""Assigns a time to each decoded frame, even if its timestamps are missing or invalid."""

import math

import av

_MIN_STEP_SECONDS = 0.001  # the timestamp resolution of Matroska


class FrameTimer:
    """Assigns strictly increasing times from 0. Valid timestamp intervals are preserved."""

    def __init__(self, video: av.VideoStream, frame_duration: float) -> None:
        self.time_base = float(video.time_base or 1)
        """Seconds per timestamp unit."""
        self.frame_duration = frame_duration
        """Duration in seconds of a frame that has no usable timestamp."""
        self.start_time: float | None = None
        """Timestamp of the first displayed frame, in seconds."""
        self._time = -math.inf
        self._last_timestamps = [-math.inf, -math.inf]
        self._out_of_order_counts = [0, 0]
        self._previous_timestamp: float | None = None
        self._repeat_count = 0

    @property
    def time(self) -> float:
        """Time of the most recent frame, in seconds."""
        return max(self._time, 0.0)

    def assign_time(self, frame: av.VideoFrame) -> float:
        timestamp = self._select_timestamp(frame)
        if self.start_time is None:
            self.start_time, self._previous_timestamp, self._time = timestamp or 0.0, timestamp, 0.0
            return 0.0
        self._repeat_count = self._repeat_count + 1 if timestamp == self._previous_timestamp else 0
        self._previous_timestamp = timestamp
        is_stalled = timestamp == self.start_time or self._repeat_count > 3
        if timestamp is None or is_stalled:
            self._time += self.frame_duration
        else:
            self._time = max(timestamp - self.start_time, self._time + _MIN_STEP_SECONDS)
        return self._time

    def _select_timestamp(self, frame: av.VideoFrame) -> float | None:
        """Return the timestamp of `frame` in seconds, or None if it has none.

        DTS is used if PTS is missing or is more often out of order, as in AVI with B-frames.
        """
        for index, timestamp in enumerate((frame.pts, frame.dts)):
            if timestamp is not None:
                self._out_of_order_counts[index] += timestamp < self._last_timestamps[index]
                self._last_timestamps[index] = timestamp
        prefer_dts = (
            self._out_of_order_counts[0] > self._out_of_order_counts[1] + 2
            and frame.dts is not None
        )
        ticks = frame.dts if frame.pts is None or prefer_dts else frame.pts
        return None if ticks is None else ticks * self.time_base
