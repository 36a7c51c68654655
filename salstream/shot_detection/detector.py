"""Letterbox and shot boundary detection, which run before saliency estimation."""

from salstream.arrays import Array
from salstream.frame import Frame
from salstream.geometry import Xywh
from salstream.imgproc.letterbox import LetterboxDetector
from salstream.shot_detection.cuts import BoundaryEvent, CutDetector
from salstream.shot_detection.thumbnail import THUMBNAIL_SIZE

_FALLBACK_FRAME_SECONDS = 1 / 30


class ShotDetector:
    """Tracks the content box and the current shot.

    Frames may be dropped. A shot then starts at the first of its frames that was processed.
    """

    def __init__(self) -> None:
        self._last_frame: Frame | None = None
        self.content_box: Xywh = 0, 0, 0, 0
        """The region between letterbox bars, in frame pixels."""
        self.thumbnail: Array
        """The region `content_box` of the last frame, as BGR at `THUMBNAIL_SIZE`."""
        self.shot_start = 0
        """The index of the current shot's first frame."""
        self.monotonic_time = 0.0
        """Seconds that keep increasing when frame timestamps restart, as in looped playback."""

    def process_frame(self, frame: Frame) -> BoundaryEvent:
        previous_frame, self._last_frame = self._last_frame, frame
        if previous_frame is None or previous_frame.image.size != frame.image.size:
            self._reset_detectors(frame)
            return BoundaryEvent.CHANGE if previous_frame else BoundaryEvent.NONE
        self.monotonic_time += (
            frame.time - previous_frame.time
            if frame.time > previous_frame.time
            else _FALLBACK_FRAME_SECONDS
        )
        previous_box, self.content_box = (
            self.content_box,
            self._letterbox_detector.detect_content_box(frame.image, self.monotonic_time),
        )
        if self.content_box != previous_box:
            # Newly detected bars must not cause a cut, so compare the same region of both frames.
            self._cut_detector.replace_last_thumbnail(
                previous_frame.image.sample_thumbnail(self.content_box, THUMBNAIL_SIZE)
            )
        return self._detect_boundary(frame)

    def get_final_shot_start(self) -> int:
        """Return `shot_start` at end of input, including a cut too late to have been confirmed."""
        pending_index = self._cut_detector.pending_cut_index if self._last_frame else None
        return self.shot_start if pending_index is None else pending_index

    def _reset_detectors(self, frame: Frame) -> None:
        self._letterbox_detector, self._cut_detector = (
            LetterboxDetector(frame.image.size),
            CutDetector(),
        )
        self.shot_start, self.monotonic_time = frame.index, _FALLBACK_FRAME_SECONDS
        self.content_box = self._letterbox_detector.detect_content_box(
            frame.image, self.monotonic_time
        )
        self._detect_boundary(frame)

    def _detect_boundary(self, frame: Frame) -> BoundaryEvent:
        self.thumbnail = frame.image.sample_thumbnail(self.content_box, THUMBNAIL_SIZE)
        event, start = self._cut_detector.process_frame(
            self.thumbnail, frame.index, self.monotonic_time
        )
        if start is not None:
            self.shot_start = start
        return event
