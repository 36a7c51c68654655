"""Tracks subjects only when someone asks for them, and then catches up."""

import threading
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple
from weakref import WeakValueDictionary

import cv2
import numpy as np

from salstream.arrays import Array, get_size
from salstream.geometry import Box
from salstream.methods.protocol import AuxiliaryOutputs
from salstream.tracking.instances import Landmarks, find_regions
from salstream.tracking.track import Track
from salstream.tracking.tracker import Tracker

_BACKLOG = 30
_FULL_SHARE = 0.25  # of the picture: a larger subject scores no higher
_PERSON_SHARE, _PERSON_SECONDS = 0.5, 1.0


class TrackedSubject(NamedTuple):
    """A subject in one frame. Edges are fractions of the picture."""

    id: int
    box: Box
    head: Box | None
    score: float
    person: bool
    active: bool
    mask: Array


@dataclass(eq=False)
class TrackingEntry:
    """One analysed picture, and its subjects once they have been worked out."""

    number: int
    tracker: Tracker
    posterior: Array
    auxiliary_outputs: AuxiliaryOutputs | None
    lab: Array
    time: float
    camera_moves: bool
    found: list[TrackedSubject] | None = None


class LazyTrackingQueue:
    """One for a video. A read first goes through the unread entries before it, in order.

    The last few are kept for that, and older ones for as long as the caller keeps their results.
    """

    def __init__(self) -> None:
        self._ids, self._numbers = count(1), count()
        self._unread: WeakValueDictionary[int, TrackingEntry] = WeakValueDictionary()
        self._backlog: deque[TrackingEntry] = deque(maxlen=_BACKLOG)
        self._adding, self._reading = threading.Lock(), threading.Lock()
        self._next_unread = 0
        self._landmarks: Landmarks | None = None

    def create_tracker(self) -> Tracker:
        return Tracker(self._ids)

    def add_entry(
        self,
        tracker: Tracker,
        posterior: Array,
        figures: AuxiliaryOutputs | None,
        lab: Array,
        time: float,
        camera_moves: bool,
    ) -> TrackingEntry:
        entry = TrackingEntry(
            next(self._numbers), tracker, posterior, figures, lab, time, camera_moves
        )
        with self._adding:
            self._unread[entry.number] = entry
        self._backlog.append(entry)
        return entry

    def get_subjects(self, wanted: TrackingEntry) -> list[TrackedSubject]:
        """Most salient first."""
        with self._reading:
            for number in range(self._next_unread, wanted.number + 1):
                self._next_unread = number + 1
                with self._adding:
                    entry = self._unread.pop(number, None)
                if entry:
                    entry.found = self._subjects_of(entry)
        return wanted.found or []

    def _subjects_of(self, entry: TrackingEntry) -> list[TrackedSubject]:
        if entry.auxiliary_outputs is None:
            self._landmarks = None
        elif (
            self._landmarks is None
            or self._landmarks.look is not entry.auxiliary_outputs.segmentation
        ):
            self._landmarks = Landmarks(
                entry.auxiliary_outputs.segmentation, get_size(entry.posterior)
            )
        salient = entry.tracker.gate.believed(entry.posterior > 0.5, entry.lab, entry.time)
        regions = find_regions(salient, self._landmarks)
        tracks = entry.tracker.follow(regions, entry.lab, entry.time)
        return sorted((_described(t, entry) for t in tracks), key=lambda found: -found.score)


def _described(track: Track, entry: TrackingEntry) -> TrackedSubject:
    region, people = track.region, entry.auxiliary_outputs and entry.auxiliary_outputs.person_logits
    window, own = region.window, region.mask[region.window]
    if (
        people is not None
        and np.count_nonzero((people[window] > 0) & own) > _PERSON_SHARE * region.area
    ):
        track.seen_as_person = entry.time
    track.faced |= region.head is not None
    # A shelf can pass for a person, but it has no face and never moves.
    person = entry.time - track.seen_as_person < _PERSON_SECONDS and (track.faced or track.moved)
    track.moved |= entry.camera_moves  # what a moving camera stays on is followed
    size = min(region.area / region.mask.size / _FULL_SHARE, 1) ** 0.25
    return TrackedSubject(
        track.id,
        track.shown().normalize_to(get_size(region.mask)),
        region.head.normalize_to(get_size(region.mask)) if region.head else None,
        score=cv2.mean(entry.posterior[window], own.view(np.uint8))[0] * size,
        person=person,
        active=person or track.moved,
        mask=region.mask,
    )
