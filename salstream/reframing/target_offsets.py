"""Computes the ideal left or top edge of the crop at each sample, ignoring move costs."""

import numpy as np

from salstream.arrays import Array
from salstream.reframing.saliency_profile import track_saliency_profile
from salstream.reframing.samples import ShotSamples
from salstream.reframing.subject_tracks import NO_TRACK_ID, SubjectTrack, interpolate_subject_tracks

HAIR_HEIGHT_RATIO = 0.6  # the height above the face box, relative to the face height
_HEADROOM_FRACTION, _CHIN_MARGIN_FRACTION = 0.07, 0.03  # of the crop height
# A face may be off center by this fraction of the crop width, minus this many face widths.
_MAX_FACE_OFFSET_FRACTION, _FACE_WIDTH_WEIGHT = 0.35, 1.5


def compute_target_offsets(shot: ShotSamples, target_ids: Array, axis: int, length: int) -> Array:
    """Return the offsets of a crop of `length` pixels along `axis`: 0 for x, 1 for y.

    The offset is NaN at samples where the track in `target_ids` is absent.
    """
    offsets = np.full(len(target_ids), np.nan, np.float32)
    if (target_ids == NO_TRACK_ID).any():
        np.copyto(
            offsets, _compute_profile_offsets(shot, axis, length), where=target_ids == NO_TRACK_ID
        )
    for block in shot.iter_blocks():
        for track in interpolate_subject_tracks(shot, block):
            is_target = track.is_present & (target_ids[block] == track.track_id)
            track_offsets = (_compute_y_offsets if axis else _compute_x_offsets)(track, length)
            np.copyto(offsets[block], track_offsets, where=is_target)
    content_start, content_length = shot.content_box[axis::2]
    return offsets.clip(content_start, content_start + content_length - length)


def _compute_x_offsets(track: SubjectTrack, length: int) -> Array:
    """Center a large face; shift from a small face toward the centroid of the body or vehicle."""
    x, _, width, _ = track.head.T
    face_x, body_x = x + width / 2, track.centroid[:, 0]
    max_shift = np.maximum(_MAX_FACE_OFFSET_FRACTION * length - _FACE_WIDTH_WEIGHT * width, 0)
    center = np.where(track.has_face, body_x.clip(face_x - max_shift, face_x + max_shift), body_x)
    return center - length / 2


def _compute_y_offsets(track: SubjectTrack, length: int) -> Array:
    _, y, _, height = track.head.T
    top = np.where(track.has_face, y - HAIR_HEIGHT_RATIO * height, track.box[:, 1])
    offsets = _apply_headroom(track.centroid[:, 1], top, length)
    # If the head is taller than the crop, truncate the hair and keep the chin.
    min_offsets = np.minimum(
        y + 1.1 * height + (_CHIN_MARGIN_FRACTION - 1) * length, y + (height - length) / 2
    )
    return np.where(track.has_face, np.maximum(offsets, min_offsets), offsets)


def _apply_headroom(center: Array, top: Array, length: int) -> Array:
    return np.asarray(np.minimum(center - length / 2, top - _HEADROOM_FRACTION * length))


def _compute_profile_offsets(shot: ShotSamples, axis: int, length: int) -> Array:
    content_start, content_length = shot.content_box[axis::2]
    centers_and_edges = track_saliency_profile(
        shot.samples["profile"], shot.durations, list(shot.iter_blocks()), length / content_length
    )
    centers, tops = (content_start + content_length * fractions for fractions in centers_and_edges)
    has_same_content_box = (shot.samples["content_box"] == shot.content_box).all(axis=1)
    is_valid = ~np.isnan(centers) & has_same_content_box
    if not is_valid.any():
        return np.full(len(is_valid), content_start + (content_length - length) / 2)
    offsets = _apply_headroom(centers, tops, length) if axis else centers - length / 2
    return np.asarray(np.interp(shot.times, shot.times[is_valid], offsets[is_valid]))
