"""Backgrounds with no subject: parts of stills, and drawn rooms, roads and furniture."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from salstream.geometry import Size
from training.stills import Library, blend, log_uniform, pick

_LETTERS = list(string.ascii_letters + string.digits + "     ")


def scenery(library: Library, size: Size, rng: Generator) -> np.ndarray:
    """A part of some still that shows none of its subject."""
    for _ in range(100):
        still = pick(library.all, rng)
        rows, columns = still.mask.shape
        for share in (0.9, 0.7, 0.55, 0.45, 0.35, 0.3):
            height, width = (int(side * share * rng.uniform(0.6, 1)) for side in (rows, columns))
            y, x = rng.integers(rows - height + 1), rng.integers(columns - width + 1)
            if not cv2.countNonZero(still.mask[y : y + height, x : x + width]):
                return cv2.resize(still.picture[y : y + height, x : x + width], size)
    return wall(size, rng)


def paint(rng: Generator) -> list[float]:
    """Mostly the dull colours of walls, wood and cloth."""
    warmth = np.array([-1, 0, 1]) * rng.normal(8, 18)
    return (rng.uniform(10, 250) + warmth + rng.normal(0, log_uniform(rng, 2, 50), 3)).tolist()


def wall(size: Size, rng: Generator) -> np.ndarray:
    """One colour under uneven light."""
    light = rng.normal(0, log_uniform(rng, 1, 25), (*rng.integers(1, 6, 2), 1))
    return cv2.resize(np.clip(paint(rng) + light, 0, 255).astype(np.uint8), size)


def surface(library: Library, size: Size, rng: Generator) -> np.ndarray:
    """Paint, a texture, or a faint texture in paint."""
    kind = rng.random()
    if kind < 0.35:
        return wall(size, rng)
    share = 1 if kind < 0.6 else rng.uniform(0.15, 0.6)
    return cv2.addWeighted(scenery(library, size, rng), share, wall(size, rng), 1 - share, 0)


def lettering(picture: np.ndarray, corner: np.ndarray, height: float, rng: Generator) -> None:
    text = "".join(rng.choice(_LETTERS, rng.integers(2, 18)))
    origin, weight = corner.astype(int).tolist(), int(rng.integers(1, 3))
    cv2.putText(picture, text, origin, 0, height / 22, paint(rng), weight, cv2.LINE_AA)


def furnish(picture: np.ndarray, library: Library, count: int, rng: Generator) -> None:
    """Boards, doors, shelves, screens, cushions and signs, drawn in place."""
    size = np.array(picture.shape[1::-1])
    for _ in range(count):
        sides = np.maximum(size * np.exp(rng.uniform(-2.6, -0.3, 2)), 4).astype(int)
        x, y = (rng.random(2) * (size - sides)).astype(int).tolist()
        width, height = sides.tolist()
        part, kind = picture[y : y + height, x : x + width], rng.random()
        if kind < 0.15:
            lettering(picture, np.array([x, y]), size[1] * log_uniform(rng, 0.04, 0.14), rng)
        elif kind < 0.35:
            cushion(picture, library, (x + width / 2, y + height / 2), (width, height), rng)
        else:
            part[:] = surface(library, (width, height), rng)
            if kind < 0.7:
                cv2.rectangle(part, (0, 0, width, height), paint(rng), int(rng.integers(1, 4)))
            if kind < 0.45:
                part[:: rng.integers(4, 20)] = np.clip(paint(rng), 0, 255)


def cushion(
    picture: np.ndarray,
    library: Library,
    centre: tuple[float, float],
    sides: tuple[float, float],
    rng: Generator,
) -> None:
    """A rounded, shaded shape, like the back of a chair or a sofa."""
    size = picture.shape[1::-1]
    angles, roundness = np.linspace(0, 2 * np.pi, 24), rng.uniform(0.2, 0.9)
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    outline = centre + np.sign(ring) * np.abs(ring) ** roundness * sides / 2
    cover = np.zeros(size[::-1], np.uint8)
    cv2.fillPoly(cover, [outline.astype(np.int32)], 255, cv2.LINE_AA)
    shade = cv2.convertScaleAbs(cv2.blur(cover, (9, 9)), alpha=0.5, beta=128)
    cloth = cv2.multiply(surface(library, size, rng), cv2.merge([shade] * 3), scale=1 / 255)
    picture[:] = blend(cloth, picture, cover)


def room(library: Library, size: Size, rng: Generator) -> np.ndarray:
    picture = surface(library, size, rng)
    furnish(picture, library, rng.integers(1, 7), rng)
    return picture


def road(library: Library, size: Size, rng: Generator) -> np.ndarray:
    """Tarmac or a floor, with painted lines."""
    grey = np.full((*size[::-1], 3), rng.uniform(40, 170), np.uint8)
    share = rng.uniform(0.05, 0.5)
    picture = cv2.addWeighted(surface(library, size, rng), share, grey, 1 - share, 0)
    heading = rng.normal(0, 1, 2) * (1, 2)
    for _ in range(rng.integers(1, 6)):
        along = heading / np.hypot(*heading) + rng.normal(0, 0.2, 2)
        reach = along * size[0] * log_uniform(rng, 0.04, 1)
        ends = (rng.random(2) * size + [-reach, reach]).astype(int).tolist()
        colour = (rng.uniform(60, 255), 235, 235)
        cv2.line(picture, *ends, colour, int(log_uniform(rng, 1, 9)), cv2.LINE_AA)
    return picture


def backdrop(library: Library, size: Size, rng: Generator, indoors: float = 0.4) -> np.ndarray:
    kind = rng.random()
    if kind < indoors:
        return room(library, size, rng)
    return road(library, size, rng) if kind > 0.92 else scenery(library, size, rng)
