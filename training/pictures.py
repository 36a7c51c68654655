"""Random training pictures: stills reframed, and people and things put into other scenes."""

import cv2
import numpy as np
from numpy.random import Generator

from salstream.geometry import Size
from training.canvas import Canvas
from training.scenery import backdrop, cushion, furnish, lettering, road, scenery, surface, wall
from training.stills import (
    Library,
    Still,
    blend,
    colour_change,
    either_way,
    log_uniform,
    pick,
    placement,
)


def framed(still: Still, size: Size, rng: Generator) -> Canvas:
    """A random framing of a still: near the whole, or close with the subject cut."""
    shape = np.array(still.mask.shape[::-1])
    source, target = shape / 2, np.array(size) / 2
    close = rng.random() < 0.13
    scale = size / shape * (log_uniform(rng, 1.2, 1.9) if close else log_uniform(rng, 0.92, 1.3))
    scale *= (scale[::-1] / scale) ** rng.uniform(-0.05, 0.25)
    target = target + rng.uniform(-1, 1, 2) * (np.abs(source * scale - target) + 0.05 * target)
    if close:
        source = still.box[:2] + still.box[2:] * (0.5, rng.uniform(0.5, 0.9))
        target = np.array([size[0] * rng.uniform(0.3, 0.7), size[1]])
    canvas = Canvas(np.zeros((*size[::-1], 3), np.uint8))
    matrix = placement(source, target, scale * (either_way(rng), 1), rng.normal(0, 0.08))
    canvas.fill(still, matrix, single=False)
    return canvas


def half_length(still: Still, size: Size, rng: Generator) -> Canvas:
    """A person in their own surroundings, filling the picture's width."""
    if still.face is None:
        return framed(still, size, rng)
    shape = np.array(still.mask.shape[::-1])
    scale = max(size / shape) * log_uniform(rng, 1, 1.6) * np.array([log_uniform(rng, 1, 1.25), 1])
    face = size * rng.uniform((0.3, 0.2), (0.7, 0.45))
    corner = np.clip(face - still.face[:2] * scale, size - shape * scale, 0)
    mirror = either_way(rng)
    target = (corner[0] if mirror > 0 else size[0] - corner[0], corner[1])
    canvas = Canvas(np.zeros((*size[::-1], 3), np.uint8))
    canvas.fill(still, placement((0, 0), target, scale * (mirror, 1), 0), single=True)
    return canvas


def somewhere(still: Still, side: float, place: np.ndarray, rng: Generator) -> np.ndarray:
    """The map that takes the subject to a box of about `side` squared pixels around `place`."""
    scale = side / np.sqrt(still.box[2:].prod())
    centre = still.box[:2] + still.box[2:] / 2
    return placement(centre, place, (scale * either_way(rng), scale), rng.normal(0, 0.12))


def distant(library: Library, size: Size, rng: Generator) -> Canvas:
    """Video's subjects are smaller than photographs', and may be several."""
    canvas = Canvas(backdrop(library, size, rng, indoors=0.15))
    count, subjects = pick([1, 1, 1, 1, 2, 2, 3, 4], rng), []
    side = min(size) * log_uniform(rng, 0.16, 0.7) / count**0.3
    group = pick([library.general, library.general, library.standing, library.posing], rng)
    for _ in range(count):
        still = pick(group, rng)
        place = rng.uniform(0.15, 0.85, 2) * size
        subjects.append((still, somewhere(still, side * log_uniform(rng, 0.7, 1.2), place, rng)))
    _assemble(canvas, subjects, rng)
    return canvas


def gathering(library: Library, size: Size, rng: Generator) -> Canvas:
    """A row of people as in a call or an interview: on chairs, behind a table, under a caption."""
    canvas = Canvas(backdrop(library, size, rng, indoors=0.55))
    width, height = size
    count = pick([1, 1, 2, 2, 2, 3, 3, 4, 5] if width > height else [1, 1, 2], rng)
    face = min(height * log_uniform(rng, 0.09, 0.42), width / count * rng.uniform(0.28, 0.42))
    eye_line = np.clip(height * rng.uniform(0.18, 0.5), 0.8 * face, height - 1.6 * face)
    table = min(eye_line + face * rng.uniform(2, 4.5), height) if rng.random() < 0.45 else height
    step = min(face * rng.uniform(1.9, 4.5), width / count)
    first = step / 2 + (width - step * count) * rng.uniform(0.1, 0.9)
    people = []
    for index in rng.permutation(count):
        place = np.array([first + step * index, eye_line]) + rng.normal(0, 0.2 * face, 2)
        people.append(_sitter(library, place, face * log_uniform(rng, 0.88, 1.12), table, rng))
    _assemble(canvas, people, rng, library, (eye_line + face, face))
    if table < height - 3:
        _add_table(canvas, library, table, face, rng)
    if rng.random() < 0.25:
        lettering(canvas.picture, rng.uniform((0, 0.75), (0.6, 1)) * size, height * 0.07, rng)
    return canvas


def _sitter(
    library: Library, place: np.ndarray, face: float, bottom: float, rng: Generator
) -> tuple[Still, np.ndarray]:
    """Someone whose picture reaches down to `bottom`, or who is shown to the feet."""
    if rng.random() < 0.15:
        still = pick(library.posing, rng)
        tall = max(bottom - place[1] + face, 3 * face) * rng.uniform(1, 1.4)
        side = tall * np.sqrt(still.box[2] / still.box[3])
        return still, somewhere(still, side, place + np.array([0, tall / 2 - face]), rng)
    needed = (bottom - place[1]) / face
    busts = (pick(library.uncut_busts, rng) for _ in range(pick([0, 4, 4], rng)))
    reaching = (s for s in busts if s.face is not None and _reach(s) * 1.35 > needed)
    still = next(reaching, None) or pick(library.standing, rng)
    if still.face is None:
        return still, somewhere(still, 3 * face, place + np.array([0, face]), rng)
    if _reach(still) < min(needed, 3):
        place = np.array([place[0], bottom - _reach(still) * face + 2])
    scale = face / still.face[2]
    girth = log_uniform(rng, 0.95, 1.15 if _reach(still) < 3 else 1.45)
    matrix = placement(
        still.face[:2], place, (scale * girth * either_way(rng), scale), rng.normal(0, 0.06)
    )
    return _dressed(still, scale, rng), matrix


def _reach(still: Still) -> float:
    """How much of a person there is below the face's centre, in faces."""
    _, middle, side = still.face
    return (min(still.uncut_rows + 0.7 * side, len(still.mask)) - middle) / side


def _dressed(still: Still, scale: float, rng: Generator) -> Still:
    """With clothes of another colour, often a plain dark or light one, and another skin tone."""
    if rng.random() < 0.4:
        return still
    copy = Still(still.picture, still.mask, still.kind, still.face)
    copy.single = still.single
    changed, source = copy, still
    while scale < 0.55:  # only the copy that will be drawn is changed
        scale, source = 2 * scale, source.halved
        changed.halved = Still(source.picture, source.mask, source.kind, source.face)
        changed = changed.halved
    change = colour_change(rng, any_hue=0.5) * rng.uniform(0.15, 1)
    change[:, 3] += (1 - change[:, :3].sum(axis=1)) * pick([0, 20, 50, 110, 240], rng)
    rows = (np.arange(len(source.mask)) - source.face[1]) / source.face[2]
    below = np.clip((rows - 0.55) * 800, 0, 255).astype(np.uint8)[:, None]
    cover = np.repeat(below, source.mask.shape[1], axis=1)
    tanned = cv2.convertScaleAbs(source.picture, alpha=rng.uniform(0.55, 1.1))
    changed.picture = blend(cv2.transform(source.picture, change), tanned, cover)
    return copy


def _assemble(
    canvas: Canvas,
    subjects: list[tuple[Still, np.ndarray]],
    rng: Generator,
    library: Library | None = None,
    seats: tuple[float, float] = (0, 0),
) -> None:
    """With a `library`, the scene is furnished; `seats` is the shoulders' row and a face's side."""
    if rng.random() < 0.35:
        for still, matrix in subjects:
            canvas.put_surroundings(still, matrix, canvas.size[0] // 16 | 1)
    elif library:
        furnish(canvas.picture, library, rng.integers(3), rng)
        # Things that are pasted too, or any pasted outline would pass for a person's.
        for _ in range(pick([0, 0, 1, 2], rng)):
            thing, side = pick(library.things, rng), seats[1] * log_uniform(rng, 0.7, 2.5)
            canvas.put(
                thing, somewhere(thing, side, rng.random(2) * canvas.size, rng), salient=False
            )
        if rng.random() < 0.4:
            centre = canvas.size[0] * rng.uniform(0.3, 0.7), seats[0] + seats[1] * rng.uniform(1, 3)
            sides = seats[1] * rng.uniform(3, 3 + 3 * len(subjects)), 4 * seats[1]
            cushion(canvas.picture, library, centre, sides, rng)
    for still, matrix in subjects:
        canvas.put(still, matrix)


def _add_table(canvas: Canvas, library: Library, top: float, face: float, rng: Generator) -> None:
    width, height = canvas.size
    left, right = top - np.abs(rng.normal(0, 0.015 * height, 2))
    cover = np.zeros((height, width), np.uint8)
    corners = np.array([[0, left], [width, right], [width, height], [0, height]], np.int32)
    cv2.fillPoly(cover, [corners], 255, cv2.LINE_AA)
    canvas.picture = blend(surface(library, canvas.size, rng), canvas.picture, cover)
    canvas.hide(cover)
    for _ in range(rng.integers(3)):
        thing = pick(library.things, rng)
        place = np.array([width * rng.random(), top + face * rng.uniform(0, 0.8)])
        canvas.put(thing, somewhere(thing, face * rng.uniform(0.4, 1.2), place, rng), salient=False)


def empty(library: Library, size: Size, rng: Generator) -> Canvas:
    kind = rng.random()
    if kind < 0.1:
        return Canvas(wall(size, rng))
    if kind < 0.35:
        return Canvas(road(library, size, rng))
    picture = scenery(library, size, rng)
    furnish(picture, library, pick([0, 0, 4, 8], rng), rng)
    return Canvas(picture)


def random_picture(library: Library, size: Size, rng: Generator) -> Canvas:
    kind = rng.random()
    if kind < 0.04:
        canvas = empty(library, size, rng)
    elif kind < 0.19:
        canvas = distant(library, size, rng)
    elif size[0] > size[1]:
        if kind < 0.55:
            canvas = framed(pick(library.general, rng), size, rng)
        elif kind < 0.64:
            canvas = half_length(pick(pick([library.standing, library.busts], rng), rng), size, rng)
        else:
            canvas = gathering(library, size, rng)
    elif kind < 0.92:
        groups = [library.general] * 2 + [library.busts] * 4 + [library.standing] * 2
        canvas = framed(pick(pick(groups, rng), rng), size, rng)
    else:
        canvas = gathering(library, size, rng)
    canvas.picture = filmed(canvas.picture, rng)
    return canvas


def filmed(picture: np.ndarray, rng: Generator) -> np.ndarray:
    if rng.random() < 0.25:
        picture = cv2.GaussianBlur(picture, (3, 3), rng.uniform(0.4, 0.9))
    picture = cv2.transform(picture, colour_change(rng))
    if rng.random() < 0.2:
        grain = rng.standard_normal(picture.shape, np.float32) * log_uniform(rng, 1.5, 12)
        picture = cv2.add(picture, grain, dtype=cv2.CV_8U)
    return picture
