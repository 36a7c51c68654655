"""Random training clips: real ones reframed, and made-up ones from the stills' subjects."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from training.canvas import Canvas
from training.data import Clip
from training.pictures import framed, gathering, somewhere
from training.scenery import backdrop, surface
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

SIZE = (336, 192)
_PLACES = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in SIZE)))
_CENTRE = np.array(SIZE) / 2


def reframed(clip: Clip, rng: Generator) -> Clip:
    """Part of a real clip: cropped, mirrored, reversed, at another speed, perhaps with a pause."""
    long = len(clip.frames) > 100
    step = pick([1, 2, 3, 4] if long else [1, 1, 1, 2], rng)
    frames = list(clip.frames[:: step * pick([-1, 1, 1], rng)])
    longest = 90 if long else 36
    start = rng.integers(max(len(frames) - longest, 0) + 1)
    frames = frames[start : start + longest]
    if rng.random() < 0.1:
        at = rng.integers(len(frames))
        frames[at:at] = [frames[at]] * 12
    shape = np.array(frames[0].mask.shape[::-1])
    scale = SIZE / shape * log_uniform(rng, 1, 1.6) * [log_uniform(rng, 1, 1.2), 1]
    ends = shape / 2 + rng.uniform(-0.5, 0.5, (2, 2)) * (shape - SIZE / scale)
    path = np.linspace(ends[0], ends[int(rng.random() < (0.1 if long else 0.35))], len(frames))
    scale[0] *= either_way(rng)

    def moved(frame: Still, centre: np.ndarray) -> Still:
        matrix = placement(centre, _CENTRE, scale, 0)
        picture, mask = (
            cv2.warpAffine(plane, matrix, SIZE, borderMode=cv2.BORDER_REFLECT)
            for plane in (frame.picture, frame.mask)
        )
        return Still(picture, mask)

    return _filmed(
        map(moved, frames, path, strict=False), clip.fps / step * log_uniform(rng, 0.8, 1.5), rng
    )


def made_up(library: Library, rng: Generator) -> Clip:
    fps, kind = float(pick([8, 10, 15, 24, 24, 30, 30, 60], rng)), rng.random()
    if kind < 0.15:
        frames = _stirring(library, np.arange(40) / fps, rng)
    elif kind < 0.23:
        frames = _stage(library, np.arange(20) / fps, rng, actors=0, fixed=rng.random() < 0.5)
    elif kind < 0.72:
        frames = _stage(library, np.arange(30) / fps, rng, pick([1, 1, 1, 2], rng), fixed=False)
    else:
        fps = min(fps, pick([10, 15, 25], rng))
        frames = _stage(library, np.arange(64) / fps, rng, pick([1, 1, 2, 3, 4], rng), fixed=True)
    return _filmed(frames, fps, rng)


def _filmed(frames: Iterator[Still], fps: float, rng: Generator) -> Clip:
    """Adds what a camera adds: its own colours, drifting exposure, softness and noise."""
    colours, soft = colour_change(rng, any_hue=0.1), rng.random() < 0.25
    grain = rng.standard_normal((2 * SIZE[1], SIZE[0], 3), np.float32) * log_uniform(rng, 0.4, 11)
    swing, pace = pick([0, 0, 0.35], rng) * rng.random(), log_uniform(rng, 0.5, 6)
    filmed = []
    for index, frame in enumerate(frames):
        picture = cv2.GaussianBlur(frame.picture, (3, 3), 0) if soft else frame.picture
        lit = cv2.transform(picture, colours * (1 + swing * np.sin(pace * index / fps)))
        row = rng.integers(SIZE[1])
        filmed.append(Still(cv2.add(lit, grain[row : row + SIZE[1]], dtype=cv2.CV_8U), frame.mask))
    return Clip(filmed, fps)


def _wander(times: np.ndarray, rng: Generator, fastest: float = 3) -> np.ndarray:
    """A smooth random path in two dimensions, of about unit size."""
    pace, phase = rng.uniform(0.2, 1, (3, 2)) * fastest, rng.uniform(0, 7, (3, 2))
    return np.sin(times[:, None, None] * pace + phase).sum(1) / 2


def _field(shape: Sequence[int], cells: int, rng: Generator) -> np.ndarray:
    coarse = rng.standard_normal((cells, cells, 2), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def _bend(still: Still, places: np.ndarray, border: int = cv2.BORDER_REFLECT) -> Still:
    picture, mask = (
        cv2.remap(plane, places.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=border)
        for plane in (still.picture, still.mask)
    )
    return Still(picture, mask)


def _camera(times: np.ndarray, rng: Generator, fixed: bool) -> np.ndarray:
    if fixed:
        return np.zeros((len(times), 2))
    pan = times[:, None] * rng.normal(0, [1, 0.3]) * log_uniform(rng, 5, 400)
    return pan + _wander(times, rng, 25) * log_uniform(rng, 0.1, 2.5) + _wander(times, rng) * 5


def _cut_out(still: Still, side: float, rng: Generator) -> Still:
    """The subject alone, in a box of about `side` squared pixels, with a margin to bend into."""
    box = still.box[2:] * side / np.sqrt(still.box[2:].prod())
    width, height = (np.minimum(box, 400) * 1.2 + 16).astype(int).tolist()
    canvas = Canvas(np.zeros((height, width, 3), np.uint8))
    matrix = somewhere(still, side, np.array([width, height]) / 2, rng)
    canvas.fill(still, matrix, single=True)
    return Still(canvas.picture, canvas.cover)


def _at(subject: Still, place: np.ndarray, scale: float = 1, angle: float = 0) -> np.ndarray:
    return placement(np.array(subject.mask.shape[::-1]) / 2, place, (scale, scale), angle)


def _stirring(library: Library, times: np.ndarray, rng: Generator) -> Iterator[Still]:
    """As at a webcam, or of a flower: a subject stirs wholly, in one part or not at all."""
    seated = rng.random() < 0.55
    canvas = (
        gathering(library, SIZE, rng) if seated else framed(pick(library.general, rng), SIZE, rng)
    )
    still = Still(canvas.picture, canvas.cover)
    reach = cv2.blur(cv2.dilate(still.mask, np.ones((5, 5))), (7, 7)).astype(np.float32) / 255
    amount = pick([0, 1, 1, 1], rng) * log_uniform(rng, 0.3, 6)
    if rng.random() < 0.7:
        reach *= np.clip(2 * _field(reach.shape, 6, rng)[..., 0] - 0.5, 0, 1)
        amount *= 2
    first, second = (_field(reach.shape, 4, rng) * reach[..., None] * amount for _ in range(2))
    camera = _camera(times, rng, fixed=rng.random() < 0.7)
    camera *= min(1, 20 / (np.abs(camera).max() + 1e-6))
    body = np.argwhere(still.mask >= still.mask.max())[:, ::-1]
    side = np.sqrt(min(len(body), 15_000)) + 10
    hands = [
        (
            _cut_out(pick(library.things, rng), side * rng.uniform(0.12, 0.35), rng),
            pick(body, rng) + _wander(times, rng, 8) * side * rng.uniform(0.1, 0.4),
        )
        for _ in range(pick([0, 1, 1, 2], rng))
    ]
    for index, (a, b) in enumerate(_wander(times, rng, 8).tolist()):
        shift = camera[index]
        bent = _bend(still, cv2.add(_PLACES + a * first + b * second, (*shift.tolist(), 0, 0)))
        frame = Canvas(bent.picture)
        frame.cover = bent.mask
        for hand, path in hands:
            frame.put(hand, _at(hand, path[index] - shift))
        yield Still(frame.picture, frame.cover)


def _stage(
    library: Library, times: np.ndarray, rng: Generator, actors: int, fixed: bool
) -> Iterator[Still]:
    """Subjects that cross, stop and leave, before scenery with depth, ripples and still objects."""
    ground = _ground(library, rng, own_object=(0.35 if fixed else 0.15) * bool(actors))
    rows = _PLACES[..., 1:] / SIZE[1]
    depth = 1 + pick([0, 1], rng) * (
        rng.uniform(0, 0.7) * rows + 0.05 * _field(SIZE[::-1], 4, rng)[..., :1]
    )
    depth = np.repeat(depth, 2, 2).astype(np.float32)
    shore = rng.uniform(-0.5, 1)
    wet = np.clip(4 * (rows - shore) * pick([-1, 1, 1], rng), 0, 1).astype(np.float32)
    wet *= pick([0, 0, 1], rng) * log_uniform(rng, 0.4, 5)
    ripples = [_field(SIZE[::-1], rng.integers(15, 70), rng) * wet for _ in range(2)]
    camera, zoom = _camera(times, rng, fixed), 0 if fixed else rng.normal(0, 0.05)
    cast = [_actor(library, times, camera, rng, fixed, actors) for _ in range(actors)]
    props = _props(library, rng, fixed) if actors else []
    current = rng.normal(0, [4, 1]) * pick([0, 1], rng)
    centred, started = (_PLACES - _CENTRE).astype(np.float32), False
    for time, shift in zip(times.tolist(), camera, strict=True):
        places = _PLACES + cv2.multiply(depth, (*shift.tolist(), 0, 0))
        places += centred * float(zoom * time)
        places += float(np.sin(9 * time)) * ripples[0] + float(np.cos(11 * time)) * ripples[1]
        places += cv2.multiply(cv2.merge([wet, wet]), (*(time * current).tolist(), 0, 0))
        scene = _bend(ground, places)
        frame = Canvas(scene.picture)
        for actor in cast:
            subject, matrix, shadow = next(actor)
            if shadow is not None:
                frame.picture = blend(np.zeros_like(frame.picture), frame.picture, shadow)
            frame.put(subject, matrix)
        for prop, place, nearness in props:
            frame.put(prop, _at(prop, place - nearness * shift), salient=False)
        # Until something moves, the scenery's own object is what matters.
        started = started or frame.cover.any()
        yield Still(frame.picture, frame.cover if started else scene.mask)


def _ground(library: Library, rng: Generator, own_object: float) -> Still:
    """By this chance it has a salient object, which must give way to whatever passes it."""
    if rng.random() < own_object:
        canvas = framed(pick(library.things, rng), SIZE, rng)
        return Still(canvas.picture, canvas.cover)
    return Still(backdrop(library, SIZE, rng, indoors=0.25), np.zeros(SIZE[::-1], np.uint8))


def _props(library: Library, rng: Generator, fixed: bool) -> list[tuple[Still, np.ndarray, float]]:
    """Still objects, bystanders and posts, each with its place and its parallax."""
    group = library.things if fixed or rng.random() < 0.6 else library.standing
    props = [
        _cut_out(pick(group, rng), log_uniform(rng, 18, 60), rng)
        for _ in range(pick([0, 0, 1, 1, 2], rng))
    ]
    for _ in range(pick([0, 0, 0, 0, 1, 3], rng)):
        post = surface(library, (int(log_uniform(rng, 3, 25)), 2 * SIZE[1]), rng)
        props.append(Still(post, np.full(post.shape[:2], 255, np.uint8)))
    return [(prop, rng.random(2) * SIZE, pick([1, 1, rng.uniform(1, 1.6)], rng)) for prop in props]


def _actor(
    library: Library,
    times: np.ndarray,
    camera: np.ndarray,
    rng: Generator,
    fixed: bool,
    actors: int,
) -> Iterator[tuple[Still, np.ndarray, np.ndarray | None]]:
    """Each frame's subject, its placement and its shadow."""
    group = pick([library.things, library.things, library.posing, library.standing], rng)
    side = log_uniform(rng, 14 if fixed else 22, 140 / actors**0.6)
    subject = _cut_out(pick(group, rng), side, rng)
    if rng.random() < 0.5:  # dull subjects matter too
        grey = np.full_like(subject.picture, rng.uniform(20, 160))
        subject.picture = cv2.addWeighted(subject.picture, 0.5, grey, 0.5, 0)
    shape = subject.mask.shape
    places = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in shape[::-1])))
    limbs = [_field(shape, 4, rng) * (min(shape) * rng.uniform(0, 0.04)) for _ in range(2)]
    going = np.ones(len(times))
    if rng.random() < (0.55 if fixed else 0.15):
        stop = rng.integers(len(times) // 5, len(times))
        going[stop : stop + rng.integers(10, 70)] = pick([0, 0.03], rng)
    own = np.cumsum(going) * times[1]
    velocity = rng.normal(0, [1, 0.5]) * log_uniform(rng, 10 if fixed else 4, 180)
    path = own[:, None] * velocity + _wander(own, rng) * log_uniform(rng, 2 if fixed else 1, 25)
    if not fixed and rng.random() < 0.75:  # the camera follows
        path *= min(1, 70 / np.abs(path).max())
    elif not fixed:
        path -= 0.3 * camera
    path += rng.uniform(0.2, 0.8, 2) * SIZE - pick(path, rng)
    growth, slant = rng.normal(0, 0.1), rng.normal(0, 0.7)
    darkness = pick([0, 1], rng) * rng.uniform(0.1, 0.55)
    leaves = rng.integers(8, len(times)) if rng.random() < 0.1 else len(times)
    for index, (time, (a, b)) in enumerate(zip(own, _wander(own, rng, 10).tolist(), strict=True)):
        bent = _bend(subject, places + a * limbs[0] + b * limbs[1], cv2.BORDER_CONSTANT)
        scale = float(np.clip(np.exp(growth * time), 0.6, 2))
        place = path[index] if index < leaves else np.array([-1e3, -1e3])
        matrix, shadow = _at(bent, place, scale, 0.05 * a), None
        if darkness:
            feet = place[1] + scale * subject.box[3] / 2
            flattening = np.array([[1, slant, -slant * feet], [0, -0.25, 1.24 * feet]])
            cast = cv2.warpAffine(bent.mask, flattening @ np.vstack([matrix, [0, 0, 1]]), SIZE)
            shadow = cv2.convertScaleAbs(cv2.blur(cast, (5, 5)), alpha=darkness)
        yield bent, matrix, shadow
