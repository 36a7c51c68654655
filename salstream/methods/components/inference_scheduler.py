"""When, and at what, the appearance network looks."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from salstream.arrays import Array, compute_size_for_area, get_size, resize_array
from salstream.methods.protocol import View
from salstream.models.schema import Look

type Appearance = Callable[[Array], list[Array]]
"""A BGR picture, its sides multiples of 16, to the fields of a `Look`."""

_LOOK_SECONDS = 0.065
_WHOLE_SECONDS = 0.19
_CLOSE_SHARE = 0.67  # of a whole look's pixels
_THOROUGH_SHARES = 1.0, 1.5


class Sighting(NamedTuple):
    look: Look[Array]
    window: tuple[slice, slice] | None
    """The rows and columns of the cues' grid that a close look covers."""


class Looker:
    """Looks change slowly, so they are taken at a set rate and carried along the flow between.

    Most are close ones, around the subject: small subjects are what a network misses.
    """

    def __init__(self, appearance: Appearance, pixels: int) -> None:
        """`pixels` is the area at which `appearance` sees a whole picture."""
        self._appearance, self._pixels = appearance, pixels
        self._since_look = self._since_whole = 0.0
        self._mirror = False

    def thorough(self, picture: Array) -> Look[Array]:
        """For a picture that has no others to be averaged with: both ways round, at two sizes."""
        looks = [
            self._look(picture, share, mirror)
            for share in _THOROUGH_SHARES
            for mirror in (False, True)
        ]
        subject, person = (
            np.mean([cv2.resize(plane, get_size(looks[-1].subject)) for plane in planes], axis=0)
            for planes in ([look.subject for look in looks], [look.person for look in looks])
        )
        return looks[-1]._replace(subject=subject, person=person)

    def next(self, view: View, subject: Array, pace: float = 1.0) -> Sighting | None:
        """None between looks. `subject` is the log-odds so far, on the cues' grid.

        A `pace` below 1 makes looks rarer.
        """
        self._since_look += pace * view.elapsed
        self._since_whole += view.elapsed
        if view.flow is None:
            return Sighting(self._look(view.picture, 1, mirror=False), None)
        if self._since_look < _LOOK_SECONDS:
            return None
        # Every other look is at the mirror image: the memory averages them, at no extra cost.
        self._mirror, self._since_look = not self._mirror, 0.0
        window = None if self._since_whole >= _WHOLE_SECONDS else _focus(subject)
        if window is None:
            self._since_whole = 0.0
            return Sighting(self._look(view.picture, 1, self._mirror), None)
        part = view.picture[enlarged(window, len(view.picture) // len(subject))]
        return Sighting(self._look(part, _CLOSE_SHARE, self._mirror), window)

    def _look(self, picture: Array, share: float, mirror: bool) -> Look[Array]:
        small = resize_array(
            picture, compute_size_for_area(get_size(picture), share * self._pixels, multiple=16)
        )
        if not mirror:
            return Look(*self._appearance(np.ascontiguousarray(small)))
        look = Look(*(cv2.flip(plane, 1) for plane in self._appearance(cv2.flip(small, 1))))
        return look._replace(to_centre_x=-look.to_centre_x)


def enlarged(window: tuple[slice, slice], factor: int) -> tuple[slice, slice]:
    rows, columns = (slice(side.start * factor, side.stop * factor) for side in window)
    return rows, columns


def _focus(subject: Array) -> tuple[slice, slice] | None:
    """The subject with room around it, unless that is most of all."""
    x, y, *box = cv2.boundingRect(cv2.medianBlur((subject > 0).view(np.uint8), 3))
    whole = np.array(get_size(subject))
    sides = np.maximum(np.multiply(box, 1.5) + 6, 0.5 * whole.min())
    sides = np.minimum(np.maximum(sides, 0.6 * sides.max()), whole).astype(int)
    if not box[0] or sides.prod() > 0.75 * whole.prod():
        return None
    left, top = np.clip(np.add((x, y), (box - sides) // 2), 0, whole - sides).tolist()
    return slice(top, top + int(sides[1])), slice(left, left + int(sides[0]))
