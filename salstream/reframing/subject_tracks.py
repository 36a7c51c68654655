"""Subject tracks over a block of samples, with missed detections interpolated."""

from dataclasses import dataclass

import numpy as np

from salstream.arrays import Array
from salstream.reframing.samples import ShotSamples

NO_TRACK_ID = 0
_MAX_GAP_SECONDS = 2.5  # in a longer gap between detections, the subject is absent
_MAX_EXTRAPOLATION_SECONDS = 0.3  # before the first detection and after the last
_MIN_FACE_DETECTION_COUNT = 4  # fewer face detections in a track are false positives


@dataclass(frozen=True)
class SubjectTrack:
    """One subject's track. Each array has one row per sample."""

    track_id: int
    is_present: Array
    box: Array
    centroid: Array
    score: Array
    has_face: Array
    """True where `head` and `lip_motion` are valid."""
    head: Array
    lip_motion: Array


def interpolate_subject_tracks(shot: ShotSamples, block: slice) -> list[SubjectTrack]:
    times = shot.times[block]
    detections = shot.get_detections_between(
        times[0] - _MAX_GAP_SECONDS, times[-1] + _MAX_GAP_SECONDS
    )
    return [
        _interpolate_track(track_id, detections[detections["track_id"] == track_id], shot, times)
        for track_id in np.unique(detections["track_id"]).tolist()
    ]


def _interpolate_track(
    track_id: int, detections: Array, shot: ShotSamples, times: Array
) -> SubjectTrack:
    detection_times = shot.times[detections["sample"] - shot.first_sample]
    has_face, has_lip_motion = detections["head"][:, 2] > 0, ~np.isnan(detections["lip_motion"])
    has_face &= has_face.sum() >= min(_MIN_FACE_DETECTION_COUNT, len(shot.samples) / 2)

    def interpolate_field(field_name: str, valid: Array | slice = slice(None)) -> Array:
        values = detections[field_name][valid]
        if not len(values):
            return np.zeros((len(times), *values.shape[1:]))
        columns = [
            np.interp(times, detection_times[valid], column)
            for column in values.reshape(len(values), -1).T
        ]
        return np.stack(columns, axis=1).reshape(len(times), *values.shape[1:])

    return SubjectTrack(
        track_id,
        _compute_presence_mask(detection_times, times),
        interpolate_field("box"),
        interpolate_field("centroid"),
        interpolate_field("score"),
        _compute_presence_mask(detection_times[has_face], times),
        interpolate_field("head", has_face),
        interpolate_field("lip_motion", has_lip_motion),
    )


def _compute_presence_mask(detection_times: Array, times: Array) -> Array:
    """Return a mask of the `times` in a short gap between detections or close to a detection."""
    detection_times = np.concatenate([[-np.inf], detection_times, [np.inf]])
    next_indices = np.searchsorted(detection_times, times)
    since_previous, until_next = (
        times - detection_times[next_indices - 1],
        detection_times[next_indices] - times,
    )
    return np.asarray(
        (since_previous + until_next < _MAX_GAP_SECONDS)
        | (np.minimum(since_previous, until_next) < _MAX_EXTRAPOLATION_SECONDS)
    )
