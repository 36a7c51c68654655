"""Follows the regions of one shot from frame to frame, and gives each subject an id."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from salstream.arrays import Array
from salstream.tracking.association import Claims
from salstream.tracking.color_histogram import Palette
from salstream.tracking.ghost_regions import Wakes
from salstream.tracking.instances import Region
from salstream.tracking.reidentification import may_be_part, recognise
from salstream.tracking.track import Track
from salstream.tracking.transient_filter import FloodGate

_BEHIND_SECONDS, _HIDDEN_SECONDS, _OUTSIDE_SECONDS = 6.0, 2.5, 0.4
"""How long a subject is waited for: behind another, behind a thing, and beyond the picture."""
_PROVEN_SECONDS, _LEAST_PATIENCE = 0.03, 0.1
_PAUSE_SECONDS = 0.2
_SPECK = 0.04  # of a larger region beside it
_BESIDE = 0.5  # of its side
_ENTERING_SHARE = 0.002  # of the picture


class Tracker:
    def __init__(self, ids: Iterator[int]) -> None:
        self._ids = ids
        self._tracks: list[Track] = []
        self.gate = FloodGate()
        self._wakes: Wakes | None = None

    def follow(self, regions: list[Region], lab: Array, time: float) -> list[Track]:
        """The subjects that are in view."""
        first, palette = self._wakes is None, Palette(lab)
        wakes = self._wakes = self._wakes or Wakes(lab.shape[:2], time)
        self._tracks = [track for track in self._tracks if _is_awaited(track, time)]
        for track in self._tracks:
            track.stood_apart.intersection_update(self._tracks)
            if not track.lost and time - track.seen > _PAUSE_SECONDS and _stayed(track, regions):
                track.pace = 0.0, 0.0
        claims = Claims(self._tracks, regions, palette, time)
        recognise(self._tracks, claims, palette, time)
        remains = []
        for track in self._tracks:
            if track.is_gone and (part := claims.parts.get(track)) and not part.head:
                remains.append(claims.parts.pop(track))
            _advance(track, claims, palette, time)
        for region in sorted(
            claims.unclaimed + remains, key=lambda region: region.edges
        ):  # from the left
            if not any(_is_speck(region, other) for other in regions):
                doubted = region in remains or wakes.left_behind(region)
                self._tracks.append(Track(region, palette.colouring(region), time, doubted))
        present = [track for track in self._tracks if not track.lost]
        for track in present:
            if not track.id and (first or self._is_new(track, palette, time)):
                track.id = next(self._ids)
        for track, other in combinations(present, 2):
            if other not in track.stood_apart and _are_two(track, other):
                track.stood_apart.add(other)
                other.stood_apart.add(track)
        wakes.add([track.region for track in present if track.id], time)
        return [track for track in present if track.id]

    def _is_new(self, track: Track, palette: Palette, time: float) -> bool:
        """The first sliver from behind a wall waits until it can be told if it is a stranger's."""
        return _is_proven(track, time) and (
            track.is_settled
            or not any(may_be_part(other, track.region, palette, time) for other in self._tracks)
        )


def _advance(track: Track, claims: Claims, palette: Palette, time: float) -> None:
    part, whole = claims.parts.get(track), claims.shared.get(track)
    if whole or track in claims.crossing:
        track.met = time
    if track.met == time and (bounds := whole or part):
        track.coast(bounds.edges, time, part)
    elif part:
        track.move(part, time)
    if part:
        track.region, track.seen = part, time
        if not track.is_parting(time):
            track.learn(palette)
    track.lost, track.behind = part is None, part is None and whole is not None


def _is_awaited(track: Track, time: float) -> bool:
    if not track.lost:  # however long ago the last picture was
        return True
    unseen = _OUTSIDE_SECONDS if track.is_leaving(time) else _HIDDEN_SECONDS
    patience = _BEHIND_SECONDS if track.behind else unseen
    return time - track.seen < min(patience, 2 * (track.seen - track.born) + _LEAST_PATIENCE)


def _is_proven(track: Track, time: float) -> bool:
    """A flicker is gone at the next look, but what comes in at a side is seldom one."""
    region = track.region
    if track.doubted:
        return track.moved or region.head is not None
    entering = region.at_side and region.area > _ENTERING_SHARE * region.mask.size
    return entering or time - track.born >= _PROVEN_SECONDS - 1e-3


def _is_speck(region: Region, other: Region) -> bool:
    beside = region.edges.compute_gap(other.edges) < _BESIDE * math.sqrt(other.area)
    return beside and region.area < _SPECK * other.area


def _stayed(track: Track, regions: list[Region]) -> bool:
    kept = sum(np.count_nonzero(track.region.mask & region.mask) for region in regions)
    return bool(kept > 0.9 * track.region.area)


def _are_two(track: Track, other: Track) -> bool:
    """Two faces, or two things that have both lasted and go their own ways."""
    if not (track.is_settled and other.is_settled):
        return False
    if track.region.head and other.region.head:
        return True
    own, others = track.edges, other.edges
    return own.compute_gap(others) > 0.3 * min(own.width, own.height, others.width, others.height)
