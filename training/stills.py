"""Labelled stills, and the random changes that pictures and clips share."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator


class Kind(IntEnum):
    THING = 0
    PERSON = 1
    MIXED = 2
    """A rider, a statue: neither answer to "is it a person?" is wrong."""


@dataclass
class Still:
    picture: np.ndarray
    mask: np.ndarray
    """uint8, 0 to 255."""
    kind: Kind = Kind.THING
    face: np.ndarray | None = None
    """The centre and the side of the face, where there is exactly one."""

    @cached_property
    def box(self) -> np.ndarray:
        return np.array(cv2.boundingRect(self.mask))

    @cached_property
    def single(self) -> bool:
        """The mask holds one subject, so its centre means something."""
        areas = cv2.connectedComponentsWithStats((self.mask > 127).view(np.uint8))[2][1:, 4]
        slim = self.box[2] < 0.7 * self.box[3]
        alone = self.kind is not Kind.PERSON or self.face is not None or slim
        return alone and areas.max() > 0.9 * areas.sum()

    @cached_property
    def uncut_rows(self) -> int:
        """How far down the subject stays clear of the picture's top and sides."""
        touching = np.flatnonzero(self.mask[:, :2].any(axis=1) | self.mask[:, -2:].any(axis=1))
        if np.count_nonzero(self.mask[0]) > 0.15 * self.mask.shape[1]:
            return 0
        return int(touching[0]) if touching.size else len(self.mask)

    @cached_property
    def halved(self) -> Still:
        """Warps don't filter, so a subject that is shown small is drawn from a smaller copy."""
        picture, mask = (
            cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            for plane in (self.picture, self.mask)
        )
        return Still(picture, mask, self.kind, None if self.face is None else self.face / 2)


class Library:
    """Stills by what they are good for. A group that a user's data lacks falls back on all."""

    def __init__(self, stills: Sequence[Still]) -> None:
        self.all = list(stills)
        faced = [still for still in stills if still.face is not None]
        busts = [s for s in faced if s.face[2] > 0.2 * len(s.mask)]
        groups = (
            [s for s in stills if s.face is None],
            [s for s in stills if s.kind is Kind.THING],
            busts,
            [s for s in faced if s.face[2] <= 0.2 * len(s.mask)],
            [s for s in busts if s.uncut_rows > s.face[1] + 0.55 * s.face[2]],
            [s for s in stills if s.kind is Kind.PERSON and s.face is None],
        )
        self.general, self.things, self.busts, self.standing, self.uncut_busts, self.posing = (
            group or self.all for group in groups
        )


def pick[T](items: Sequence[T], rng: Generator) -> T:
    return items[rng.integers(len(items))]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def either_way(rng: Generator) -> int:
    return 1 if rng.random() < 0.5 else -1


def colour_change(rng: Generator, any_hue: float = 0.04) -> np.ndarray:
    """A 3x4 matrix for `cv2.transform`: hue, saturation, contrast and brightness."""
    turn = rng.uniform(-np.pi, np.pi) if rng.random() < any_hue else rng.normal(0, 0.1)
    hue = cv2.Rodrigues(np.full(3, turn / np.sqrt(3)))[0]
    saturation = 0.0 if rng.random() < 0.04 else log_uniform(rng, 0.55, 1.4)
    gain = log_uniform(rng, 0.65, 1.25)
    matrix = gain * rng.normal(1, 0.05, (3, 1)) * (saturation * hue + (1 - saturation) / 3)
    return np.hstack([matrix, np.full((3, 1), (1 - gain) * rng.uniform(-20, 130))])


def placement(
    source: Sequence[float], target: Sequence[float], scale: Sequence[float], angle: float
) -> np.ndarray:
    """The affine map that scales and turns a picture and takes point `source` to `target`."""
    cos, sin = np.cos(angle), np.sin(angle)
    linear = np.array([[cos, -sin], [sin, cos]]) * scale
    return np.hstack([linear, (target - linear @ source)[:, None]])


def blend(front: np.ndarray, back: np.ndarray, cover: np.ndarray) -> np.ndarray:
    alpha = cover.astype(np.float32) / 255
    return cv2.blendLinear(front, back, alpha, 1 - alpha)
