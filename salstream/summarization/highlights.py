"""Selects the highest-ranked segments of a video, up to a target duration."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from salstream.media.time_ranges import TimeRange
from salstream.summarization.events import DetectedEvent
from salstream.summarization.frame_table import MAX_EMPTY_SCORE, FrameTable
from salstream.summarization.voice_activity import VoiceActivity

MIN_HIGHLIGHT_SECONDS = 1.0
DURATION_TOLERANCE_SECONDS = MIN_HIGHLIGHT_SECONDS / 2
_MAX_SEGMENT_SECONDS = 4.0
_SAME_SHOT_WEIGHTS = (1.0, 0.85, 0.7, 0.6)  # by the number of better segments in the shot
_SAME_FRAME_WEIGHT = 0.3
_SPEECH_WEIGHT, _LOUDNESS_WEIGHT = 1.0, 0.3
_AUDIO_ACTIVITY_THRESHOLD = 0.2  # a segment with more speech or loudness is never empty
_SPEECH_VIDEO_FRACTION = 0.1  # a video with more speech is treated as a lecture or an interview
_MAX_EMPTY_SCORE_IN_SPEECH_VIDEO = 0.65  # in such a video, a silent segment needs a higher score
_MAX_SNAP_SECONDS = 0.055  # a cut further from a frame boundary, as within a slide, is not moved


def select_highlights(
    table: FrameTable,
    events: Sequence[DetectedEvent],
    voice_activity: VoiceActivity,
    target_seconds: float,
) -> list[TimeRange]:
    """Return sorted segments that total `target_seconds`, or less if the remainder is empty."""
    segmenter = _Segmenter(table, voice_activity)
    segments = segmenter.split_video(
        events, min(max(target_seconds / 6, 1.5), _MAX_SEGMENT_SECONDS)
    )
    ranked = segmenter.rank_segments(
        [segment for segment in segments if not segmenter.is_empty(segment)] or segments
    )
    selected: list[TimeRange] = []
    remaining_seconds = target_seconds
    for segment in ranked:
        if selected and remaining_seconds < DURATION_TOLERANCE_SECONDS:
            break
        if trimmed := segmenter.trim_segment(
            segment,
            max(remaining_seconds, min(MIN_HIGHLIGHT_SECONDS, target_seconds)),
            remaining_seconds + DURATION_TOLERANCE_SECONDS,
            selected,
        ):
            selected.append(trimmed)
            remaining_seconds -= trimmed[1] - trimmed[0]
    if not selected:  # `target_seconds` is shorter than every phrase
        start, end = ranked[0]
        selected = [(start, segmenter.snap_to_frame(min(start + target_seconds, end), after=start))]
    return _merge_adjacent_segments(sorted(selected))


class _Segmenter:
    def __init__(self, table: FrameTable, voice_activity: VoiceActivity) -> None:
        self._table, self._voice_activity = table, voice_activity
        self._is_speech_video = (
            voice_activity.get_speech_fraction((table.start, table.end)) > _SPEECH_VIDEO_FRACTION
        )

    def split_video(self, events: Sequence[DetectedEvent], seconds: float) -> list[TimeRange]:
        """Return segments of about `seconds` that start and end in audio pauses.

        Where possible, they are aligned with the boundaries of shots and `events`.
        """
        table, voice_activity = self._table, self._voice_activity
        times = [table.times[shot.start] for shot in table.shots]
        times += [time for event in events for time in table.get_time_range(event.rows)]
        boundaries = self._find_boundaries(
            [*times, *voice_activity.list_silence_boundaries()], table.start, table.end
        )
        segments: list[TimeRange] = []
        for start, end in pairwise(boundaries):
            grid = np.linspace(start, end, max(round((end - start) / seconds), 1) + 1)
            segments += pairwise(self._find_boundaries(grid[1:-1].tolist(), start, end))
        return segments

    def is_empty(self, segment: TimeRange) -> bool:
        audio_activity = max(
            self._voice_activity.get_speech_fraction(segment),
            self._voice_activity.get_mean_loudness(segment),
        )
        if audio_activity > _AUDIO_ACTIVITY_THRESHOLD:
            return False
        return self._compute_mean_score(segment) <= (
            _MAX_EMPTY_SCORE_IN_SPEECH_VIDEO if self._is_speech_video else MAX_EMPTY_SCORE + 1e-6
        )

    def rank_segments(self, segments: list[TimeRange]) -> list[TimeRange]:
        """Sort by descending priority. For diversity, repeated shots and frames are penalized."""
        count_by_shot: Counter[int] = Counter()
        used_rows: set[int] = set()
        ranked = []
        for priority, segment in sorted(
            ((self._compute_priority(segment), segment) for segment in segments),
            key=lambda pair: -pair[0],
        ):
            row = self._find_row(sum(segment) / 2)
            shot = int(self._table.find_shots(row))
            priority *= _SAME_SHOT_WEIGHTS[min(count_by_shot[shot], 3)]
            ranked.append((-priority * (_SAME_FRAME_WEIGHT if row in used_rows else 1), segment))
            count_by_shot[shot] += 1
            used_rows.add(row)
        return [segment for _, segment in sorted(ranked)]

    def trim_segment(
        self, segment: TimeRange, seconds: float, max_seconds: float, selected: list[TimeRange]
    ) -> TimeRange | None:
        """Return the best prefix or suffix of about `seconds`, or None if no pause permits one.

        A part that directly follows a segment in `selected` is preferred.
        """
        start, end = segment
        if end - start <= seconds:
            return segment
        voice_activity = self._voice_activity
        max_seconds = max(max_seconds, seconds + _MAX_SNAP_SECONDS)
        prefix_ends = (
            voice_activity.find_nearest_pause(start + seconds),
            voice_activity.find_pause_before(start + seconds),
        )
        suffix_starts = (
            voice_activity.find_nearest_pause(end - seconds),
            voice_activity.find_pause_after(end - seconds),
        )
        parts = [(start, min(self.snap_to_frame(time), end)) for time in prefix_ends]
        parts += [(max(self.snap_to_frame(time), start), end) for time in suffix_starts]
        min_seconds = max(min(MIN_HIGHLIGHT_SECONDS, seconds) - 0.1, 1e-3)
        return max(
            (part for part in parts if min_seconds <= part[1] - part[0] <= max_seconds),
            key=lambda part: (
                any(abs(part[0] - selected_end) < 1e-6 for _, selected_end in selected),
                self._compute_priority(part),
            ),
            default=None,
        )

    def snap_to_frame(self, time: float, after: float = -np.inf) -> float:
        """Return the nearest frame boundary later than `after`, or `time` if it is too far."""
        row = self._find_row(time)
        boundaries = [
            boundary
            for boundary in self._table.time_boundaries[row : row + 2].tolist()
            if boundary > after
        ]
        nearest = min(boundaries, key=lambda boundary: abs(boundary - time))
        return nearest if abs(nearest - time) < _MAX_SNAP_SECONDS else time

    def _find_boundaries(self, times: list[float], start: float, end: float) -> list[float]:
        """Return `start`, `end`, and the pauses near `times` that leave no segment too short."""
        boundaries = [start]
        for time in sorted(
            self.snap_to_frame(self._voice_activity.find_nearest_pause(time)) for time in times
        ):
            if min(time - boundaries[-1], end - time) >= MIN_HIGHLIGHT_SECONDS - 0.05:
                boundaries.append(time)
        return [*boundaries, end]

    def _find_row(self, time: float) -> int:
        return max(int(np.searchsorted(self._table.times, time, "right")) - 1, 0)

    def _compute_mean_score(self, segment: TimeRange) -> float:
        first, last = map(self._find_row, segment)
        durations = np.diff(self._table.time_boundaries[first : last + 2].clip(*segment))
        return float(durations @ self._table.scores[first : last + 1] / max(durations.sum(), 1e-9))

    def _compute_priority(self, segment: TimeRange) -> float:
        score = self._compute_mean_score(segment)
        speech = self._voice_activity.get_speech_fraction(segment)
        loudness = self._voice_activity.get_mean_loudness(segment)
        return 1e-6 + score + _SPEECH_WEIGHT * speech + _LOUDNESS_WEIGHT * loudness


def _merge_adjacent_segments(segments: list[TimeRange]) -> list[TimeRange]:
    merged = segments[:1]
    for start, end in segments[1:]:
        if start - merged[-1][1] < 1e-6:
            merged[-1] = merged[-1][0], end
        else:
            merged.append((start, end))
    return merged
