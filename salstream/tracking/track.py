"""What is known of one subject: where it is, how it moves and what it looks like."""

import math
from dataclasses import dataclass, field

from salstream.arrays import Array, get_size
from salstream.geometry import Box, Point
from salstream.tracking.color_histogram import Palette
from salstream.tracking.instances import Region

_PACE_SECONDS, _COLOUR_SECONDS, _LEARNING_STEP = 0.25, 1.0, 0.15
_COAST_SECONDS, _SHRINK_SECONDS, _LONGEST_STEP = 1.5, 1.0, 0.5
_PARTING_SECONDS = 0.7
_LEAST_TO_LEARN = 0.6  # of its area
_SETTLED_SECONDS, _GONE_SECONDS = 0.4, 0.5
_SCRAP, _REMAINS, _CRUMBLING_SECONDS = 0.4, 0.25, 3.0
_LEAST_INSIDE = 0.75  # of its box, in the picture
_MOSTLY_SEEN, _PULL_SECONDS = 0.5, 0.15
_MOVED_SIDES, _GROWN = 0.25, 5


@dataclass(eq=False)
class Track:
    """Lengths are pixels of the working size."""

    region: Region
    colouring: Array
    born: float
    doubted: bool = False
    """It may be only a patch that a subject has left in the map."""
    id: int = 0
    """0 until it has lasted long enough to be no flicker."""
    pace: Point = (0.0, 0.0)
    lost: bool = False
    behind: bool = False
    """It is lost because another hides it."""
    moved: bool = False
    faced: bool = False
    seen_as_person: float = -math.inf
    met: float = -math.inf
    """When it last overlapped another."""
    stood_apart: set[Track] = field(default_factory=set)
    """Those whom it is known not to be a part of."""

    def __post_init__(self) -> None:
        self.edges = self._origin = self._shown = self.region.edges
        """Where the whole subject is, hidden parts too."""
        self.area = float(self.region.area)
        """In pixels, when nothing hides it."""
        self.seen = self.placed = self._learnt = self._alive = self.born

    def is_leaving(self, time: float) -> bool:
        """By now much of it is beyond the picture. Feet on the lower side are not enough."""
        picture = Box(0, 0, *get_size(self.region.mask))
        return self.expected(time).compute_fraction_inside(picture) < _LEAST_INSIDE

    @property
    def is_settled(self) -> bool:
        return self.seen - self.born >= _SETTLED_SECONDS

    @property
    def is_gone(self) -> bool:
        """All that has been seen of it for a while is a scrap that lies still."""
        resting = self.seen - max(self._alive, self.seen_as_person, self.met) > _GONE_SECONDS
        return self.moved and resting and self.region.area < _REMAINS * self.area

    def is_parting(self, time: float) -> bool:
        return time - self.met < _PARTING_SECONDS

    def change_places(self, other: Track) -> None:
        """For two who were taken for each other."""
        self.edges, other.edges = other.edges, self.edges
        self.pace, other.pace = other.pace, self.pace
        self.placed, other.placed = other.placed, self.placed

    def expected(self, time: float) -> Box:
        """Its edges if it has kept its pace, which is trusted only for so long."""
        seconds = min(time - self.placed, _COAST_SECONDS if self.lost else _LONGEST_STEP)
        return self.edges.translate_by(self.pace, seconds)

    def shown(self) -> Box:
        """The edges of what is in view. They have some play, so they don't wobble."""
        pairs = zip(self._shown, self.region.edges, strict=True)
        self._shown = Box(*(min(max(old, new - 1), new + 1) for old, new in pairs))
        return self._shown

    def move(self, region: Region, time: float) -> None:
        elapsed = max(time - self.placed, 1e-3)
        if self.is_settled and region.area < _SCRAP * self.area:  # it tells nothing of the pace
            self.area += _share(elapsed, _CRUMBLING_SECONDS) * (region.area - self.area)
            if math.hypot(*self.region.edges.estimate_translation(region.edges)) > 1 or self.lost:
                self._alive = time
            self.coast(region.edges, time)
            return
        self._alive = time
        edges = _whole(self.expected(time), region.edges, elapsed)
        share = 1 if self.seen == self.born else _share(elapsed, _PACE_SECONDS)
        (x, y), (across, down) = self.pace, self.edges.estimate_translation(edges, 0.5)
        self.pace = x + share * (across / elapsed - x), y + share * (down / elapsed - y)
        self.area += _share(elapsed, _SHRINK_SECONDS) * (region.area - self.area)
        self.edges, self.placed = edges, time
        # A patch that only shrinks or spreads has not moved; one that grows much comes closer.
        way = math.hypot(*self._origin.estimate_translation(edges, 0.5))
        far = way > _MOVED_SIDES * min(edges.width, edges.height) + 2
        self.moved |= far or edges.area > _GROWN * self._origin.area

    def coast(self, bounds: Box, time: float, part: Region | None = None) -> None:
        """Which pixels are whose is a guess while two cross, so each keeps its size and pace."""
        edges, share = self.expected(time), min((time - self.placed) / _COAST_SECONDS, 1)
        if part and part.area > _MOSTLY_SEEN * self.area:
            miss = part.mean_x - edges.center[0], part.edges.center[1] - edges.center[1]
            edges = edges.translate_by(miss, _share(time - self.placed, _PULL_SECONDS))
        self.edges, self.placed = (
            edges.translate_by(edges.estimate_translation(bounds, share)),
            time,
        )
        self.pace = self.pace[0] * (1 - 0.3 * share), self.pace[1] * (1 - 0.3 * share)

    def learn(self, palette: Palette) -> None:
        elapsed = self.seen - self._learnt
        if elapsed >= _LEARNING_STEP and self.region.area > _LEAST_TO_LEARN * self.area:
            # At first it is the mean of all looks, since the first is often of a sliver.
            share = min(elapsed, 0.5) / min(self.seen - self.born, _COLOUR_SECONDS)
            seen = palette.colouring(self.region)
            self.colouring = self.colouring + share * (seen - self.colouring)
            self._learnt = self.seen


def _share(elapsed: float, seconds: float) -> float:
    """The weight of a new value in a running mean over `seconds`."""
    return 1 - math.exp(-max(elapsed, 0) / seconds)


def _whole(expected: Box, seen: Box, elapsed: float) -> Box:
    """What is suddenly smaller is partly hidden: it is placed by the edge that is as expected."""
    edges, kept = list(seen), math.exp(-elapsed / _SHRINK_SECONDS)
    for near, far in ((0, 2), (1, 3)):
        hidden = max(expected[far] - expected[near] - (seen[far] - seen[near]), 0) * kept
        if abs(seen[near] - expected[near]) <= abs(seen[far] - expected[far]):
            edges[far] += hidden
        else:
            edges[near] -= hidden
    return Box(*edges)
