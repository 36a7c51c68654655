"""Plans the split layout: two subjects in vertically stacked panels."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from salstream.arrays import Array
from salstream.geometry import Size
from salstream.media.decoding.loudness import Loudness
from salstream.reframing.aspect_ratio import AspectRatio, compute_largest_crop
from salstream.reframing.crop_path import CropPathPlanner
from salstream.reframing.crop_track import allocate_boxes
from salstream.reframing.follow_points import FollowPoint, find_track_at
from salstream.reframing.samples import ShotSamples
from salstream.reframing.speaker_selection import compute_attention

_MIN_PRESENCE_FRACTION = 0.55  # of the shot; above 0.5, so that the two tracks overlap in time
_PANEL_TO_FACE_RATIO = 2.6  # minimum crop height, relative to the face height
_PANEL_TO_BODY_RATIO = 1.15  # minimum crop size, relative to the box of a subject without a face
_MAX_ZOOM_FACTOR = 2


def plan_split_boxes(
    shot: ShotSamples,
    aspect_ratio: AspectRatio,
    points: Sequence[FollowPoint],
    loudness: Loudness | None,
) -> Array | None:
    """Return boxes in the format of `allocate_boxes`, with the left subject in the top panel.

    Return None if the shot has fewer than two eligible tracks.
    """
    ranked_ids = _rank_tracks(shot, points, loudness)
    if len(ranked_ids) < 2:
        return None
    detections = {
        track_id: shot.detections[shot.detections["track_id"] == track_id]
        for track_id in ranked_ids
    }
    centroids = {
        track_id: np.median(rows["centroid"], axis=0) for track_id, rows in detections.items()
    }
    axis = int(shot.content_box[3] > shot.content_box[2])
    selected_ids = sorted(ranked_ids[:2], key=lambda track_id: centroids[track_id][axis])
    distances = np.abs(
        [centroids[a] - centroids[b] for a in selected_ids for b in ranked_ids if a != b]
    )
    size = _compute_panel_crop_size(
        shot,
        [detections[track_id] for track_id in selected_ids],
        distances,
        (aspect_ratio[0], aspect_ratio[1] / 2),
    )
    boxes = allocate_boxes(len(shot.frame_times))
    boxes[..., 2:] = size
    for panel, track_id in enumerate(selected_ids):
        target_ids = np.full(len(shot.samples), track_id, np.int32)
        for axis, length in enumerate(size):
            boxes[:, panel, axis] = CropPathPlanner(
                shot, target_ids, axis, length, exclude_others=True
            ).plan_path()
    return boxes


def _rank_tracks(
    shot: ShotSamples, points: Sequence[FollowPoint], loudness: Loudness | None
) -> list[int]:
    """Return the track IDs at the follow `points`, then the others by attention and saliency."""
    total_attention: dict[int, float] = defaultdict(float)
    for _, attention in compute_attention(shot, loudness):
        for track_id, seconds in attention.items():
            total_attention[track_id] += seconds.sum()
    track_ids, track_indices, counts = np.unique(
        shot.detections["track_id"], return_inverse=True, return_counts=True
    )
    scores = dict(
        zip(track_ids.tolist(), np.bincount(track_indices, shot.detections["score"]), strict=True)
    )
    persistent_ids = track_ids[counts >= _MIN_PRESENCE_FRACTION * len(shot.samples)].tolist()
    persistent_ids.sort(
        key=lambda track_id: (total_attention[track_id], scores[track_id]), reverse=True
    )
    followed_ids = filter(None, (find_track_at(shot, point) for point in points))
    return list(dict.fromkeys([*followed_ids, *persistent_ids]))


def _compute_panel_crop_size(
    shot: ShotSamples, track_detections: list[Array], distances: Array, aspect_ratio: AspectRatio
) -> Size:
    """Return a crop size that excludes neighbors at `distances` without truncating a subject."""
    max_size = np.array(compute_largest_crop(shot.content_box[2:], aspect_ratio))
    min_scales = [1 / _MAX_ZOOM_FACTOR, (distances / max_size).max(axis=1).min()]
    for detections in track_detections:
        face_heights = detections["head"][detections["head"][:, 3] > 0, 3]
        if len(face_heights):
            min_scales.append(_PANEL_TO_FACE_RATIO * np.median(face_heights) / max_size[1])
        else:
            min_scales.append(
                _PANEL_TO_BODY_RATIO
                * (np.median(detections["box"][:, 2:], axis=0) / max_size).max()
            )
    width, height = np.ceil(max_size * min(max(min_scales), 1)).astype(int).tolist()
    return compute_largest_crop((width, height), aspect_ratio)
