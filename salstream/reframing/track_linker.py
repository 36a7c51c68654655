"""Assigns track IDs that persist when a subject is lost and detected again at its position."""

import math
from collections.abc import Sequence
from itertools import count

from salstream.geometry import Box, Xywh
from salstream.results import Subject

_MAX_TRACK_COUNT = 16
# The weighted terms are added to the IoU of the boxes, which is in [0, 1].
_SAME_ID_WEIGHT, _FACE_WEIGHT, _MIN_SIMILARITY = 0.6, 2.0, 0.4
_FACE_DISTANCE_RATIO = 1.2  # the distance in face widths at which the face term is 0


class TrackLinker:
    def __init__(self) -> None:
        self._id_counter = count(1)
        self._tracks: dict[int, tuple[int, Xywh, Xywh | None]] = {}
        """The last subject ID, box and face box by track ID, least recently detected first."""

    def assign_track_ids(self, subjects: Sequence[Subject]) -> list[int]:
        pairs = [
            (_compute_similarity(subject, *state), index, track_id)
            for index, subject in enumerate(subjects)
            for track_id, state in self._tracks.items()
        ]
        track_ids = [0] * len(subjects)
        for similarity, index, track_id in sorted(pairs, reverse=True):
            if similarity > _MIN_SIMILARITY and not track_ids[index] and track_id not in track_ids:
                track_ids[index] = track_id
        track_ids = [track_id or next(self._id_counter) for track_id in track_ids]
        for track_id, subject in zip(track_ids, subjects, strict=True):
            *_, head = self._tracks.pop(track_id, (None,))
            if head and not Box.from_xywh(head).compute_iou(Box.from_xywh(subject.box)):
                head = None
            self._tracks[track_id] = subject.id, subject.box, subject.head or head
        self._tracks = dict(list(self._tracks.items())[-_MAX_TRACK_COUNT:])
        return track_ids


def _compute_similarity(subject: Subject, last_id: int, box: Xywh, head: Xywh | None) -> float:
    iou = Box.from_xywh(subject.box).compute_iou(Box.from_xywh(box))
    similarity = iou + _SAME_ID_WEIGHT * (subject.id == last_id)
    if not (head and subject.head):
        return similarity
    # The face term dominates, because subject IDs can switch between people whose masks touch.
    centers = Box.from_xywh(head).center, Box.from_xywh(subject.head).center
    face_distance = math.dist(*centers) / max(head[2], subject.head[2], 1)
    return similarity + _FACE_WEIGHT * max(1 - face_distance / _FACE_DISTANCE_RATIO, -1)
