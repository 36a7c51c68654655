"""The pictures of the later lessons: more animals, vehicles and things, and real clips' frames."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from salstream.geometry import Size
from training.canvas import Canvas
from training.data import Clip
from training.pictures import distant, filmed, framed, random_picture, somewhere
from training.scenery import road, surface
from training.stills import Kind, Library, Still, either_way, log_uniform, pick, placement

_FRAMES_OF_A_CLIP = 30
_WIDE_SHARE, _TALL_SHARE = 0.55, 0.25
"""Of the pictures in each shape. The rest are as in the first lessons, and mostly of people."""


class Outdoors:
    def __init__(self, library: Library, clips: Sequence[Clip]) -> None:
        self._library = library
        # Nothing says which subjects of a clip are people.
        self.frames = [
            Still(frame.picture, frame.mask, Kind.MIXED)
            for clip in clips
            for frame in clip.frames[:: max(len(clip.frames) // _FRAMES_OF_A_CLIP, 1)]
            if frame.mask.any()
        ]
        self._things = [s for s in library.all if s.kind is not Kind.PERSON] or library.all
        self._together = Library([*library.general, *self.frames])

    def random_picture(self, size: Size, rng: Generator) -> Canvas:
        if rng.random() > (_WIDE_SHARE if size[0] > size[1] else _TALL_SHARE):
            return random_picture(self._library, size, rng)
        kind = rng.random()
        if kind < 0.1:
            canvas = distant(self._together, size, rng)
        elif kind < 0.34 and self.frames:
            canvas = pick([framed, _close_up], rng)(pick(self.frames, rng), size, rng)
        else:
            group = pick([self._things] * 3 + [self._library.general], rng)
            canvas = pick([framed] * 5 + [_close_up], rng)(pick(group, rng), size, rng)
        if rng.random() < 0.1:
            canvas.picture = cv2.blur(canvas.picture, (pick([3, 5], rng), 1))  # as in a pan
        canvas.picture = filmed(canvas.picture, rng)
        return canvas

    def closing_picture(self, size: Size, rng: Generator) -> Canvas:
        """More people again, and bare ground that something is entering."""
        kind = rng.random()
        if kind < 0.1:
            return _entered(self._library, size, rng)
        if kind < 0.4:
            return random_picture(self._library, size, rng)
        return self.random_picture(size, rng)


def _entered(library: Library, size: Size, rng: Generator) -> Canvas:
    """Without these, a network takes such ground for a shirt below a chin."""
    canvas = Canvas(pick([road, road, surface], rng)(library, size, rng))
    for _ in range(pick([0, 1, 1, 1, 2], rng)):
        still, side = pick(library.general, rng), min(size) * log_uniform(rng, 0.15, 0.5)
        place, axis, outwards = rng.random(2) * size, pick([0, 1, 1], rng), either_way(rng)
        place[axis] = size[axis] * (outwards > 0) + outwards * side * rng.uniform(-0.2, 0.5)
        canvas.put(still, somewhere(still, side, place, rng))
    canvas.picture = filmed(canvas.picture, rng)
    return canvas


def _close_up(still: Still, size: Size, rng: Generator) -> Canvas:
    """What a close look sees: the subject with some room around it."""
    shape = np.array(still.mask.shape[::-1])
    least = max(size / shape)
    scale = np.clip(min(size / still.box[2:]) / log_uniform(rng, 1.2, 2.4), least, 3.5 * least)
    reach = np.array(size) / scale / 2
    centre = still.box[:2] + still.box[2:] / 2 + rng.normal(0, 0.15, 2) * reach
    matrix = placement(
        np.clip(centre, reach, shape - reach),
        np.array(size) / 2,
        (scale * either_way(rng), scale),
        rng.normal(0, 0.08),
    )
    canvas = Canvas(np.zeros((*size[::-1], 3), np.uint8))
    canvas.fill(still, matrix, single=False)
    return canvas
