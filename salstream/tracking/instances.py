"""Divides one frame's map into regions, each of them at most one subject."""

import math
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from salstream.arrays import Array, get_size
from salstream.geometry import Box, Size
from salstream.methods.components.bayes import to_probability
from salstream.models.schema import Look
from salstream.tracking.salient_box import MIN_AREA_FRACTION

_LEAST_FACE_CELLS = 3
_LEAST_PART = 0.2  # of a region that is split by its centres
_CLEAR_GAP = 5.0  # between two centres, over their votes' own spread


class Region:
    """Lengths are pixels of the working size, which is that of the boolean `mask`."""

    def __init__(self, mask: Array, head: Box | None = None) -> None:
        self.mask, self.head = mask, head
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        self.edges = Box(x, y, x + width, y + height)
        self.window = np.s_[y : y + height, x : x + width]
        self.area = int(np.count_nonzero(mask))

    @property
    def at_side(self) -> bool:
        return self.edges.compute_fraction_inside(Box(0, 0, *get_size(self.mask)).expand_by(-2)) < 1

    @property
    def mean_x(self) -> float:
        counts = self.mask[self.window].sum(axis=0)
        return self.edges.left + 0.5 + float(counts @ np.arange(len(counts))) / self.area

    def joined(self, other: Region) -> Region:
        return Region(self.mask | other.mask, self.head or other.head)

    def holds(self, head: Box) -> bool:
        x, y = head.center
        return bool(self.mask[int(y), int(x)])

    def divided(self, distances: Sequence[Array]) -> list[Region]:
        """By which of the `distances`, each as large as `window`, is least. Parts may be empty."""
        least, left = np.minimum.reduce(distances), self.mask[self.window].copy()
        parts = []
        for distance in distances:
            mask = np.zeros_like(self.mask)
            mask[self.window] = left & (distance == least)
            left ^= mask[self.window]
            parts.append(part := Region(mask))
            part.head = self.head if self.head and part.holds(self.head) else None
        return parts


class Landmarks:
    """What tells subjects apart in one look, which serves for several frames."""

    def __init__(self, look: Look[Array], size: Size) -> None:
        self.look, self._size = look, size
        self.divides = True
        """Once it has divided nothing, its votes are not counted again."""
        self._scale = size[0] / look.face.shape[1], size[1] / look.face.shape[0]

    @cached_property
    def heads(self) -> list[Box]:
        """The largest first. Faces are drawn as discs, so a blob's centre and area give its box."""
        faces = self.look.face > 0
        if np.count_nonzero(faces) < _LEAST_FACE_CELLS:
            return []
        count, labels = cv2.connectedComponents(faces.view(np.uint8), connectivity=4)
        rows, columns = np.nonzero(faces)
        weights = to_probability(self.look.face[faces].clip(-9, 9))
        face_labels: Array = labels[faces]
        sums = (
            np.bincount(face_labels, each, count).tolist()
            for each in (None, columns + 0.5, rows + 0.5, weights)
        )
        (across, down), heads = self._scale, []
        for cells, x, y, weight in zip(*sums, strict=True):
            if cells >= _LEAST_FACE_CELLS:
                disc = Box(x / cells, y / cells, x / cells, y / cells).expand_by(
                    math.sqrt(weight / math.pi)
                )
                heads.append(
                    Box(
                        disc.left * across, disc.top * down, disc.right * across, disc.bottom * down
                    )
                )
        return sorted(heads, key=lambda head: -head.width)

    @cached_property
    def votes_x(self) -> Array:
        """Where each pixel says that the centre of its subject is."""
        columns = np.arange(0.5, self.look.face.shape[1], dtype=np.float32)
        return cv2.resize((columns + self.look.to_centre_x) * self._scale[0], self._size)

    @cached_property
    def votes_y(self) -> Array:
        rows = np.arange(0.5, self.look.face.shape[0], dtype=np.float32)[:, None]
        return cv2.resize((rows + self.look.to_centre_y) * self._scale[1], self._size)


def find_regions(mask: Array, landmarks: Landmarks | None) -> list[Region]:
    salient, least = mask.astype(np.uint8), MIN_AREA_FRACTION * mask.size
    if cv2.countNonZero(salient) < least:
        return []
    regions = []
    # An outline gives a place from which to fill, and that is much faster than labelling.
    for outline in cv2.findContours(salient, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y = outline[0, 0].tolist()
        if salient[y, x] == 1:
            if cv2.floodFill(salient, None, (x, y), 2, flags=8)[0] >= least:
                regions.append(Region(salient == 2))
            cv2.floodFill(salient, None, (x, y), 0, flags=8)
    if landmarks is None:
        return regions
    parts = [part for whole in regions for part in _parts(whole, landmarks)]
    landmarks.divides = len(parts) > len(regions)
    return parts


def _parts(whole: Region, landmarks: Landmarks) -> list[Region]:
    own = [head for head in landmarks.heads if whole.holds(head)]
    # A hand can pass for a small face, below a real one.
    own = [
        head
        for rank, head in enumerate(own)
        if not any(_is_under(head, larger) for larger in own[:rank])
    ]
    if len(own) == 1:
        whole.head = own[0]
        return [whole]
    if not own and not landmarks.divides:
        return [whole]
    across = landmarks.votes_x[whole.window]
    if own:
        # People sit and stand side by side, so it is the way across that tells them apart.
        places = [head.center for head in own]
        centres = [(float(landmarks.votes_x[int(y), int(x)]) + x) / 2 for x, y in places]
        parts = whole.divided([np.abs(across - centre) for centre in centres])
        for part, head in zip(parts, own, strict=True):
            part.head = head
        return [part for part in parts if part.area]
    down, step = landmarks.votes_y[whole.window], int(math.sqrt(whole.area / 200)) + 1
    voters = whole.mask[whole.window][::step, ::step]
    pair = _two_centres(across[::step, ::step][voters], down[::step, ::step][voters])
    return (
        whole.divided([(across - x) ** 2 + (down - y) ** 2 for x, y in pair]) if pair else [whole]
    )


def _is_under(head: Box, larger: Box) -> bool:
    offset = head.center[0] - larger.center[0]
    return head.width < 0.45 * larger.width or abs(offset) < 0.8 * larger.width


def _two_centres(across: Array, down: Array) -> list[tuple[float, float]]:
    """Where the votes fall clearly into two camps. One long thing spreads them evenly."""
    count = len(across)
    if count < 2:
        return []
    x, y = across - across.sum() / count, down - down.sum() / count
    angle = math.atan2(2 * (x @ y), x @ x - y @ y) / 2
    along = x * math.cos(angle) + y * math.sin(angle)
    order = along.argsort()
    along = along[order]
    near = int(along.searchsorted((along[count // 10] + along[-1 - count // 10]) / 2))
    if not _LEAST_PART < near / count < 1 - _LEAST_PART:
        return []
    low, high = along[near // 2], along[(near + count) // 2]
    spread = np.sort(np.abs(np.concatenate([along[:near] - low, along[near:] - high])))[count // 2]
    if high - low < _CLEAR_GAP * 2 * (spread + 0.5):
        return []
    return [(np.median(across[camp]), np.median(down[camp])) for camp in np.split(order, [near])]
