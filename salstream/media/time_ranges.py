"""The time ranges of a video that a job processes."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

type TimeRange = tuple[float, float]

TIME_TOLERANCE_SECONDS = 5e-4
"""Times that differ by less than this are treated as equal, because timestamps are rounded."""


class TimeRanges:
    """Sorted, disjoint (start, end) times in seconds, which are concatenated in the output."""

    def __init__(self, time_ranges: Sequence[TimeRange] = ((0.0, math.inf),)) -> None:
        self.ranges = list(time_ranges)
        self._end_times = [end - TIME_TOLERANCE_SECONDS for _, end in time_ranges]
        self._output_offsets = [0.0, *accumulate(end - start for start, end in time_ranges)]

    @property
    def is_unbounded(self) -> bool:
        return self.ranges == [(0, math.inf)]

    def find_at_or_after(self, time: float) -> TimeRange | None:
        """Return the range that contains `time`, or else the next range, or else None."""
        index = bisect_right(self._end_times, time)
        return self.ranges[index] if index < len(self.ranges) else None

    def intersect_range(self, start: float, end: float) -> Iterator[TimeRange]:
        """Yield the intersections of the ranges with (`start`, `end`), whose length may be 0."""
        for index in range(bisect_right(self._end_times, start), len(self.ranges)):
            range_start, range_end = self.ranges[index]
            if end <= range_start + TIME_TOLERANCE_SECONDS and start < range_start:
                return
            yield max(start, range_start), min(end, range_end)

    def to_output_time(self, time: float) -> float:
        """Convert the input time `time` to a time in the concatenated output."""
        index = min(bisect_right(self._end_times, time), len(self.ranges) - 1)
        return self._output_offsets[index] + time - self.ranges[index][0]

    def replace_start(self, time: float) -> TimeRanges:
        """Return a copy whose first range starts at `time`, the time of the first output frame."""
        return TimeRanges([(time, self.ranges[0][1]), *self.ranges[1:]])
