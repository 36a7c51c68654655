"""Synthetic results with known face boxes, for testing the planner without an estimator."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from salstream.frame import BgrImage, Frame
from salstream.geometry import Box
from salstream.reframing.planner import CropPlanner
from salstream.results import Result
from salstream.tracking.lazy_queue import TrackedSubject

FPS = 12
LANDSCAPE_SIZE = (320, 180)


@dataclass(frozen=True)
class SyntheticPerson:
    x: float
    """`x` and `y` are the face center, in pixels."""
    y: float = 50
    face_size: int = 24
    is_speaking: bool = False
    id: int = 1
    is_face_visible: bool = True

    @property
    def head(self):
        return np.array([self.x, self.y] * 2) + np.array([-1, -1, 1, 1]) * self.face_size / 2


@cache
def _draw_face(side, mouth_opening):
    face = cv2.GaussianBlur(
        np.random.default_rng(0).integers(90, 250, (48, 48), np.uint8), (0, 0), 1
    )
    for x in 15, 33:
        cv2.circle(face, (x, 14), 4, 30, -1)
    cv2.ellipse(face, (24, 35 + mouth_opening), (10, 2 + mouth_opening), 0, 0, 360, 30, -1)
    return cv2.resize(face, (side, side), interpolation=cv2.INTER_AREA)[..., None]


def create_result(people, index, size=LANDSCAPE_SIZE, fps=FPS):
    image, subjects = np.full((size[1], size[0], 3), 90, np.uint8), []
    posterior, scale = np.zeros((size[1] // 2, size[0] // 2), np.float32), np.tile(size, 2)
    for person in people:
        left, top, right, bottom = np.rint(person.head).astype(int)
        image[top : top + person.face_size, left : left + person.face_size] = _draw_face(
            person.face_size, 2 * (person.is_speaking and index % 2)
        )
        edges = np.clip(
            [left - person.face_size // 2, top, right + person.face_size // 2, 9999], 0, scale
        )
        mask = np.zeros(posterior.shape, bool)
        mask[bottom // 2 :, edges[0] // 2 : edges[2] // 2] = True
        mask[top // 2 :, left // 2 : right // 2] = True
        posterior[mask] = 1
        head = Box(*person.head / scale) if person.is_face_visible else None
        subjects.append(TrackedSubject(person.id, Box(*edges / scale), head, 0.8, True, True, mask))
    frame = Frame(BgrImage(image), index, index / fps, 1 / fps)
    return Result(frame, image, posterior, get_subjects=lambda: subjects)


def plan_track(
    get_people,
    seconds,
    *,
    size=LANDSCAPE_SIZE,
    aspect_ratio=(9, 16),
    loudness=None,
    cuts=(),
    **options,
):
    """Return the crop track of a video whose frames contain `get_people(time)`."""
    planner = CropPlanner(aspect_ratio, **{"layout": "crop"} | options)
    for index in range(round(seconds * FPS)):
        planner.add_result(create_result(get_people(index / FPS), index, size))
    return planner.build_track([0, *cuts], loudness)


def compute_face_coverage(track, person, panel=0):
    """Return the fraction of the face area inside the crop of each frame."""
    x, y, width, height = track.boxes[:, panel].astype(int).T
    left, top, right, bottom = person.head
    overlap_width = np.minimum(x + width, right) - np.maximum(x, left)
    overlap_height = np.minimum(y + height, bottom) - np.maximum(y, top)
    return overlap_width.clip(0) * overlap_height.clip(0) / person.face_size**2


def get_crop_offsets(track):
    return track.boxes[:, 0, 0].astype(int)
