"""What a subject looks like: its colours, in bands from head to foot."""

from functools import cached_property

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.geometry import Box
from salstream.tracking.instances import Region

_BANDS, _LEVELS, _HUES = 4, 6, 5
_PATCH = 0.3, 0.6  # of a box: two subjects have many single colours in common
_RARE = 0.02  # of a band
_BINS = _LEVELS * _HUES**2
_HUE_OF = np.digitize(np.arange(256), [112, 124, 133, 145])
_BIN_OF = np.dstack([np.arange(256) * _LEVELS // 256 * _HUES**2, _HUE_OF * _HUES, _HUE_OF]).astype(
    np.uint8
)
"""Added up, these are the bin of an 8-bit CIELab colour."""


def _leak(count: int, share: float) -> Array:
    """A matrix that passes this share of each bin to either neighbour."""
    neighbours = share * (np.eye(count, k=1) + np.eye(count, k=-1))
    return np.asarray(neighbours + np.diag(1 - neighbours.sum(axis=0)), np.float32)


# The light changes, and a box's ends come and go.
_ACROSS_BANDS, _ACROSS_LEVELS = _leak(_BANDS, 0.12), _leak(_LEVELS, 0.2)


class Palette:
    """The colours of one picture, worked out only as far as they are asked for."""

    def __init__(self, lab: Array) -> None:
        self._lab = lab
        self._known: dict[Region, Array] = {}

    def colouring(self, region: Region) -> Array:
        """For each band, the shares of its colours."""
        if region not in self._known:
            places = self._places(region, region.edges)[region.mask[region.window]]
            counts = np.bincount(places, minlength=_BANDS * _BINS).astype(np.float32)
            counts = (_ACROSS_LEVELS @ counts.reshape(_BANDS, _LEVELS, -1)).reshape(_BANDS, -1)
            counts = _ACROSS_BANDS @ counts
            self._known[region] = counts / (counts.sum(axis=1, keepdims=True) + 1e-6)
        return self._known[region]

    def likeness(self, colouring: Array, region: Region) -> float:
        """From 0 to 1."""
        return float(np.sqrt(colouring * self.colouring(region)).sum()) / _BANDS

    def belonging(self, colouring: Array, region: Region) -> float:
        """For too small a part to have bands: its share in colours that the subject has at all."""
        known = np.minimum(colouring.max(axis=0) / _RARE, 1)
        return float((self.colouring(region) @ known).sum()) / _BANDS

    def oddness(self, colouring: Array, edges: Box, region: Region) -> Array:
        """Over the region's window: how little each place suits a subject who is at `edges`."""
        own = region.mask[region.window].astype(np.float32)
        oddness = own * -np.log(colouring + _RARE).take(self._places(region, edges))
        patch = int(_PATCH[0] * edges.width) | 1, int(_PATCH[1] * edges.height) | 1
        return np.asarray(cv2.blur(oddness, patch) / (cv2.blur(own, patch) + 1e-3))

    def _places(self, region: Region, edges: Box) -> Array:
        """Each pixel's index in a flattened colouring."""
        rows = np.arange(region.edges.top, region.edges.bottom) - edges.top
        bands = np.minimum(np.maximum(rows * _BANDS // edges.height, 0), _BANDS - 1).astype(np.intp)
        return np.asarray(self._bins[region.window] + _BINS * bands[:, None])

    @cached_property
    def _bins(self) -> Array:
        light, green_red, blue_yellow = cv2.split(cv2.LUT(self._lab, _BIN_OF))
        return np.asarray(light + green_red + blue_yellow)
