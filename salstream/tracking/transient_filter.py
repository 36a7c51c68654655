"""Much of the map can light up for a moment, as when a car comes into a bare picture."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from salstream.arrays import Array

_WAIT_SECONDS = 0.6
_LEAST_FLOOD, _OF_THE_SALIENT = 0.02, 0.33  # shares of the picture, and of all that is salient
_CHANGED_LEVELS = 10


class _Moment(NamedTuple):
    time: float
    salient: Array
    lab: Array


class FloodGate:
    """A large part that turns salient while its picture stays the same must last to be believed."""

    def __init__(self) -> None:
        self._moments: deque[_Moment] = deque()

    def believed(self, salient: Array, lab: Array, time: float) -> Array:
        """`salient` is boolean, and so is the part of it that is returned."""
        moments = self._moments
        moments.append(_Moment(time, salient, lab))
        while len(moments) > 1 and moments[1].time <= time - _WAIT_SECONDS:
            moments.popleft()
        before = moments[0]
        if time - before.time < _WAIT_SECONDS:  # a shot's subjects are still being found
            return salient
        least = max(_LEAST_FLOOD * salient.size, _OF_THE_SALIENT * np.count_nonzero(salient))
        flood = salient & ~before.salient
        # A picture that is wholly still may get no further look, so it is believed at once.
        if np.count_nonzero(flood) <= least or not (changed := _changed(before.lab, lab)).any():
            return salient
        flood &= ~changed
        return np.asarray(salient & ~flood) if np.count_nonzero(flood) > least else salient


def _changed(before: Array, now: Array) -> Array:
    """Beyond a change of exposure, and with the gaps closed."""
    shift = np.median(now[::8, ::8, 0].astype(np.int16) - before[::8, ::8, 0])
    light, green_red, blue_yellow = cv2.split(cv2.absdiff(now, cv2.add(before, (shift, 0, 0, 0))))
    changed = (cv2.max(light, cv2.max(green_red, blue_yellow)) > _CHANGED_LEVELS).view(np.uint8)
    return np.asarray(cv2.morphologyEx(changed, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8)) > 0)
