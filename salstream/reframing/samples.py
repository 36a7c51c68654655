"""Collects compact per-sample measurements for crop planning, at about 12 Hz."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from salstream.arrays import Array, get_size
from salstream.geometry import Xywh
from salstream.reframing.aspect_ratio import AspectRatio, get_pan_axis
from salstream.reframing.lip_motion import measure_lip_motion
from salstream.reframing.saliency_profile import PROFILE_BIN_COUNT, compute_saliency_profile
from salstream.reframing.text_detection import detect_text_box
from salstream.reframing.track_linker import TrackLinker
from salstream.results import Result, Subject

TEXT_DETECTION_INTERVAL_SECONDS = 0.5
_SAMPLE_INTERVAL_SECONDS = 0.075
_MAX_SAMPLE_DURATION_SECONDS = 0.5  # limits the weight of a sample before a timestamp gap
_MAX_SUBJECT_COUNT = 6
_MAX_PERSON_AREA_FRACTION = 0.08  # of the image; above it, text is background and not a title
_BLOCK_SAMPLE_COUNT = 256

SAMPLE_DTYPE = np.dtype(
    [
        ("frame", "i4"),  # index relative to the first added frame
        ("content_box", "u2", 4),
        ("text_box", "u2", 4),
        ("profile", "u1", PROFILE_BIN_COUNT),
    ]
)
DETECTION_DTYPE = np.dtype(
    [
        ("sample", "i4"),
        ("track_id", "i4"),
        ("box", "u2", 4),
        ("centroid", "u2", 2),
        ("head", "u2", 4),
        ("score", "f2"),
        ("lip_motion", "f2"),
    ]
)
"""One subject in one sample. Coordinates are frame pixels; a missing box is all zeros."""
_NO_BOX = (0, 0, 0, 0)


@dataclass(frozen=True)
class ShotSamples:
    frame_times: Array
    first_frame: int
    first_sample: int
    samples: Array
    detections: Array
    times: Array
    """The sample times, in seconds."""

    @cached_property
    def content_box(self) -> Xywh:
        """The most frequent region inside the letterbox bars in this shot."""
        boxes, counts = np.unique(self.samples["content_box"], axis=0, return_counts=True)
        x, y, width, height = boxes[counts.argmax()].tolist()
        return x, y, width, height

    @cached_property
    def durations(self) -> Array:
        """The duration of each sample in seconds, used as its weight."""
        steps = np.diff(self.times, append=self.times[-1])
        return np.asarray(
            steps.clip(_SAMPLE_INTERVAL_SECONDS, _MAX_SAMPLE_DURATION_SECONDS), np.float32
        )

    def iter_blocks(self) -> Iterator[slice]:
        """Yield slices of the samples, so that planning memory is independent of shot length."""
        return (
            slice(start, start + _BLOCK_SAMPLE_COUNT)
            for start in range(0, len(self.samples), _BLOCK_SAMPLE_COUNT)
        )

    def get_detections_between(self, start: float, end: float) -> Array:
        bounds = self.first_sample + np.searchsorted(
            self.times, [start, math.nextafter(end, math.inf)]
        )
        return _slice_detections(self.detections, *bounds.tolist())


class SampleCollector:
    def __init__(self, aspect_ratio: AspectRatio, *, detect_text: bool) -> None:
        self._aspect_ratio, self._detect_text = aspect_ratio, detect_text
        self.frame_times = array("d")
        self.has_multiple_faces = False
        """True if any sample so far had at least two faces."""
        self._samples, self._detections, self._linker = bytearray(), bytearray(), TrackLinker()
        self._last_sample_time = self._last_text_time = -math.inf
        self._shot_start = -1
        self._text_box: Xywh = _NO_BOX
        self._previous_luma: Array | None = None

    def add_result(self, result: Result) -> None:
        self.frame_times.append(result.time)
        if result.shot_start != self._shot_start:
            self._shot_start, self._last_text_time = result.shot_start, -math.inf
        if result.time - self._last_sample_time < _SAMPLE_INTERVAL_SECONDS:
            return
        self._last_sample_time = result.time
        subjects = sorted(result.subjects, key=lambda subject: subject.head is None)
        subjects = subjects[:_MAX_SUBJECT_COUNT]
        self._add_detections(result, subjects)
        text_age = result.time - self._last_text_time
        if self._detect_text and text_age >= TEXT_DETECTION_INTERVAL_SECONDS:
            self._last_text_time, self._text_box = result.time, _detect_title_box(result, subjects)
        profile = compute_saliency_profile(
            result.content_map, get_pan_axis(result.inside[2:], self._aspect_ratio)
        )
        sample = len(self.frame_times) - 1, result.inside, self._text_box, profile
        self._samples += np.array(sample, SAMPLE_DTYPE).tobytes()

    def get_shot_samples(self, start: int, end: int) -> ShotSamples:
        """Return the samples of frames [`start`, `end`), or one adjacent sample if it has none."""
        samples, times = np.frombuffer(self._samples, SAMPLE_DTYPE), np.frombuffer(self.frame_times)
        first, last = (bisect_left(samples["frame"], frame) for frame in (start, end))
        first = min(first, len(samples) - 1)
        shot_samples = samples[first : max(last, first + 1)]
        detections = _slice_detections(
            np.frombuffer(self._detections, DETECTION_DTYPE), first, first + len(shot_samples)
        )
        return ShotSamples(
            times[start:end], start, first, shot_samples, detections, times[shot_samples["frame"]]
        )

    def _add_detections(self, result: Result, subjects: list[Subject]) -> None:
        luma, sample_index = result.image.planes[0], len(self._samples) // SAMPLE_DTYPE.itemsize
        previous_luma = luma if self._previous_luma is None else self._previous_luma
        self._previous_luma = luma.copy()
        has_multiple_faces = sum(subject.head is not None for subject in subjects) > 1
        self.has_multiple_faces |= has_multiple_faces
        for track_id, subject in zip(
            self._linker.assign_track_ids(subjects), subjects, strict=True
        ):
            lip_motion = (
                measure_lip_motion(previous_luma, luma, subject.head)
                if subject.head and has_multiple_faces
                else math.nan
            )
            centroid, head = _compute_centroid(subject, result.inside), subject.head or _NO_BOX
            detection = (
                sample_index,
                track_id,
                subject.box,
                centroid,
                head,
                subject.score,
                lip_motion,
            )
            self._detections += np.array(detection, DETECTION_DTYPE).tobytes()


def _slice_detections(detections: Array, first: int, end: int) -> Array:
    # np.searchsorted would copy the entire non-contiguous column.
    return detections[
        bisect_left(detections["sample"], first) : bisect_left(detections["sample"], end)
    ]


def _compute_centroid(subject: Subject, content_box: Xywh) -> Array:
    moments = cv2.moments(subject.content_mask.view(np.uint8))
    mask_centroid = np.array([moments["m10"], moments["m01"]]) / max(moments["m00"], 1) + 0.5
    return np.asarray(
        content_box[:2] + mask_centroid / get_size(subject.content_mask) * content_box[2:]
    )


def _detect_title_box(result: Result, subjects: list[Subject]) -> Xywh:
    person_area = sum(subject.content_mask.mean() for subject in subjects if subject.head)
    if person_area > _MAX_PERSON_AREA_FRACTION:
        return _NO_BOX
    box = detect_text_box(result.image.get_region(result.inside))
    if box is None:
        return _NO_BOX
    return box[0] + result.inside[0], box[1] + result.inside[1], *box[2:]
