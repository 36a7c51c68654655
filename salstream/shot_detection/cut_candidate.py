"""Classification of an abrupt frame change as a cut, a flash or fast motion."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

from salstream.shot_detection.thumbnail import Thumbnail, ThumbnailSequence

# A distance is `Thumbnail.compute_distance`, in [0, 255]. A similarity is
# `Thumbnail.compute_similarity`, which is near 1 within one scene.
CUT_CONFIRMATION_FRAMES = 3  # most flashes are shorter
_HISTORY_FRAMES = 3  # their distances are the baseline for the shot's motion
_DUPLICATE_DISTANCE = 0.5  # duplicate frames are excluded from the baseline
_MAX_HISTORY_SECONDS = 0.6  # duplicates for this long mean that the shot is static

# Candidate detection.
_MIN_DISTANCE = 6  # a smaller distance is noise or ordinary motion
_DARK_LUMA_FRACTION, _DARK_MIN_DISTANCE = 0.2, 1  # lower threshold for dark scenes
_ABRUPT_RATIO = 1.1  # distance divided by the baseline
_SAME_SCENE_SIMILARITY = 0.5
_JUMP_RATIO, _JUMP_DISTANCE = 5, 12  # a jump is a large distance in a low-motion shot
_JUMP_SAME_SCENE_SIMILARITY = 0.7  # a jump may be a cut to another view of the same scene
_MIN_SIMILARITY_DROP = 0.5  # identifies a cut when fast motion makes distances unreliable
# A large color histogram change also identifies a cut, if the histogram was stable.
_MIN_HISTOGRAM_DISTANCE, _MIN_HISTOGRAM_RATIO = 0.45, 2.2
# A smaller step to or from a flat frame is part of a fade.
_CUT_TO_FLAT_RATIO, _CUT_TO_FLAT_DISTANCE = 2.5, 20

# Cut confirmation. A ratio is the candidate's distance divided by the distances around it.
_DISTANCE_EPSILON = 0.5  # keeps the ratio finite between static shots
_STRONG_RATIO = 2.5
_WEAK_RATIO, _STABLE_SHOT_SIMILARITY = 1.35, 0.55  # sufficient if the new shot is stable

# Flash rejection.
_FLASH_RESIDUAL_FRACTION = 0.35  # of the candidate's distance
_FLASH_SIMILARITY_GAIN = 0.2
# An overexposed frame cannot be classified, so the decision is deferred up to these limits.
_OVEREXPOSED_LUMA, _OVEREXPOSED_LUMA_INCREASE = 200, 40
_MAX_OVEREXPOSED_SECONDS, _MAX_OVEREXPOSED_FRAMES = 0.35, 60


@dataclass
class CutCandidate:
    """A frame that may start a shot, with the neighboring frames needed to classify it."""

    preceding_frames: ThumbnailSequence
    """The last non-duplicate frames before `first_frame`."""
    first_frame: Thumbnail
    similarity: float
    following_frames: list[Thumbnail] = field(default_factory=list)

    @classmethod
    def from_frame(
        cls, current: Thumbnail, shot: ThumbnailSequence, *, require_jump: bool
    ) -> Self | None:
        """Return a candidate if `current` may be a cut after `shot`. Cheap tests run first."""
        previous = shot[-1]
        distance = current.compute_distance(previous)
        if distance <= min(
            _MIN_DISTANCE, _DARK_LUMA_FRACTION * current.mean_luma + _DARK_MIN_DISTANCE
        ):
            return None
        preceding_frames = _get_recent_frames(shot)
        baseline = _compute_max_step_distance(preceding_frames)
        is_jump = distance > max(_JUMP_RATIO * baseline, _JUMP_DISTANCE)
        is_abrupt = distance > max(_CUT_TO_FLAT_RATIO * baseline, _CUT_TO_FLAT_DISTANCE)
        if (require_jump and not is_jump) or (
            current.is_flat != previous.is_flat and not is_abrupt
        ):
            return None
        similarity = current.compute_similarity(previous)
        if similarity >= (_JUMP_SAME_SCENE_SIMILARITY if is_jump else _SAME_SCENE_SIMILARITY):
            return None
        candidate = cls(preceding_frames, current, similarity)
        if distance > max(_MIN_DISTANCE, _ABRUPT_RATIO * baseline):
            return candidate
        is_significant = distance > min(_JUMP_DISTANCE, _ABRUPT_RATIO * baseline)
        return (
            candidate
            if is_significant
            and (candidate._has_similarity_drop() or candidate._has_histogram_change())
            else None
        )

    @property
    def previous_frame(self) -> Thumbnail:
        return self.preceding_frames[-1]

    def is_flash(self) -> bool:
        """Return True if the latest frame matches the frame before the candidate."""
        current = self.following_frames[-1]
        has_reverted = current.compute_distance(
            self.previous_frame
        ) < _FLASH_RESIDUAL_FRACTION * self.first_frame.compute_distance(self.previous_frame)
        return has_reverted or current.compute_similarity(self.previous_frame) > max(
            _SAME_SCENE_SIMILARITY, self.similarity + _FLASH_SIMILARITY_GAIN
        )

    def is_decidable(self) -> bool:
        """Return True if enough frames have followed and the latest is not overexposed."""
        current = self.following_frames[-1]
        is_overexposed = (
            current.mean_luma
            > max(_OVEREXPOSED_LUMA, self.previous_frame.mean_luma + _OVEREXPOSED_LUMA_INCREASE)
            and current.time - self.first_frame.time < _MAX_OVEREXPOSED_SECONDS
            and len(self.following_frames) < _MAX_OVEREXPOSED_FRAMES
        )
        return len(self.following_frames) >= CUT_CONFIRMATION_FRAMES and not is_overexposed

    def is_cut(self) -> bool:
        """Return True for an isolated distance peak, which a fast pan does not have."""
        preceding_distance, following_distance = (
            _compute_max_step_distance(self.preceding_frames),
            _compute_max_step_distance(self._new_shot_frames),
        )
        # If every frame is duplicated, small following distances are not evidence of a cut.
        has_duplicates = (
            following_distance < _DUPLICATE_DISTANCE
            and self.previous_frame.step_distance < _DUPLICATE_DISTANCE
        )
        baseline = (
            max(preceding_distance, following_distance)
            if has_duplicates or len(self.preceding_frames) < 2
            else (preceding_distance + following_distance) / 2
        )
        ratio = self.first_frame.compute_distance(self.previous_frame) / (
            baseline + _DISTANCE_EPSILON
        )
        next_similarity = self.first_frame.compute_similarity(self.following_frames[0])
        return (
            ratio > _STRONG_RATIO
            or self.first_frame.is_flat
            or self._has_blended_frame()
            or self._has_histogram_change()
            or (
                ratio > _WEAK_RATIO
                and next_similarity > _STABLE_SHOT_SIMILARITY
                and not has_duplicates
            )
            or (
                ratio > 1
                and next_similarity - self.similarity > _MIN_SIMILARITY_DROP
                and self._has_similarity_drop()
            )
        )

    @property
    def _new_shot_frames(self) -> ThumbnailSequence:
        return [self.first_frame, *self.following_frames[:2]]

    def _has_similarity_drop(self) -> bool:
        return (
            self.previous_frame.compute_similarity(self.preceding_frames[-2:][0]) - self.similarity
            > _MIN_SIMILARITY_DROP
        )

    def _has_histogram_change(self) -> bool:
        frame_pairs = [*pairwise(self.preceding_frames), *pairwise(self._new_shot_frames)]
        baseline = max((a.compute_histogram_distance(b) for a, b in frame_pairs), default=1.0)
        distance = self.previous_frame.compute_histogram_distance(self.first_frame)
        return distance > max(_MIN_HISTOGRAM_DISTANCE, _MIN_HISTOGRAM_RATIO * baseline)

    def _has_blended_frame(self) -> bool:
        """Return True for a cut with one blended frame, from deinterlacing or rate conversion."""
        second_frame = self.following_frames[0]
        baseline = max(
            _compute_max_step_distance(self.preceding_frames),
            _compute_max_step_distance(self.following_frames),
        )
        return (
            len(self.following_frames) >= CUT_CONFIRMATION_FRAMES
            and second_frame.compute_distance(self.previous_frame)
            > _JUMP_RATIO * (baseline + _DISTANCE_EPSILON)
            and second_frame.compute_similarity(self.previous_frame) < _SAME_SCENE_SIMILARITY
        )


def _get_recent_frames(shot: ThumbnailSequence) -> ThumbnailSequence:
    """Return the last frames of `shot`, excluding duplicates."""
    recent = [shot[-1]]
    for frame in reversed(shot):
        if frame.compute_distance(recent[0]) >= _DUPLICATE_DISTANCE:
            recent.insert(0, frame)
        if len(recent) == _HISTORY_FRAMES or shot[-1].time - frame.time > _MAX_HISTORY_SECONDS:
            break
    return recent if len(recent) > 1 else shot[-2:]


def _compute_max_step_distance(frames: ThumbnailSequence) -> float:
    return max((a.compute_distance(b) for a, b in pairwise(frames)), default=0.0)
