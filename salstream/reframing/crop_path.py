"""Optimizes the crop offset over one shot, as a sequence of holds, smooth pans and cuts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.reframing.samples import ShotSamples
from salstream.reframing.speaker_selection import MIN_SEGMENT_SECONDS
from salstream.reframing.subject_tracks import NO_TRACK_ID, SubjectTrack, interpolate_subject_tracks
from salstream.reframing.target_offsets import HAIR_HEIGHT_RATIO, compute_target_offsets
from salstream.reframing.viterbi import find_min_cost_path

# Fractions are of the crop length. A deviation from the target offset of one tolerance costs 1 per
# second. "Group" values apply while more than one face is near the target.
_X_TOLERANCE_FRACTION = 0.1
_Y_TOLERANCE_FRACTION = 0.05
_GROUP_TOLERANCE_FRACTION = 0.3
_GROUP_RADIUS_FRACTION = 1.0
_MIN_CUT_DISTANCE_FRACTION = 0.25  # a cut over a shorter distance looks like a glitch
_MAX_SUBJECT_STEP_FRACTION = 0.5  # a larger step between samples implies a different subject

# Costs per crop length moved.
_MOVE_COST = 4.0
_GROUP_MOVE_COST = 14.0
_SUBJECT_CHANGE_MOVE_COST = 1.0

# Costs per second.
_TRUNCATED_FACE_COST = 8.0
_EXCLUDED_TARGET_FACE_COST = 25.0
_INCLUDED_NEIGHBOR_COST = -2.0

_FACE_MARGIN_FRACTION = 0.2  # of the face size; covers the ears and the error of the face box
_CANDIDATE_OFFSET_COUNT = 192
_SMOOTHING_RATE_HZ = 30  # the path is resampled to this rate, regardless of the frame rate
_SMOOTHING_SIGMA_SECONDS = 0.22


@dataclass(frozen=True)
class CropPathPlanner:
    """Plans the offset of a crop of `length` pixels along `axis`: 0 for x, 1 for y."""

    shot: ShotSamples
    target_ids: Array
    """The ID of the track to show at each sample."""
    axis: int
    length: int
    exclude_others: bool = False
    """If True, including a neighboring face is not rewarded, even if it fits in the crop."""

    def plan_path(self, target_offsets: Array | None = None) -> Array:
        """Return the crop's left or top edge for each frame, in pixels.

        `target_offsets` has one value per sample and defaults to `compute_target_offsets`.
        """
        shot = self.shot
        content_start, content_length = shot.content_box[self.axis :: 2]
        if content_length - self.length < 2:
            return np.full(len(shot.frame_times), content_start)
        if target_offsets is None:
            target_offsets = compute_target_offsets(shot, self.target_ids, self.axis, self.length)
        max_offset = content_start + content_length - self.length
        offsets = np.linspace(content_start, max_offset, _CANDIDATE_OFFSET_COUNT, dtype=np.float32)
        is_change = self._find_subject_changes(target_offsets)
        path = offsets[find_min_cost_path(self._iter_costs(offsets, target_offsets, is_change))]
        is_jump = np.abs(np.diff(path, prepend=path[0])) > _MIN_CUT_DISTANCE_FRACTION * self.length
        cuts = np.flatnonzero(is_change & is_jump).tolist()
        segment_times = np.split(shot.frame_times, shot.samples["frame"][cuts] - shot.first_frame)
        segment_bounds = pairwise([0, *cuts, len(path)])
        segments = [
            _smooth_path(path[start:end], shot.times[start:end], frame_times)
            for (start, end), frame_times in zip(segment_bounds, segment_times, strict=True)
        ]
        return np.concatenate(segments).clip(content_start, max_offset)

    def _find_subject_changes(self, target_offsets: Array) -> Array:
        """Return a mask of the samples at which the target subject changes and a cut is allowed."""
        valid = np.flatnonzero(~np.isnan(target_offsets))
        steps, ids = np.abs(np.diff(target_offsets[valid])) / self.length, self.target_ids[valid]
        # A change to or from NO_TRACK_ID may be the same subject's face being detected or missed.
        # It counts only through the step size test below.
        is_new_track = (np.diff(ids) != 0) & (ids[:-1] != NO_TRACK_ID) & (ids[1:] != NO_TRACK_ID)
        is_change = np.zeros(len(target_offsets), bool)
        is_change[valid[1:][is_new_track & (steps > _MIN_CUT_DISTANCE_FRACTION)]] = True
        jumps = valid[1:][steps > _MAX_SUBJECT_STEP_FRACTION]
        durations = np.diff(self.shot.times[[0, *jumps, -1]])
        is_change[jumps[np.minimum(durations[:-1], durations[1:]) >= MIN_SEGMENT_SECONDS]] = True
        return is_change

    def _iter_costs(
        self, offsets: Array, target_offsets: Array, is_change: Array
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the state costs and cumulative move costs per block, for `find_min_cost_path`."""
        for block in self.shot.iter_blocks():
            target_ids, centers = self.target_ids[block], target_offsets[block] + self.length / 2
            costs = np.zeros((len(target_ids), _CANDIDATE_OFFSET_COUNT), np.float32)
            face_counts = np.zeros(len(target_ids))
            for track in interpolate_subject_tracks(self.shot, block):
                has_face = track.has_face & (target_ids != NO_TRACK_ID)
                if has_face.any():
                    face_costs = self._compute_face_costs(track, target_ids, offsets)
                    costs += face_costs * has_face[:, None]
                    distances = np.abs(track.head[:, 0] + track.head[:, 2] / 2 - centers)
                    face_counts += has_face & (distances < _GROUP_RADIUS_FRACTION * self.length)
            is_group = (face_counts > 1) & (self.axis == 0) & (not self.exclude_others)
            axis_tolerance = _Y_TOLERANCE_FRACTION if self.axis else _X_TOLERANCE_FRACTION
            tolerance = np.where(is_group, _GROUP_TOLERANCE_FRACTION, axis_tolerance)
            deviation = (offsets - target_offsets[block, None]) / (tolerance[:, None] * self.length)
            costs += np.square(np.nan_to_num(deviation))
            move_costs = np.select(
                [is_change[block], is_group],
                [_SUBJECT_CHANGE_MOVE_COST, _GROUP_MOVE_COST],
                _MOVE_COST,
            )
            yield (
                costs * self.shot.durations[block, None],
                np.outer(move_costs, offsets / self.length),
            )

    def _compute_face_costs(self, track: SubjectTrack, target_ids: Array, offsets: Array) -> Array:
        """Return (samples, offsets) costs for truncating the face, or excluding the target's."""
        start, size = track.head[:, self.axis :: 2].T[..., None]
        margin = _FACE_MARGIN_FRACTION * np.maximum(size, 1)
        low = start - (HAIR_HEIGHT_RATIO * size if self.axis else margin)
        high = start + size + margin
        # 1 if the face and its margin are entirely on that side; 0 if a crop edge touches the face.
        inside = (1 + np.minimum(low - offsets, offsets + self.length - high) / margin).clip(0, 1)
        outside = (1 + np.maximum(offsets - high, low - offsets - self.length) / margin).clip(0, 1)
        neighbor_costs = (
            _TRUNCATED_FACE_COST * (1 - inside - outside) ** 2
            + (0 if self.exclude_others else _INCLUDED_NEIGHBOR_COST) * inside
        )
        is_target = (target_ids == track.track_id)[:, None]
        return np.where(is_target, _EXCLUDED_TARGET_FACE_COST * (1 - inside), neighbor_costs)


def _smooth_path(path: Array, times: Array, frame_times: Array) -> Array:
    """Apply a Gaussian filter to `path`, sampled at `times`; return it at `frame_times`."""
    rate = _SMOOTHING_RATE_HZ
    step_count = min(round((times[-1] - times[0]) * rate), rate * len(times))
    grid = np.linspace(times[0], times[-1], step_count + 1)
    radius = round(3 * _SMOOTHING_SIGMA_SECONDS * rate)
    kernel = cv2.getGaussianKernel(2 * radius + 1, _SMOOTHING_SIGMA_SECONDS * rate).ravel()
    # A segment may start or end during a pan. Odd reflection preserves the velocity at both ends.
    padded = np.pad(np.interp(grid, times, path), radius + 3, "reflect", reflect_type="odd")
    extension = np.arange(1, 4) / rate  # for frames before the first and after the last sample
    grid = np.concatenate([grid[0] - extension[::-1], grid, grid[-1] + extension])
    smoothed = np.interp(frame_times, grid, np.convolve(padded, kernel, "valid"))
    return np.asarray(np.rint(smoothed, out=smoothed), np.int32)
