"""Maintains a bounded pool of keyframe candidates, stored on disk as JPEG files."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from salstream.arrays import Array, resize_array
from salstream.geometry import Xywh
from salstream.results import Result, Subject
from salstream.shot_detection.cut_candidate import CUT_CONFIRMATION_FRAMES
from salstream.summarization.frame_metrics import FrameMetrics, compute_color_descriptor
from salstream.summarization.frame_table import compute_activity
from salstream.summarization.subject_log import count_touched_borders

_MIN_POOL_CAPACITY = 300
_PROTECTED_COUNT = 4  # the newest candidates are not evicted: their subjects may yet be confirmed
_MAX_WINDOW_SECONDS = 1.5
_THUMBNAIL_SIZE_PIXELS, _TEXT_THUMBNAIL_SIZE_PIXELS = (56, 32), (112, 64)
# A blank frame is below both limits. A night scene has low contrast, but lights widen its range.
_BLANK_CONTRAST_LEVELS, _BLANK_RANGE_LEVELS = 4, 16
# A slide is mostly flat, and has strong gradients at its text.
_FLAT_GRADIENT_LEVELS, _MIN_FLAT_FRACTION = 2, 0.65
_TEXT_GRADIENT_LEVELS, _MIN_TEXT_FRACTION = 60, 0.003


@dataclass(eq=False)
class KeyframeCandidate:
    frame_index: int
    shot_start: int
    content_score: float
    subject_scores: dict[int, float]
    """The visibility score of each subject in the frame, keyed by subject ID."""
    path: Path
    thumbnail: Array
    color_descriptor: Array
    """The square root of the color histogram, so that L2 distances are Hellinger distances."""
    text_thumbnail: Array | None
    """For a slide or a title: a grayscale image with enough resolution to compare its text."""


class _ScoredFrame(NamedTuple):
    result: Result
    metrics: FrameMetrics
    subject_scores: dict[int, float]
    content_score: float

    @property
    def priority(self) -> float:
        """Sharpness is squared so that it outweighs the higher motion of a blurred frame."""
        return self.content_score * self.metrics.sharpness**2


class CandidatePool:
    """Saves the best frame of each time window as a JPEG file. Only thumbnails stay in memory."""

    def __init__(
        self,
        directory: Path,
        max_keyframes: int | None,
        duration_seconds: float | None,
        triggers_event: Callable[[int], bool],
    ) -> None:
        """`triggers_event(subject_id)` returns True once the subject is known to cause an event."""
        self._directory, self._triggers_event = directory, triggers_event
        self._capacity = max(_MIN_POOL_CAPACITY, 3 * (max_keyframes or 0))
        self._window_seconds = min(
            _MAX_WINDOW_SECONDS, (duration_seconds or 10) / (5 * (max_keyframes or 1))
        )
        # Frames are delayed until a cut at them would have been confirmed.
        self._pending: deque[tuple[Result, _ScoredFrame | None]] = deque()
        self._best_frame: _ScoredFrame | None = None
        self._window_start_time, self._shot_start, self._latest_shot_start = 0.0, -1, -1
        self.candidates: list[KeyframeCandidate] = []

    def add_frame(
        self,
        result: Result,
        metrics: FrameMetrics,
        subjects: Sequence[Subject],
        *,
        is_eligible: bool,
    ) -> None:
        """Add a frame. If `is_eligible` is False, it only advances the window and the shot."""
        self._pending.append(
            (result, _score_frame(result, metrics, subjects) if is_eligible else None)
        )
        self._latest_shot_start = result.shot_start
        if len(self._pending) > CUT_CONFIRMATION_FRAMES:
            self._update_window(*self._pending.popleft())

    def merge_candidates(
        self, candidates: Sequence[KeyframeCandidate], merged_ids: dict[int, int]
    ) -> None:
        """Add the `candidates` of a later chunk: move their files and remap their subject IDs."""
        for candidate in candidates:
            candidate.path = candidate.path.rename(self._directory / candidate.path.name)
            candidate.subject_scores = {
                merged_ids[chunk_id]: score for chunk_id, score in candidate.subject_scores.items()
            }
            self._add_candidate(candidate)

    def flush_pending(self) -> None:
        while self._pending:
            self._update_window(*self._pending.popleft())
        self._close_window()

    def _update_window(self, result: Result, frame: _ScoredFrame | None) -> None:
        is_new_shot = self._shot_start < self._latest_shot_start <= result.index
        if is_new_shot or result.time - self._window_start_time >= self._window_seconds:
            self._close_window()
            self._window_start_time = result.time
            self._shot_start = self._latest_shot_start if is_new_shot else self._shot_start
        if (
            frame
            and (self._best_frame is None or frame.priority > self._best_frame.priority)
            and not _is_blank(frame)
        ):
            self._best_frame = frame

    def _close_window(self) -> None:
        if self._best_frame is None:
            return
        (result, _, subject_scores, content_score), self._best_frame = self._best_frame, None
        path = self._directory / f"{result.index:05d}.jpg"
        path.write_bytes(cv2.imencode(".jpg", result.frame, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].data)
        self._add_candidate(
            KeyframeCandidate(
                result.index,
                self._shot_start,
                content_score,
                subject_scores,
                path,
                resize_array(result.content_image, _THUMBNAIL_SIZE_PIXELS),
                np.sqrt(compute_color_descriptor(result)),
                _create_text_thumbnail(result.content_image),
            )
        )

    def _add_candidate(self, candidate: KeyframeCandidate) -> None:
        self.candidates.append(candidate)
        if len(self.candidates) > self._capacity:
            self._evict_candidate()

    def _evict_candidate(self) -> None:
        """Remove the candidate most redundant with a neighbor, so that coverage stays uniform."""
        subject_ids = {
            candidate: set(filter(self._triggers_event, candidate.subject_scores))
            for candidate in self.candidates
        }

        def compute_cost(pair: Sequence[KeyframeCandidate]) -> tuple[bool, bool, bool, float]:
            weaker, stronger = pair
            return (
                not subject_ids[weaker] <= subject_ids[stronger],
                weaker.shot_start != stronger.shot_start,
                bool(subject_ids[weaker]),
                weaker.content_score * abs(stronger.frame_index - weaker.frame_index),
            )

        pairs = (
            sorted(pair, key=lambda item: (bool(subject_ids[item]), item.content_score))
            for pair in pairwise(self.candidates[:-_PROTECTED_COUNT])
        )
        evicted, _ = min(pairs, key=compute_cost)
        self.candidates.remove(evicted)
        evicted.path.unlink()


def _score_frame(
    result: Result, metrics: FrameMetrics, subjects: Sequence[Subject]
) -> _ScoredFrame:
    scores = {subject.id: _score_visibility(subject, result.inside) for subject in subjects}
    activity = float(compute_activity(np.array(metrics.area), np.array(metrics.motion)))
    content_score = 0.05 + 0.2 * activity
    content_score += sum(
        scores[subject.id] * (1 if subject.active else 0.3) for subject in subjects
    )
    return _ScoredFrame(result, metrics, scores, content_score)


def _score_visibility(subject: Subject, content_box: Xywh) -> float:
    """The score is highest if `subject` is large, touches no border and has a detected head."""
    return (
        subject.score**2
        * 0.6 ** count_touched_borders(subject, content_box)
        * (1 if subject.head else 0.8)
    )


def _is_blank(frame: _ScoredFrame) -> bool:
    if frame.metrics.contrast >= _BLANK_CONTRAST_LEVELS:
        return False
    gray = cv2.cvtColor(frame.result.content_image, cv2.COLOR_BGR2GRAY)
    return bool(np.ptp(resize_array(gray, _THUMBNAIL_SIZE_PIXELS)) < _BLANK_RANGE_LEVELS)


def _create_text_thumbnail(image: Array) -> Array | None:
    """Return a grayscale thumbnail if `image` is a slide or a title, and None otherwise."""
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    gradient = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    flat_fraction = (gradient <= _FLAT_GRADIENT_LEVELS).mean()
    text_fraction = (gradient > _TEXT_GRADIENT_LEVELS).mean()
    has_text = flat_fraction > _MIN_FLAT_FRACTION and text_fraction > _MIN_TEXT_FRACTION
    return resize_array(gray, _TEXT_THUMBNAIL_SIZE_PIXELS) if has_text else None
