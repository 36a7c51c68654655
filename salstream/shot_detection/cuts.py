"""Shot boundary detection on thumbnails. Boundaries reset the temporal prior and delimit shots."""

import math
from bisect import bisect
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from salstream.arrays import Array
from salstream.shot_detection import slides
from salstream.shot_detection.cut_candidate import CUT_CONFIRMATION_FRAMES, CutCandidate
from salstream.shot_detection.thumbnail import Thumbnail
from salstream.shot_detection.transitions import is_fade, is_transition

_TRANSITION_WINDOW_SECONDS = (0.16, 0.3, 0.5, 0.75, 1.1, 1.6, 2.4)
_MAX_HISTORY_FRAMES = 300  # covers the longest window at 120 fps
_COOLDOWN_SECONDS = 0.4  # a transition is often detected before it has ended

# Fade detection. A flat frame with a luma between the two limits is content, such as a wall or the
# sky, unless the last `_FADE_FRAMES` frames fade to it.
_MAX_BLACK_LUMA, _MIN_WHITE_LUMA = 20, 235
_FADE_FRAMES = 8
_MIN_CONTENT_CONTRAST = 8  # a fade-out requires earlier content, unlike a black opening


class BoundaryEvent(Enum):
    NONE = auto()
    CUT_CANDIDATE = auto()
    """This frame may start a shot. FLASH or CUT follows, normally within three frames."""
    FLASH = auto()
    CUT = auto()
    CHANGE = auto()
    """A boundary without a candidate: a fade-in, a slide change or a completed transition."""


class BoundaryResult(NamedTuple):
    event: BoundaryEvent
    start: int | None = None
    """The index of the new shot's first frame."""


class CutDetector:
    def __init__(self) -> None:
        self._shot_frames: list[Thumbnail] = []
        self._update_count = 0
        self._cooldown_end_time = -math.inf
        self._candidate: CutCandidate | None = None
        self._has_faded_out = False

    @property
    def pending_cut_index(self) -> int | None:
        """The candidate's frame index if it would be a cut at end of input, else None."""
        candidate = self._candidate
        return (
            candidate.first_frame.index
            if candidate and candidate.following_frames and candidate.is_cut()
            else None
        )

    def replace_last_thumbnail(self, image: Array) -> None:
        """Restart the history from `image`: the last frame, resampled from a new content box."""
        if self._shot_frames and not self._candidate:
            index, time = self._shot_frames[-1].index, self._shot_frames[-1].time
            self._shot_frames.clear()
            self._shot_frames.append(Thumbnail(image, index, time))

    def process_frame(self, image: Array, index: int, time: float) -> BoundaryResult:
        current = Thumbnail(image, index, time)
        if self._candidate:
            return self._update_candidate(self._candidate, current)
        result = (
            self._classify_frame(current)
            if self._shot_frames
            else BoundaryResult(BoundaryEvent.NONE)
        )
        if result.event is BoundaryEvent.CUT_CANDIDATE:
            return result
        self._append_frames(current)
        if result.event is BoundaryEvent.NONE and len(self._shot_frames) > 1:
            if slide_start := self._find_slide_start():
                del self._shot_frames[: -CUT_CONFIRMATION_FRAMES - 1]
                return BoundaryResult(BoundaryEvent.CHANGE, slide_start.index)
            if midpoint := self._find_transition_midpoint():
                result = BoundaryResult(BoundaryEvent.CHANGE, midpoint.index)
        if result.event is BoundaryEvent.CHANGE:
            self._cooldown_end_time = current.time + _COOLDOWN_SECONDS
            self._shot_frames, self._has_faded_out = [current], False
        return result

    def _append_frames(self, *frames: Thumbnail) -> None:
        for frame in frames:
            if self._shot_frames:
                frame.set_previous(self._shot_frames[-1])
            self._shot_frames.append(frame)
        del self._shot_frames[:-_MAX_HISTORY_FRAMES]
        self._update_count += 1

    def _classify_frame(self, current: Thumbnail) -> BoundaryResult:
        previous = self._shot_frames[-1]
        if self._has_faded_out and previous.is_flat and not current.is_flat:
            return BoundaryResult(BoundaryEvent.CHANGE, current.index)
        if (
            current.time - previous.time > slides.MIN_SLIDE_SECONDS
            and slides.is_immediate_slide_change(previous, current)
        ):
            return BoundaryResult(BoundaryEvent.CHANGE, current.index)
        self._candidate = CutCandidate.from_frame(
            current, self._shot_frames, require_jump=current.time < self._cooldown_end_time
        )
        if self._candidate:
            return BoundaryResult(BoundaryEvent.CUT_CANDIDATE)
        if current.is_flat and not previous.is_flat:
            self._has_faded_out = any(
                frame.contrast > _MIN_CONTENT_CONTRAST for frame in self._shot_frames
            ) and (
                not _MAX_BLACK_LUMA < current.mean_luma < _MIN_WHITE_LUMA
                or is_fade(self._shot_frames[-_FADE_FRAMES:])
            )
        return BoundaryResult(BoundaryEvent.NONE)

    def _update_candidate(self, candidate: CutCandidate, current: Thumbnail) -> BoundaryResult:
        candidate.following_frames.append(current)
        if candidate.is_flash():
            self._candidate = None
            self._append_frames(current)
            return BoundaryResult(BoundaryEvent.FLASH)
        if not candidate.is_decidable():
            return BoundaryResult(BoundaryEvent.NONE)
        is_cut = candidate.is_cut()
        if is_cut:
            self._shot_frames.clear()
        self._candidate, self._has_faded_out = None, False
        self._append_frames(candidate.first_frame, *candidate.following_frames)
        return (
            BoundaryResult(BoundaryEvent.CUT, candidate.first_frame.index)
            if is_cut
            else BoundaryResult(BoundaryEvent.FLASH)
        )

    def _find_slide_start(self) -> Thumbnail | None:
        """Return the first frame of a new slide that has lasted `CUT_CONFIRMATION_FRAMES`."""
        shot_frames = self._shot_frames
        if len(shot_frames) < CUT_CONFIRMATION_FRAMES + 2:
            return None
        before, after = (
            shot_frames[-CUT_CONFIRMATION_FRAMES - 2],
            shot_frames[-CUT_CONFIRMATION_FRAMES - 1],
        )
        static_index = bisect(
            shot_frames, after.time - slides.MIN_SLIDE_SECONDS, key=lambda frame: frame.time
        )
        return (
            after
            if static_index
            and slides.is_slide_change(
                shot_frames[static_index - 1], before, after, shot_frames[-1]
            )
            else None
        )

    def _find_transition_midpoint(self) -> Thumbnail | None:
        """Return the middle frame of a gradual transition that ends at the last frame."""
        shot_frames = self._shot_frames
        frame_rate = (len(shot_frames) - 1) / max(shot_frames[-1].time - shot_frames[0].time, 1e-3)
        for half_length, interval in _get_window_schedule(round(frame_rate)):
            if self._update_count % interval == 0 and 2 * half_length < len(shot_frames):
                window = shot_frames[-2 * half_length - 1 :]
                if window[half_length].time > self._cooldown_end_time and (
                    is_transition(window) or slides.is_slide_crossfade(window)
                ):
                    return window[half_length]
        return None


@lru_cache
def _get_window_schedule(frame_rate: int) -> list[tuple[int, int]]:
    """Return the half length and the evaluation interval of each window, both in frames."""
    half_lengths = {round(seconds * frame_rate / 2) for seconds in _TRANSITION_WINDOW_SECONDS}
    return [
        (half_length, max(half_length // 3, 1))
        for half_length in sorted(half_lengths)
        if half_length >= 2
    ]
