"""Selects keyframes greedily: first one per event, then the candidates with the highest gain."""

from collections.abc import Sequence

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.summarization.events import DetectedEvent, is_edited_video
from salstream.summarization.frame_table import FrameTable
from salstream.summarization.keyframe_candidates import KeyframeCandidate

_FADE_SECONDS = 1.5
_TYPICAL_CONTRAST_LEVELS = 20
_MAX_DUPLICATE_DIFFERENCE_LEVELS = 20
_TEXT_CHANGE_LEVELS, _MIN_TEXT_CHANGE_PIXELS = 12, 12
_MIN_NOVELTY, _MIN_QUALITY_FRACTION = 0.2, 0.1
# Fractions of a subject's highest visibility score.
_GOOD_VISIBILITY_FRACTION, _MIN_VISIBILITY_FRACTION = 0.6, 0.5
_DEFAULT_MAX_KEYFRAMES = 100


def select_keyframes(
    candidates: list[KeyframeCandidate],
    table: FrameTable,
    events: Sequence[DetectedEvent],
    max_keyframes: int | None,
) -> list[KeyframeCandidate]:
    if not candidates:
        return []
    selector = _KeyframeSelector(candidates, table, events)
    for _ in range(max_keyframes or _DEFAULT_MAX_KEYFRAMES):
        tiers = selector.compute_gain_tiers(apply_thresholds=max_keyframes is None)
        gains = next((gains for gains in tiers if gains.any()), None)
        if gains is None:
            break
        selector.select_candidate(int(gains.argmax()))
    return [candidates[index] for index in np.flatnonzero(selector.is_selected)]


class _KeyframeSelector:
    """The state of the greedy selection. Each array has one element per candidate."""

    def __init__(
        self,
        candidates: list[KeyframeCandidate],
        table: FrameTable,
        events: Sequence[DetectedEvent],
    ) -> None:
        self._candidates, self._is_edited = candidates, is_edited_video(table)
        rows = table.find_rows([candidate.frame_index for candidate in candidates])
        self._times, self._shots = table.times[rows], table.find_shots(rows)
        self._descriptors = np.array([candidate.color_descriptor for candidate in candidates])
        self._thumbnails = np.array([candidate.thumbnail for candidate in candidates], np.int16)

        event_index_by_id = {
            subject_id: index
            for index, event in enumerate(events)
            for subject_id in event.subject_ids
        }
        self._subject_scores = [
            {
                subject_id: score
                for subject_id, score in candidate.subject_scores.items()
                if subject_id in event_index_by_id
            }
            for candidate in candidates
        ]
        self._event_indices = np.array(
            [event_index_by_id[min(scores)] if scores else -1 for scores in self._subject_scores]
        )
        # The highest visibility score of each subject that no selected keyframe covers yet.
        self._uncovered_scores: dict[int, float] = {}
        for scores in self._subject_scores:
            self._uncovered_scores |= {
                subject_id: max(score, self._uncovered_scores.get(subject_id, 0))
                for subject_id, score in scores.items()
            }

        event_shots = table.find_shots(np.array([event.rows.start for event in events], int))
        has_text = np.array([candidate.text_thumbnail is not None for candidate in candidates])
        self._is_slide = has_text & ~np.isin(self._shots, event_shots)
        self._is_allowed = (
            (self._event_indices >= 0) | self._is_slide | (self._event_indices < 0).all()
        )
        # A frame whose subjects have almost left the image is no better than an empty scene.
        self._has_enough_visibility = np.array(
            [
                not scores or bool(self._find_newly_covered(scores, _MIN_VISIBILITY_FRACTION))
                for scores in self._subject_scores
            ]
        )
        self._clarity = np.array([_compute_clarity(table, row) for row in rows.tolist()])
        visibility = np.array([sum(scores.values()) for scores in self._subject_scores])
        self._quality = (self._clarity + 1e-4) * (0.02 + table.scores[rows]) * (0.2 + visibility)

        self.is_selected = np.zeros(len(candidates), bool)
        self._novelty = np.ones(len(candidates))
        self._event_keyframe_counts = np.zeros(len(candidates))

    def compute_gain_tiers(self, *, apply_thresholds: bool) -> list[Array]:
        """Return the gains for a new event, slide, subject and any novel frame, in priority order.

        A gain of 0 excludes the candidate from that tier. With `apply_thresholds`, the last two
        tiers require `_MIN_NOVELTY` and `_MIN_QUALITY_FRACTION`, or an uncovered subject.
        """
        is_eligible = (
            self._is_allowed
            & self._has_enough_visibility
            & (self._clarity > 0)
            & (self._novelty > 0)
        )
        is_new_event = (self._event_indices >= 0) & (self._event_keyframe_counts == 0)
        is_new_slide = (
            is_eligible & self._is_slide & ~np.isin(self._shots, self._shots[self.is_selected])
        )
        has_new_subject = np.array(
            [bool(self._find_newly_covered(scores)) for scores in self._subject_scores]
        )
        if apply_thresholds:
            min_quality = _MIN_QUALITY_FRACTION * self._quality[self._is_allowed].max()
            meets_thresholds = (self._novelty > _MIN_NOVELTY) & (self._quality > min_quality)
            # In edited video, one keyframe per subject would repeat each shot many times.
            is_eligible &= meets_thresholds | has_new_subject & (not self._is_edited)
        gains = self._quality * self._novelty / (1 + self._event_keyframe_counts)
        return [
            is_new_event * self._quality * (0.2 + self._novelty),
            is_new_slide * gains,
            (is_eligible & has_new_subject) * gains,
            is_eligible * gains,
        ]

    def select_candidate(self, index: int) -> None:
        self.is_selected[index] = True
        is_same_event = self._event_indices == self._event_indices[index]
        self._event_keyframe_counts += is_same_event & (self._event_indices >= 0)
        for subject_id in self._find_newly_covered(self._subject_scores[index]):
            del self._uncovered_scores[subject_id]
        self._novelty = np.minimum(self._novelty, self._compute_dissimilarity(index))

    def _find_newly_covered(
        self, scores: dict[int, float], min_fraction: float = _GOOD_VISIBILITY_FRACTION
    ) -> list[int]:
        """Return the IDs of uncovered subjects that score at least `min_fraction` of their best."""
        return [
            subject_id
            for subject_id, score in scores.items()
            if score >= min_fraction * self._uncovered_scores.get(subject_id, np.inf)
        ]

    def _compute_dissimilarity(self, selected_index: int) -> Array:
        """Return each candidate's distance to the selected one, from 0 (near-duplicate) to 1."""
        difference = np.abs(self._thumbnails - self._thumbnails[selected_index]).max(axis=3)
        difference = difference.reshape(len(difference), -1)
        is_distinct = np.quantile(difference, 0.98, axis=1) > _MAX_DUPLICATE_DIFFERENCE_LEVELS
        color_distance = np.linalg.norm(
            self._descriptors - self._descriptors[selected_index], axis=1
        )
        distance = np.minimum(difference.mean(axis=1) / 120 + color_distance / 2, 1) * is_distinct
        is_same_shot = self._shots == self._shots[selected_index]
        text = self._candidates[selected_index].text_thumbnail
        subject_ids = self._subject_scores[selected_index].keys()
        for index, other in enumerate(self._candidates):
            other_scores = self._subject_scores[index]
            if text is not None and other.text_thumbnail is not None and not is_same_shot[index]:
                is_changed = cv2.absdiff(text, other.text_thumbnail) > _TEXT_CHANGE_LEVELS
                distance[index] = is_changed.sum() >= _MIN_TEXT_CHANGE_PIXELS
            elif other_scores and subject_ids.isdisjoint(other_scores) and not self._is_edited:
                distance[index] = max(distance[index], 0.05)  # a new subject of any size is novel
        seconds = np.abs(self._times - self._times[selected_index])
        same_shot_weight = np.minimum(0.05 + seconds / 40, 0.6) * np.minimum(seconds, 1) ** 2
        return distance * np.where(is_same_shot, same_shot_weight, 1)


def _compute_clarity(table: FrameTable, row: int) -> float:
    """Return 0 in a fade or a flash, and otherwise a value up to 1.

    Blur, low contrast and proximity to a shot boundary lower the value.
    """

    def read_window(column: str, radius_seconds: float) -> Array:
        start, stop = table.find_neighbor_rows(row, radius_seconds)
        return table.metrics.read_rows(int(start), int(stop))[column]

    [metrics] = table.metrics.read_rows(row, row + 1)
    typical_contrast = np.quantile(read_window("contrast", _FADE_SECONDS), 0.9)
    is_near_fade = read_window("contrast", 2 * _FADE_SECONDS).min() < 0.3 * typical_contrast
    is_flash = metrics["brightness"] > 1.4 * np.median(read_window("brightness", 0.3)) + 10
    if is_flash or (is_near_fade and metrics["contrast"] < 0.92 * typical_contrast):
        return 0.0
    start, end = table.get_time_range(table.shots[table.find_shots(row)])
    is_near_boundary = min(metrics["time"] - start, end - metrics["time"]) < 0.2
    typical_sharpness = np.quantile(read_window("sharpness", _FADE_SECONDS), 0.9)
    sharpness_ratio = metrics["sharpness"] / (typical_sharpness + 1e-6)
    contrast_ratio = min(metrics["contrast"] / _TYPICAL_CONTRAST_LEVELS, 1)
    return float(min(sharpness_ratio, 1) ** 2 * contrast_ratio * (0.7 if is_near_boundary else 1))
