"""Selects the track to show by a model of viewer attention, which mostly follows the speaker."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from salstream.arrays import Array
from salstream.media.decoding.loudness import LOUDNESS_RATE_HZ, Loudness
from salstream.reframing.samples import ShotSamples
from salstream.reframing.subject_tracks import NO_TRACK_ID, interpolate_subject_tracks

MIN_SEGMENT_SECONDS = 2.0
# Switch costs are in seconds of full attention. A switch to or from NO_TRACK_ID costs more,
# because face detections are often missed.
_SWITCH_COST_SECONDS = 0.15
_NO_FACE_SWITCH_COST_SECONDS = 0.55
_GAZE_LATENCY_SECONDS = 0.3  # from the start of speech until viewers look at the speaker
_BASELINE_LIP_MOTION = 0.04  # added to `lip_motion`, since a static face also receives attention
_LIP_MOTION_EXPONENT = 1.5  # attention grows faster than linearly with lip motion
_FRAME_EDGE_WEIGHT = 0.6  # of a face at the frame edge, relative to one at the center
_MIN_SCORE_FRACTION = 0.65  # of the highest subject score; faces below it are ignored
_NO_FACE_ATTENTION = 0.5  # of NO_TRACK_ID (the saliency profile) while no face is detected
_PAUSE_THRESHOLD_DB = 15  # below the 90th percentile of the speech level
_PAUSE_ATTENTION = 0.25  # equal for all faces, so that the crop does not switch during a pause
_SYLLABLE_SECONDS = 0.15


class _Segment(NamedTuple):
    """A speaker segment, linked to the segments before it."""

    track_id: int
    start: int
    previous: _Segment | None


class _Boundary(NamedTuple):
    """A sample at which a segment may start, with the best path up to it and that path's score."""

    sample_index: int
    score: float
    previous: _Segment | None
    cumulative_attention: dict[int, float]
    """The attention of each track up to this sample, in seconds."""

    def compute_score_offset(self, track_id: int) -> float:
        """Return the score of a path switching to `track_id`, minus its cumulative attention."""
        switch_cost = 0.0
        if self.previous:
            lacks_face = NO_TRACK_ID in (track_id, self.previous.track_id)
            switch_cost = _NO_FACE_SWITCH_COST_SECONDS if lacks_face else _SWITCH_COST_SECONDS
        return self.score - switch_cost - self.cumulative_attention.get(track_id, 0)


def select_speakers(shot: ShotSamples, loudness: Loudness | None) -> Array:
    """Return a track ID, or `NO_TRACK_ID`, for each sample.

    The selection maximizes total attention over segments of at least `MIN_SEGMENT_SECONDS`.
    """
    target_ids, end = np.empty(len(shot.samples), np.int32), len(shot.samples)
    segment = _find_best_segments(shot, loudness)
    while segment:
        target_ids[segment.start : end] = segment.track_id
        end, segment = segment.start, segment.previous
    return target_ids


def _find_best_segments(shot: ShotSamples, loudness: Loudness | None) -> _Segment | None:
    """Run a Viterbi search with a minimum segment duration; return the best path's last segment."""
    min_duration = min(MIN_SEGMENT_SECONDS, shot.times[-1] - shot.times[0])
    boundaries = deque([_Boundary(0, 0.0, None, {})])
    # For each track ID, the score offset and last segment of the best path that ends on it.
    paths: dict[int, tuple[float, _Segment]] = {}
    for index, attention in enumerate(_iter_cumulative_attention(shot, loudness)):
        paths = {track_id: path for track_id, path in paths.items() if track_id in attention}
        time = shot.times[index]
        while boundaries and time - shot.times[boundaries[0].sample_index] >= min_duration:
            boundary = boundaries.popleft()
            for track_id in attention:
                offset = boundary.compute_score_offset(track_id)
                if track_id not in paths or offset > paths[track_id][0]:
                    segment = _Segment(track_id, boundary.sample_index, boundary.previous)
                    paths[track_id] = offset, segment
        if paths:
            scores = {
                track_id: offset + attention[track_id] for track_id, (offset, _) in paths.items()
            }
            best_id = max(scores, key=scores.__getitem__)
            boundaries.append(_Boundary(index + 1, scores[best_id], paths[best_id][1], attention))
    return boundaries[-1].previous


def _iter_cumulative_attention(
    shot: ShotSamples, loudness: Loudness | None
) -> Iterator[dict[int, float]]:
    """Yield, for each sample, the cumulative attention of each track in the current block."""
    totals: dict[int, float] = {}
    for _, attention in compute_attention(shot, loudness):
        for row in np.transpose(list(attention.values())).tolist():
            totals = {
                track_id: totals.get(track_id, 0) + seconds
                for track_id, seconds in zip(attention, row, strict=True)
            }
            yield totals


def compute_attention(
    shot: ShotSamples, loudness: Loudness | None
) -> Iterator[tuple[slice, dict[int, Array]]]:
    """Yield each block with the seconds of attention per sample, by track ID or `NO_TRACK_ID`."""
    left, _, width, _ = shot.content_box
    for block in shot.iter_blocks():
        tracks, durations = interpolate_subject_tracks(shot, block), shot.durations[block]
        scores = (track.score * track.is_present for track in tracks)
        max_score = np.max([0 * durations, *scores], axis=0)
        times, weights = shot.times[block], {}
        for track in tracks:
            eccentricity = np.abs(2 * (track.head[:, 0] + track.head[:, 2] / 2 - left) / width - 1)
            lip_motion = np.interp(times - _GAZE_LATENCY_SECONDS, times, track.lip_motion)
            motion_weight = (lip_motion + _BASELINE_LIP_MOTION) ** _LIP_MOTION_EXPONENT
            size_weight = np.sqrt(track.head[:, 2])
            position_weight = 1 - (1 - _FRAME_EDGE_WEIGHT) * eccentricity
            is_candidate = track.has_face & (track.score >= _MIN_SCORE_FRACTION * max_score)
            weights[track.track_id] = motion_weight * size_weight * is_candidate * position_weight
        total = sum(weights.values(), 0 * durations)
        is_pause = _detect_pauses(times - _GAZE_LATENCY_SECONDS, loudness)
        attention = {
            track_id: durations
            * np.where(is_pause, _PAUSE_ATTENTION * (weight > 0), weight / (total + 1e-9))
            for track_id, weight in weights.items()
        }
        yield block, {NO_TRACK_ID: _NO_FACE_ATTENTION * durations * (total == 0), **attention}


def _detect_pauses(times: Array, loudness: Loudness | None) -> Array:
    """Return a mask of the `times` without speech. It is all False if `loudness` is None."""
    if loudness is None:
        return np.zeros(len(times), bool)
    radius = round(_SYLLABLE_SECONDS * LOUDNESS_RATE_HZ)
    indices = np.rint((times - loudness.start) * LOUDNESS_RATE_HZ).astype(int)
    windows = indices[:, None] + np.arange(-radius, radius)
    levels = loudness.speech_db.take(windows, mode="clip").max(axis=1)
    return np.asarray(levels < np.quantile(levels, 0.9) - _PAUSE_THRESHOLD_DB)
