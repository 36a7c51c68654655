"""Keeps people whole: motion may choose among them, but never carves one."""

import math
from functools import partial

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.geometry import Size
from salstream.imgproc.motion import MotionField, warp_by_flow
from salstream.imgproc.segmentation import compute_segment_sums, label_components
from salstream.methods.components.inference_scheduler import Sighting, enlarged
from salstream.methods.protocol import View
from salstream.models.schema import Look

_SURE = 7.0  # log-odds are clipped to this, so that one look can't outweigh several
_BLEND_SECONDS, _ONE_LOOK = 0.4, 0.3  # a look counts for that much at most, however rare
_SAME_LEVELS, _OTHER_LEVELS = 4, 22
_LET_GO_SECONDS, _LET_GO_IN_A_PAN = 2.0, 0.25
_LEAST_FACE, _CLOSE_FACE, _SELFIE_FACE = 0.0012, 0.003, 0.02
"""Shares of the picture. In 16:9, faces of a twentieth, a twelfth and a fifth of its height."""
_PLAIN_ODDS, _PLAIN_SHARE = 4.5, 0.03
_MOVED_SHARE = 0.7
_MOST_FACES = 35  # in area: what is larger beside its face has taken in the furniture
_RESTING_SPEED, _HAND_HELD_SPEED = 1.5, 6.0  # cells a second
_STIR_LEVELS, _STIR_SECONDS, _STIR_CELLS = 10, 0.5, 4
_LARGEST_HOLE = 0.002
_SPECK = 0.1  # of the largest person: a smaller piece that comes loose is let go at once


class People:
    """Its planes are at the working size, but for those on the cues' grid, at half of that."""

    def __init__(self, size: Size) -> None:
        planes: Array = np.zeros((3, *size[::-1]), np.float32)
        self._odds, self._kept, self._lightness = planes
        grid = size[1] // 2, size[0] // 2
        self._faces = np.zeros(grid, bool)
        self._near, self._stirring = np.zeros((2, *grid), np.float32)
        self._since_look = self._since_stir = math.inf
        self._camera_speed = self._watched = 0.0
        self._looks = 0
        self.close = False
        """Someone's face is near the camera."""
        self.any = False
        self.on_grid: Array = np.full(grid, -_SURE, np.float32)
        """`odds` as of the last look."""

    @property
    def odds(self) -> Array:
        """Of the people who count; others are as low as the background."""
        return cv2.min(self._odds, self._kept * (4 * _SURE) - 2 * _SURE)

    @property
    def camera_rests(self) -> bool:
        return self._camera_speed < _RESTING_SPEED

    @property
    def calm(self) -> bool:
        """People are close to the camera, and nothing else has moved for a while."""
        return self.close and self._since_stir > 2 * _STIR_SECONDS

    @property
    def precedence(self) -> Array:
        """On the grid, from 0 to 1: how far other findings give way.

        Around people their finer outline holds. Beside one who is close, so does the rule that
        furniture is no subject. What stirs, such as a hand or a dog, is an exception to both.
        """
        around = np.ones_like(self._near) if self.close else self._near
        return np.asarray(around * (1 - self._stirring * (1 - 0.6 * self._near)))

    def follow(self, view: View) -> None:
        self._since_look += view.elapsed
        self._since_stir += view.elapsed
        if view.motion:
            self._watched = min(self._watched + view.elapsed, _BLEND_SECONDS)
            share = min(view.elapsed / self._watched, 1)
            self._camera_speed += share * (
                view.motion.camera_speed / view.elapsed - self._camera_speed
            )
            if self.any:
                self._watch(view.motion, view.elapsed)
        if view.flow is not None and self.any:
            # OpenCV moves four channels twice as fast as three.
            planes = cv2.merge([self._odds, self._kept, self._lightness, self._lightness])
            self._odds, self._kept, self._lightness, _ = cv2.split(
                warp_by_flow([planes], view.flow)[0]
            )

    def _watch(self, motion: MotionField, elapsed: float) -> None:
        """Notes what changes away from the people, by much more than the rest of the picture."""
        change = cv2.blur(motion.frame_difference, (3, 3))
        stirs = (change > _STIR_LEVELS + 3 * cv2.mean(change)[0]) & (self._near < 0.5)
        self._stirring *= math.exp(-elapsed / _STIR_SECONDS)
        if np.count_nonzero(stirs) >= _STIR_CELLS:
            self._since_stir = 0.0
            spread = cv2.blur(stirs.astype(np.float32), (13, 13))
            self._stirring = np.maximum(self._stirring, np.minimum(10 * spread, 1))

    def see(self, view: View, sighting: Sighting, movers: Array) -> None:
        """`movers` is the log-odds of what moves, on the grid."""
        look, window = sighting
        if window and not self.any:
            return
        part = enlarged(window, 2) if window else np.s_[:, :]
        lightness = view.lab[..., 0][part].astype(np.float32)
        seen = resize_array(_person_odds(look), get_size(lightness))
        # Where the picture is what the flow foretold, looks are averaged; elsewhere the new holds.
        surprise = cv2.blur(cv2.absdiff(lightness, self._lightness[part]), (7, 7))
        self._looks = self._looks + 1 if self.any else 1
        usual = min(1 - math.exp(-self._since_look / _BLEND_SECONDS), _ONE_LOOK)
        usual = max(usual, 1 / self._looks)
        weight = np.clip((surprise - _SAME_LEVELS) / _OTHER_LEVELS + usual, usual, 1)
        self._odds[part] += weight * (seen - self._odds[part])
        self._lightness[part] = lightness
        if not window:
            self._faces = cv2.resize(look.face, get_size(movers)) > 0
        self._choose(movers > 0)
        self._since_look = 0.0

    def _choose(self, moving: Array) -> None:
        """Keeps those who face the camera, or are plain to see or move before a resting one."""
        odds = resize_array(self._odds, get_size(moving))
        regions = label_components(odds > 0, connectivity=4)
        totals = partial(compute_segment_sums, regions)
        areas, faces = np.maximum(totals(), 1), totals(self._faces) / odds.size
        plain = (totals(odds) > _PLAIN_ODDS * areas) & (areas > _PLAIN_SHARE * odds.size)
        moved = totals(moving) > _MOVED_SHARE * areas
        # A camera that pans is following something, which may be more than a person, or another.
        pans = self._camera_speed > _HAND_HELD_SPEED
        least_face, close_face = (_SELFIE_FACE,) * 2 if pans else (_LEAST_FACE, _CLOSE_FACE)
        faced = (faces > least_face) & (areas < _MOST_FACES * faces * odds.size)
        counts = faced | ((plain | moved) & self.camera_rests)
        held = totals(resize_array(self._kept, get_size(odds))) / areas
        held -= self._since_look / (_LET_GO_IN_A_PAN if pans else _LET_GO_SECONDS)
        held[areas < _SPECK * areas[1:].max(initial=0)] = 0
        kept: Array = np.maximum(counts, held).astype(np.float32)
        kept[0] = faces[0] = 0
        self.any, self.close = bool(kept.max() > 0.5), bool(faces.max() > close_face)
        share = kept.take(regions)
        self._kept = cv2.resize(cv2.dilate(share, np.ones((5, 5), np.uint8)), get_size(self._odds))
        self._near = np.minimum(6 * cv2.blur(share, (7, 7)), 1)
        self.on_grid = np.where(share > 0.5, odds, np.float32(-_SURE))
        if self.any:
            self._fill_holes(share <= 0.5)

    def _fill_holes(self, outside: Array) -> None:
        """A badge or a microphone makes a small hole; the gap under an arm is larger."""
        _, regions, stats, _ = cv2.connectedComponentsWithStats(outside.view(np.uint8))
        small: Array = stats[:, cv2.CC_STAT_AREA] < _LARGEST_HOLE * outside.size
        if small[1:].any():
            holes = cv2.dilate(
                (np.take(small, np.asarray(regions, np.intp)) & outside).astype(np.float32),
                np.ones((3, 3)),
            )
            self._odds = np.maximum(self._odds, cv2.resize(holes, get_size(self._odds)) * 12 - 9)


def _person_odds(look: Look[Array]) -> Array:
    """What a person wears or holds is often more a subject than a person, and is kept too."""
    person = np.clip(look.person, -_SURE, _SURE)
    return np.asarray(person + 0.5 * np.clip(look.subject - person, 0, 4))
