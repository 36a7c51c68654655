"""Decides which of one frame's pixels are whose."""

import math
from itertools import combinations

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.geometry import Box
from salstream.tracking.color_histogram import Palette
from salstream.tracking.instances import Region
from salstream.tracking.track import Track

_FASTEST = 10  # its own sides a second
_STOPPED = 0.5  # how likely a sudden stop is, beside going on
_LEAST_FIT, _PLAIN_FIT = 0.2, 1.3
_UNPROVEN = 0.7  # the weight of a track that has no id yet
_CROSSING = 0.3  # of a box, inside another
_MEETING, _MEETING_SECONDS = 0.25, 0.7
"""One who is missed is behind another if their boxes overlap this much, this soon."""
_LEAST_SHOWING = 0.25  # of a subject: less is a scrap
_SLIVER = 0.5  # of a subject: less has other colours in its bands
_LEAST_LIKENESS = 0.6
_COLOUR_PULL = 0.7
_SOLID = 0.7  # of the hull around two pieces
_INSIDE = 0.7  # of a piece, in its subject's box
_CRUMBLED = 0.8  # of a subject
_SLACK = 0.25  # of its side


class Claims:
    def __init__(
        self, tracks: list[Track], regions: list[Region], palette: Palette, time: float
    ) -> None:
        self._palette, self._time = palette, time
        self._expected = {track: track.expected(time) for track in tracks}
        self.crossing = {
            track
            for pair in combinations([t for t in tracks if not t.lost or t.behind], 2)
            if self._overlap(*pair)
            for track in pair
        }
        self.parts: dict[Track, Region] = {}
        """What is seen of each track that is in view."""
        self.shared: dict[Track, Region] = {}
        """For those who are in one region with another, seen or hidden: the whole of it."""
        self._match(regions)
        taken = set(self.parts.values())
        self._share()
        self.unclaimed = self._join_pieces([region for region in regions if region not in taken])

    def _overlap(self, track: Track, other: Track) -> bool:
        own, others = self._expected[track], self._expected[other]
        return other in track.stood_apart and own.compute_overlap_coefficient(others) > _CROSSING

    def _match(self, regions: list[Region]) -> None:
        """The best fits first. Most are so plain that no colours need be looked at."""
        near = {(t, r): self._closeness(t, r) for t in self._expected for r in regions}
        plain = [(near[t, r], t, r) for t, r in near if near[t, r] > _PLAIN_FIT and t.id]
        self._take([each for each in plain if not (each[1].lost or each[1] in self.crossing)])
        rest = [(t, r) for t, r in near if t not in self.parts and r not in self.parts.values()]
        self._take([(self._fit(t, r, near[t, r]), t, r) for t, r in rest])

    def _take(self, fits: list[tuple[float, Track, Region]]) -> None:
        for fit, track, region in sorted(fits, key=lambda each: -each[0]):
            if fit > _LEAST_FIT and track not in self.parts and region not in self.parts.values():
                self.parts[track] = region

    def _fit(self, track: Track, region: Region, closeness: float) -> float:
        if closeness < _LEAST_FIT:
            return 0
        showing = region.area / track.area
        if track in self.crossing and showing < _LEAST_SHOWING:
            return 0  # better hidden than matched with whatever scrap is near
        if track.lost and showing < _LEAST_SHOWING and not self._is_at(track, region):
            return 0
        likeness = self._palette.likeness(track.colouring, region)
        if showing < _SLIVER:
            likeness = max(likeness, self._palette.belonging(track.colouring, region) - showing)
        if track.lost and likeness < _LEAST_LIKENESS:
            return 0
        return closeness * (0.4 + 0.8 * likeness**2) * (1 if track.id else _UNPROVEN)

    def _is_at(self, track: Track, region: Region) -> bool:
        gap = min(region.edges.compute_gap(edges) for edges in (self._expected[track], track.edges))
        return gap < _SLACK * math.sqrt(track.area)

    def _closeness(self, track: Track, region: Region) -> float:
        """From 0 to 1.6: how well a region continues a track, which went on or stopped."""
        own, other, gap = track.edges.area, region.edges.area, self._time - track.placed
        unknown_pace = track.seen == track.born
        reach = math.sqrt(max(own, other)) * (0.8 + gap * (_FASTEST if unknown_pace else 1))

        def at(edges: Box) -> float:
            nearness = max(1 - math.dist(edges.center, region.edges.center) / reach, 0)
            return edges.compute_iou(region.edges) + 0.6 * nearness

        return max(at(self._expected[track]), _STOPPED * at(track.edges))

    def _share(self) -> None:
        """Two who meet make one region. It is divided, and who gets little of it is hidden."""
        groups = {region: [track] for track, region in self.parts.items()}
        for track, expected in self._expected.items():
            long_gone = track.lost and self._time - track.seen > _MEETING_SECONDS
            if track in self.parts or (long_gone and not track.behind):
                continue
            known = [r for r, group in groups.items() if track.stood_apart.issuperset(group)]
            region = max(
                known, key=lambda r: expected.compute_overlap_coefficient(r.edges), default=None
            )
            if region and expected.compute_overlap_coefficient(region.edges) > (
                0 if track.behind else _MEETING
            ):
                groups[region].append(track)
        for region, group in groups.items():
            if len(group) > 1:
                self._divide(region, group)

    def _divide(self, region: Region, group: list[Track]) -> None:
        distances = [self._distances(track, region) for track in group]
        parts = dict(zip(group, region.divided(distances), strict=True))
        front = max(group, key=lambda track: parts[track].area)
        for track in group:
            self.shared[track] = region
            self.parts.pop(track, None)
            if track is not front and not self._shows(track, parts[track], front):
                parts[front] = parts[front].joined(parts.pop(track))
        self.parts |= parts

    def _shows(self, track: Track, part: Region, front: Track) -> bool:
        if part.area <= _LEAST_SHOWING * track.area:
            return False
        own, fronts = (self._palette.likeness(each.colouring, part) for each in (track, front))
        return not track.lost or own > max(fronts, _LEAST_LIKENESS)

    def _distances(self, track: Track, region: Region) -> Array:
        """By where it was expected, and by its colours."""
        edges, (left, top, right, bottom) = self._expected[track], region.edges
        x, y = edges.translate_by(edges.estimate_translation(region.edges)).center
        across = np.abs(np.arange(left + 0.5, right, dtype=np.float32) - x) / edges.width
        down = np.abs(np.arange(top + 0.5, bottom, dtype=np.float32) - y) / edges.height
        oddness = self._palette.oddness(track.colouring, edges, region)
        return np.asarray(np.maximum(across, down[:, None]) + _COLOUR_PULL * oddness)

    def _join_pieces(self, pieces: list[Region]) -> list[Region]:
        """One who is cut in two by a post makes two regions. Returns those that are no pieces."""
        cores, left = dict(self.parts), []
        for piece in sorted(pieces, key=lambda piece: -piece.area):
            wholes = (t for t in self._expected if self._is_of(t, piece, cores.get(t)))
            if (whole := next(wholes, None)) is None:
                left.append(piece)
            else:
                rest = self.parts.get(whole)
                self.parts[whole] = rest.joined(piece) if rest else piece
        return left

    def _is_of(self, track: Track, piece: Region, core: Region | None) -> bool:
        expected, rest = self._expected[track], self.parts.get(track)
        if rest and rest.head and piece.head:
            return False
        if core and _is_piece(piece, core, expected, bends=math.isfinite(track.seen_as_person)):
            return True
        # The map of one who stands before a like colour can crumble, or come back bit by bit.
        return (
            track.is_settled
            and track not in self.shared
            and not track.is_leaving(self._time)
            and piece.area + (rest.area if rest else 0) < _CRUMBLED * track.area
            and piece.edges.compute_fraction_inside(
                expected.expand_by(_SLACK * math.sqrt(track.area))
            )
            > _INSIDE
            and self._palette.belonging(track.colouring, piece) > _LEAST_LIKENESS
        )


def _is_piece(piece: Region, core: Region, expected: Box, *, bends: bool) -> bool:
    """It lies where the subject was expected, and is a scrap or makes one shape with the rest."""
    if piece.edges.compute_fraction_inside(expected) < _INSIDE:
        return False
    gap = piece.edges.compute_gap(core.edges)
    if piece.area < _LEAST_SHOWING * core.area:
        return gap < 0.5 * math.sqrt(core.area)
    if gap > 0.35 * math.sqrt(max(piece.area, core.area)):
        return False
    if bends:  # a person
        return True
    hulls = [_hull_area(mask) for mask in (piece.mask, core.mask, piece.mask | core.mask)]
    return hulls[0] + hulls[1] > _SOLID * hulls[2]


def _hull_area(mask: Array) -> float:
    outlines = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.contourArea(cv2.convexHull(np.concatenate(outlines)))
