"""Where subjects have just stayed. The map can leave a patch there, which is no subject."""

import math

import numpy as np

from salstream.arrays import Array
from salstream.tracking.instances import Region

_FADING_SECONDS = 2.0
_LARGER = 2.5


class Wakes:
    def __init__(self, shape: tuple[int, ...], time: float) -> None:
        self._areas: Array = np.zeros(shape, np.float32)
        """At each pixel, a running mean of the area of the subject there."""
        self._time = time

    def add(self, regions: list[Region], time: float) -> None:
        kept = math.exp(min(self._time - time, 0) / _FADING_SECONDS)
        self._areas *= kept
        self._time = time
        for region in regions:
            part = self._areas[region.window]
            part += region.mask[region.window] * np.float32((1 - kept) * region.area)

    def left_behind(self, region: Region) -> bool:
        """It lies where something much larger has just stayed, and is not on its way in."""
        return not region.at_side and bool(self._areas[region.mask].mean() > _LARGER * region.area)
