"""Detects events: intervals from the first subject's arrival to the last subject's departure."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from salstream.summarization.frame_table import FrameTable
from salstream.summarization.subject_log import SubjectRecord

_MIN_GAP_SECONDS = 1.0  # without a subject, between two events
_EDITED_MIN_SHOT_COUNT, _EDITED_MAX_MEDIAN_SHOT_SECONDS = 3, 20.0


@dataclass
class DetectedEvent:
    """An event. `rows` indexes the `FrameTable`."""

    rows: slice
    subject_ids: list[int]


def is_edited_video(table: FrameTable) -> bool:
    """Return True for edited video, and False for a continuous recording.

    A continuous recording can still have a few cuts, from a bumped camera or a flash of light.
    """
    durations = [end - start for start, end in map(table.get_time_range, table.shots)]
    return (
        len(durations) >= _EDITED_MIN_SHOT_COUNT
        and float(np.median(durations)) < _EDITED_MAX_MEDIAN_SHOT_SECONDS
    )


def find_events(records: Mapping[int, SubjectRecord], table: FrameTable) -> list[DetectedEvent]:
    """Return the events in time order. `records` is keyed by subject ID. No event spans a cut."""
    is_edited = is_edited_video(table)
    events: list[DetectedEvent] = []
    for subject_id, record in records.items():
        if not record.triggers_event(is_edited=is_edited):
            continue
        first, last = table.find_rows([record.first_frame, record.last_frame]).tolist()
        # The boundary of a gradual transition is backdated, so a track can extend past its shot.
        shot = table.shots[table.find_shots((first + last) // 2)]
        rows = shot if is_edited else slice(max(first, shot.start), min(last + 1, shot.stop))
        events.append(DetectedEvent(rows, [subject_id]))
    merged: list[DetectedEvent] = []
    for event in sorted(events, key=lambda event: event.rows.start):
        if merged and _should_merge(merged[-1].rows, event.rows, table):
            previous = merged[-1]
            previous.rows = slice(previous.rows.start, max(previous.rows.stop, event.rows.stop))
            previous.subject_ids += event.subject_ids
        else:
            merged.append(event)
    _add_secondary_subjects(merged, records, table, is_edited=is_edited)
    return merged


def _add_secondary_subjects(
    events: list[DetectedEvent],
    records: Mapping[int, SubjectRecord],
    table: FrameTable,
    *,
    is_edited: bool,
) -> None:
    """Add each subject that can join an event, but triggers none, to the event that contains it."""
    starts = [event.rows.start for event in events]
    for subject_id, record in records.items():
        if record.can_join_event and not record.triggers_event(is_edited=is_edited):
            first, last = table.find_rows([record.first_frame, record.last_frame]).tolist()
            if (index := bisect_right(starts, first)) and last < events[index - 1].rows.stop:
                events[index - 1].subject_ids.append(subject_id)


def _should_merge(earlier: slice, later: slice, table: FrameTable) -> bool:
    gap = table.time_boundaries[later.start] - table.time_boundaries[earlier.stop]
    return bool(
        gap < _MIN_GAP_SECONDS and table.find_shots(earlier.start) == table.find_shots(later.start)
    )
