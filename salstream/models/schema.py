"""What the networks of `fused` and `semantic` take and give. Training reads the same classes.

Each holds arrays here and tensors in training. Stacked, its fields keep their order.
"""

from typing import NamedTuple


class Look[T](NamedTuple):
    """What the appearance network makes of one picture. The last three are a quarter its size."""

    subject: T
    person: T
    face: T
    """These three are log-odds."""
    to_centre_x: T
    to_centre_y: T
    """The way from each cell to the centre of its subject, in cells."""


class Planes[T](NamedTuple):
    """The cues, at half the working size."""

    lightness: T
    green_red: T
    blue_yellow: T
    subject: T
    person: T
    close: T
    """`subject` again, from a close look where there was one."""
    octonion: T
    residual_x: T
    residual_y: T
    change: T


class Facts[T](NamedTuple):
    """The cues that hold for a whole frame. Speeds are as in `Motion`."""

    elapsed: T
    camera: T
    typical: T
    top: T
    has_motion: T
    has_memory: T


class Trail[T](NamedTuple):
    """The fusion network's memory of things, which is carried along the flow."""

    odds: T
    usual: T
    """Objectness, averaged over time."""
    recent: T
    lasting: T
    """Motion that fades with time, and motion that fades only while something else moves."""
    drift_x: T
    drift_y: T


class Scene[T](NamedTuple):
    """Its memory of places, which is fixed to the frame."""

    lightness: T
    green_red: T
    blue_yellow: T
    variance: T
    seen: T
    """For how many seconds the background has been seen."""
    found: T
    stirred: T
    """Near 1 everywhere, once a subject has moved anywhere."""


SCHEMA = "; ".join(
    f"{part.__name__}: {' '.join(part._fields)}" for part in (Look, Planes, Facts, Trail, Scene)
)
"""The weights carry this text, and are refused if theirs differs."""
