"""Validates `--follow` points and resolves them to subject tracks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from salstream.arrays import Array
from salstream.geometry import Size
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS
from salstream.reframing.samples import ShotSamples

_SEARCH_RADIUS_SECONDS = 0.5  # the subject may be undetected at the exact time of the point
_MAX_BOX_DISTANCE_FRACTION = 0.03  # from the point to the subject's box, of the image diagonal


class FollowPoint(NamedTuple):
    """Frame coordinates in pixels and a time in seconds. `time=None` means the first frame."""

    x: float
    y: float
    time: float | None = None


class FollowPointError(ValueError):
    """A follow point is outside the frame or the time range of the video."""


def check_points_at_start(points: Sequence[FollowPoint], size: Size, start: float) -> None:
    for x, y, time in points:
        if x > size[0] or y > size[1]:
            raise FollowPointError(f"{x:g},{y:g} is outside the {size[0]}x{size[1]} frame")
        if time is not None and time < start - _SEARCH_RADIUS_SECONDS:
            raise FollowPointError(f"time {time:g} s is before the start time, {start:g} s")


def check_points_before_end(points: Sequence[FollowPoint], end: float) -> None:
    latest_time = max((point.time or 0 for point in points), default=0)
    if latest_time > end + TIME_TOLERANCE_SECONDS:
        raise FollowPointError(f"time {latest_time:g} s is after the end time, {end:g} s")


def find_track_at(shot: ShotSamples, point: FollowPoint) -> int | None:
    """Return the ID of the track that best matches `point`, or None if no subject is near it."""
    time = np.clip(point.time or 0, shot.times[0], shot.times[-1])
    detections = shot.get_detections_between(
        time - _SEARCH_RADIUS_SECONDS, time + _SEARCH_RADIUS_SECONDS
    )
    position, diagonal = np.array(point[:2]), np.hypot(*shot.content_box[2:])
    box_distances, face_distances = (
        _compute_box_distances(position, detections[name]) / diagonal for name in ("box", "head")
    )
    time_errors = np.abs(shot.times[detections["sample"] - shot.first_sample] - time)
    # Boxes can overlap, so a face that contains the point has priority, then the nearest centroid.
    is_on_face = (face_distances == 0) & (detections["head"][:, 2] > 0)
    centroid_distances = np.hypot(*(detections["centroid"] - position).T) / diagonal
    costs = centroid_distances + 4 * box_distances + time_errors - is_on_face
    candidates = np.flatnonzero(box_distances <= _MAX_BOX_DISTANCE_FRACTION)
    if not candidates.size:
        return None
    return int(detections["track_id"][candidates[costs[candidates].argmin()]])


def resolve_follow_points(shot: ShotSamples, points: Sequence[FollowPoint]) -> tuple[Array, Array]:
    """Return the target track ID and the fixed crop center (x, y) for each sample.

    A point that matches a track has a NaN center. Any other point has a unique negative ID and is
    itself the center. The first point applies from the start of the shot, and each later point from
    its own time.
    """
    target_ids = np.empty(len(shot.samples), np.int32)
    fixed_centers = np.empty((len(shot.samples), 2), np.float32)
    for index, point in enumerate(points):
        start = np.searchsorted(shot.times, point.time or 0) if index else 0
        track_id = find_track_at(shot, point)
        target_ids[start:] = track_id or -1 - index
        fixed_centers[start:] = np.nan if track_id else point[:2]
    return target_ids, fixed_centers


def _compute_box_distances(position: Array, boxes: Array) -> Array:
    corners, sizes = boxes[:, :2].astype(float), boxes[:, 2:]
    return np.asarray(np.hypot(*(position - position.clip(corners, corners + sizes)).T))
