"""Finds the subject of a video by weighing its cues and the previous posterior in a network."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.geometry import Size
from salstream.imgproc.motion import MotionField, warp_by_flow
from salstream.imgproc.segmentation import compute_segment_sums, label_components
from salstream.methods.components.inference_scheduler import Sighting
from salstream.methods.components.spectrum import compute_spectral_map
from salstream.methods.protocol import View
from salstream.models.schema import Facts, Planes, Scene, Trail

type Fusion = Callable[[Array, Array, Array, Array], list[Array]]
"""Stacked `Planes`, `Facts`, `Trail` and `Scene`, to the new `Trail` and `Scene`."""

_CLOSE_SECONDS = 0.15  # an older close look gives way to a whole one
_STIRRED, _STIR_LEVELS, _STIR_CELLS = 0.3, 12, 3
_PLAIN_ODDS = 2.5
_KNOWN_SECONDS = 0.3
_AS_EVER = 0.8  # of a region, like the background that was learnt there


class Movers:
    """Its arrays are on the cues' grid, at half the working size."""

    def __init__(self, fusion: Fusion, grid: Size) -> None:
        self._fusion, self._grid = fusion, grid
        self._trail, self._scene = blank_memory(grid)
        self._subject = self._person = self._close = self._octonion = np.zeros(0, np.float32)
        self._since_close = _CLOSE_SECONDS
        self._changed, self._stood = np.zeros((2, *grid[::-1]), bool)

    @property
    def odds(self) -> Array:
        """The log-odds that the network remembers; they may be changed in place."""
        return Trail(*self._trail).odds

    def follow(self, view: View) -> None:
        """Moves all that is remembered onto this frame."""
        if view.flow is None:
            self._trail, self._scene = blank_memory(self._grid)
            return
        looks = self._subject, self._person, self._close, self._octonion
        self._subject, self._person, self._close, self._octonion, *trail = warp_by_flow(
            [*looks, *self._trail], view.flow
        )
        self._trail = np.array(trail)

    def _see(self, view: View, sighting: Sighting) -> None:
        look, window = sighting
        if window:
            self._close, self._since_close = self._subject.copy(), 0.0
            self._close[window] = resize_array(look.subject, get_size(self._close[window]))
            return
        self._subject, self._person = (
            resize_array(p, self._grid) for p in (look.subject, look.person)
        )
        if self._since_close >= _CLOSE_SECONDS:
            self._close = self._subject
        spectral = compute_spectral_map(view, (self._grid[0] // 2, self._grid[1] // 2))
        self._octonion = resize_array(np.log1p(cv2.GaussianBlur(spectral, (5, 5), 0)), self._grid)

    def weigh(self, view: View, sighting: Sighting | None) -> None:
        if sighting:
            self._see(view, sighting)
        self._since_close += view.elapsed
        motion = view.motion or MotionField.create_static(self._grid)
        self._changed = motion.frame_difference > _STIR_LEVELS
        self._lightness, green_red, blue_yellow = cv2.split(resize_array(view.lab, self._grid))
        planes = Planes(
            self._lightness,
            green_red,
            blue_yellow,
            self._subject,
            self._person,
            self._close,
            self._octonion,
            residual_x=motion.residual[..., 0],
            residual_y=motion.residual[..., 1],
            change=motion.frame_difference,
        )
        facts = Facts(
            view.elapsed,
            motion.camera_speed,
            motion.median_speed,
            motion.peak_speed,
            has_motion=float(view.motion is not None),
            has_memory=float(view.flow is not None),
        )
        self._trail, self._scene = self._fusion(
            np.array(planes, np.float32), np.array(facts, np.float32), self._trail, self._scene
        )

    def drop_furniture(self) -> None:
        """Before a resting camera, lets go of what rests, unless it is plainly a subject or new."""
        trail, scene = Trail(*self._trail), Scene(*self._scene)
        regions = label_components(trail.odds > -1)
        totals = partial(compute_segment_sums, regions)
        areas = totals()
        furniture = totals(trail.usual) < _PLAIN_ODDS * areas
        known = scene.seen > _KNOWN_SECONDS
        unseen = (~known & (trail.usual > 0)).view(np.uint8)
        self._stood |= cv2.dilate(unseen, np.ones((5, 5), np.uint8)).view(bool)
        if scene.stirred.max() > _STIRRED:
            as_ever = known & (np.abs(self._lightness - scene.lightness) < _STIR_LEVELS)
            # Where one who was there from the start has gone, no true background is known.
            vacated = (~known | self._stood) & (trail.usual < -_PLAIN_ODDS)
            furniture &= totals(as_ever | vacated) > _AS_EVER * areas
        furniture &= totals(self._changed) < _STIR_CELLS
        np.minimum(trail.odds, -4, out=trail.odds, where=furniture.take(regions))


def blank_memory(grid: Size) -> tuple[Array, Array]:
    """A stacked `Trail` and `Scene` that know nothing."""
    trail, scene = (
        np.zeros((len(part._fields), *grid[::-1]), np.float32) for part in (Trail, Scene)
    )
    return trail, scene
