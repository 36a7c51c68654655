"""Records each subject's track, and separates real arrivals from transients, foliage and clocks."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import IO

import numpy as np

from salstream.arrays import Array
from salstream.geometry import Box, Xywh
from salstream.results import Result, ResultCache, Subject
from salstream.summarization.change_detection import (
    RegionChange,
    create_scene_thumbnail,
    has_camera_moved,
)
from salstream.summarization.spool import RowSpool

_ROW_DTYPE = np.dtype(
    [
        ("frame", "i4"),
        ("time", "f8"),
        *((name, "i4") for name in ("id", "x", "y", "width", "height")),
        ("score", "f4"),
    ]
)
_MIN_TRACK_SECONDS, _MIN_TRACK_FRAMES = 0.4, 2  # a shorter track is a transient detection
# The oldest thumbnail in the history shows the scene about 1 s before a new subject's arrival.
_SAMPLE_INTERVAL_SECONDS, _HISTORY_SAMPLES = 0.2, 5
_WARMUP_SAMPLES = 2  # early in a shot, a box moves from its initial estimate to the moving region
# A fraction of the frame diagonal. A swaying branch moves less, and a clock does not move.
_MIN_DISPLACEMENT_FRACTION = 0.06
_TRACK_TIMEOUT_SECONDS = 10.0
_MIN_SECONDARY_TRACK_FRAMES = 3
_BORDER_MARGIN_FRACTION = 0.015  # of the frame's width or height


@dataclass(slots=True)
class SubjectRecord:
    first_frame: int
    last_frame: int = 0
    frame_count: int = 0
    visible_seconds: float = 0.0
    was_active: bool = False
    is_confirmed: bool = False
    """The subject is a person, or `has_traveled` was set, or the camera has moved."""
    has_traveled: bool = False
    """The subject has moved to another region, and that region's appearance has changed."""
    has_entered: bool = False
    """The subject has moved at a frame border, and that region's appearance has changed."""

    @property
    def is_persistent(self) -> bool:
        return (
            self.visible_seconds >= _MIN_TRACK_SECONDS - 1e-3
            and self.frame_count >= _MIN_TRACK_FRAMES
        )

    def triggers_event(self, *, is_edited: bool = False) -> bool:
        """With `is_edited`, confirmation is not required: motion in edited video is intentional."""
        return self.is_persistent and self.was_active and (self.is_confirmed or is_edited)

    @property
    def can_join_event(self) -> bool:
        """True if the track suffices to be listed in an event that another subject triggers."""
        return (self.has_traveled and self.frame_count >= _MIN_SECONDARY_TRACK_FRAMES) or (
            self.has_entered and self.is_persistent
        )

    def merge_record(self, later: SubjectRecord) -> None:
        self.last_frame, self.frame_count = later.last_frame, self.frame_count + later.frame_count
        self.visible_seconds += later.visible_seconds
        for flag_name in (field.name for field in fields(self) if field.type is bool):
            setattr(self, flag_name, getattr(self, flag_name) or getattr(later, flag_name))


@dataclass
class _TrackReference:
    """The scene before a subject's arrival, and its initial center. Kept until the timeout."""

    thumbnail: Array
    center: tuple[float, float]
    last_seen_time: float


class SubjectLog:
    """Spools every subject row to `file`: relevance is known only after a subject's last frame."""

    def __init__(self, file: IO[bytes]) -> None:
        self.records_by_id: dict[int, SubjectRecord] = {}
        self._rows = RowSpool(file, _ROW_DTYPE)
        self._references: dict[int, _TrackReference] = {}
        self._history: deque[Array] = deque(maxlen=_HISTORY_SAMPLES)
        self._last_sample_time = -math.inf
        self._thumbnail_cache: ResultCache[Array] = ResultCache()

    def add_result(self, result: Result, subjects: Sequence[Subject]) -> None:
        thumbnail = self._thumbnail_cache.get_or_compute(
            result, lambda: create_scene_thumbnail(result)
        )
        is_sample = result.cut or result.time - self._last_sample_time >= _SAMPLE_INTERVAL_SECONDS
        if is_sample:
            self._add_sample(result, thumbnail)
        for subject in subjects:
            self._rows.append_row(
                (result.index, result.time, subject.id, *subject.box, subject.score)
            )
            record = self.records_by_id.setdefault(subject.id, SubjectRecord(result.index))
            record.last_frame, record.frame_count = result.index, record.frame_count + 1
            record.visible_seconds += result.pipeline_frame.duration
            record.was_active |= subject.active
            record.is_confirmed |= subject.person and subject.head is not None
            reference = self._references.setdefault(
                subject.id, _TrackReference(self._history[0], _get_center(subject), result.time)
            )
            reference.last_seen_time = result.time
            if len(self._history) <= _WARMUP_SAMPLES:
                reference.center = _get_center(subject)
            # A new track is checked between samples too: a fast subject may leave before the next.
            needs_check = (
                is_sample and not record.is_confirmed
                if record.is_persistent
                else not record.has_traveled
            )
            has_new_thumbnail = is_sample or self._thumbnail_cache.was_recomputed
            if record.was_active and needs_check and has_new_thumbnail:
                _update_change_flags(record, subject, reference, thumbnail, result)
                if is_sample and not record.is_confirmed:
                    record.is_confirmed = has_camera_moved(reference.thumbnail, thumbnail)

    def read_all_rows(self) -> Array:
        return self._rows.read_rows(0, len(self._rows))

    def merge_chunk(
        self, records: dict[int, SubjectRecord], rows: Array, merged_ids: dict[int, int]
    ) -> None:
        """Append a later chunk's `records` and `rows`. `merged_ids` maps its IDs to this log's."""
        for chunk_id, record in records.items():
            earlier = self.records_by_id.setdefault(merged_ids[chunk_id], record)
            if earlier is not record:
                earlier.merge_record(record)
        # The chunk may have discarded the short end of a continued track as a transient.
        for chunk_id in merged_ids.keys() - records.keys():
            if (
                merged_ids[chunk_id] in self.records_by_id
                and (frame_indices := rows["frame"][rows["id"] == chunk_id]).size
            ):
                self.records_by_id[merged_ids[chunk_id]].last_frame = int(frame_indices[-1])
        rows = rows.copy()
        rows["id"] = [merged_ids[chunk_id] for chunk_id in rows["id"].tolist()]
        self._rows.append_rows(rows)

    def triggers_event(self, subject_id: int) -> bool:
        """Return True if the frames so far suffice for an event, assuming unedited video."""
        return subject_id in self.records_by_id and self.records_by_id[subject_id].triggers_event()

    def iter_rows(self, subject_ids: Sequence[int]) -> Iterator[Array]:
        """Return the rows of `subject_ids`, in blocks."""
        id_array = np.array(subject_ids, np.int32)
        return (block[np.isin(block["id"], id_array)] for block in self._rows.iter_blocks())

    def _add_sample(self, result: Result, thumbnail: Array) -> None:
        """Append `thumbnail` to the history, and expire the tracks that have timed out."""
        if result.cut:
            self._history.clear()
        self._history.append(thumbnail)
        self._last_sample_time = result.time
        for subject_id, reference in list(self._references.items()):
            record = self.records_by_id[subject_id]
            if (
                result.index - record.last_frame > 1
                and result.time - reference.last_seen_time > _TRACK_TIMEOUT_SECONDS
            ):
                del self._references[subject_id]
                # Wind produces an unbounded number of transients, so their records are deleted.
                if not (record.triggers_event(is_edited=True) or record.can_join_event):
                    del self.records_by_id[subject_id]


def _get_center(subject: Subject) -> tuple[float, float]:
    return Box.from_xywh(subject.box).center


def count_touched_borders(subject: Subject, content_box: Xywh) -> int:
    """Return the number of borders of `content_box`, from 0 to 4, that `subject.box` touches."""
    box = Box.from_xywh(subject.box).translate_by(content_box[:2], -1).normalize_to(content_box[2:])
    margins = box.left, box.top, 1 - box.right, 1 - box.bottom
    return sum(margin < _BORDER_MARGIN_FRACTION for margin in margins)


def _update_change_flags(
    record: SubjectRecord,
    subject: Subject,
    reference: _TrackReference,
    thumbnail: Array,
    result: Result,
) -> None:
    if thumbnail.shape != reference.thumbnail.shape:  # the letterbox or the frame size changed
        reference.thumbnail = thumbnail
        return
    displacement = math.dist(_get_center(subject), reference.center)
    is_displaced = displacement / math.hypot(*result.inside[2:]) > _MIN_DISPLACEMENT_FRACTION
    is_entering = not record.has_entered and count_touched_borders(subject, result.inside) > 0
    if is_displaced or is_entering or subject.person:
        change = RegionChange(reference.thumbnail, thumbnail, subject.content_mask)
        if (is_displaced or is_entering) and change.has_color_change and change.has_new_edges:
            record.has_traveled, record.has_entered = is_displaced, True
        # A shelf can be misclassified as a person with a drifting box, but it has no new edges.
        record.is_confirmed = (
            record.is_confirmed or record.has_traveled or (subject.person and change.has_new_edges)
        )
