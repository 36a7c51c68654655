"""Plans the crop track of a video from its results, one shot at a time."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from salstream.arrays import Array
from salstream.geometry import Size
from salstream.media.decoding.loudness import Loudness
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS
from salstream.reframing.aspect_ratio import AspectRatio, compute_largest_crop, get_pan_axis
from salstream.reframing.crop_path import CropPathPlanner
from salstream.reframing.crop_track import CropTrack, allocate_boxes
from salstream.reframing.follow_points import (
    FollowPoint,
    check_points_at_start,
    check_points_before_end,
    resolve_follow_points,
)
from salstream.reframing.samples import SampleCollector, ShotSamples
from salstream.reframing.speaker_selection import select_speakers
from salstream.reframing.split_layout import plan_split_boxes
from salstream.reframing.target_offsets import compute_target_offsets
from salstream.reframing.titles import is_title_cropped
from salstream.results import Result

LAYOUTS = ("auto", "crop", "fit", "split")


class CropPlanner:
    """Call `add_result` with each result in frame order, then `build_track`.

    `size` is the output size. It defaults to the crop size that covers the most frames.
    """

    def __init__(
        self,
        aspect_ratio: AspectRatio,
        size: Size | None = None,
        layout: str = "auto",
        follow_points: Sequence[FollowPoint] = (),
    ) -> None:
        self._aspect_ratio, self._size, self._layout = aspect_ratio, size, layout
        self._follow_points = sorted(follow_points, key=lambda point: point.time or 0)
        self._collector = SampleCollector(aspect_ratio, detect_text=layout in ("auto", "split"))
        self._end_time = 0.0

    def add_result(self, result: Result) -> None:
        if not self._collector.frame_times:
            check_points_at_start(self._follow_points, result.image.size, result.time)
        self._collector.add_result(result)
        self._end_time = result.time + result.pipeline_frame.duration

    @property
    def needs_audio(self) -> bool:
        """True if audio can affect the track, which requires several faces to select from."""
        return self._collector.has_multiple_faces and self._layout != "fit"

    def build_track(
        self, shot_starts: Sequence[int], loudness: Loudness | None = None
    ) -> CropTrack:
        """Plan all shots. `shot_starts` are ascending frame indices, from the first added frame."""
        first_frame, times = shot_starts[0], self._collector.frame_times
        check_points_before_end(self._follow_points, self._end_time)
        point_times = [(point.time or 0) + TIME_TOLERANCE_SECONDS for point in self._follow_points]
        point_frames = np.searchsorted(times, point_times, "right") - 1
        boxes = allocate_boxes(len(times))
        frame_counts: Counter[Size] = Counter()
        for start, end in pairwise([*(start - first_frame for start in shot_starts), len(times)]):
            shot = self._collector.get_shot_samples(start, end)
            first_point, end_point = np.searchsorted(point_frames.clip(0), [start, end])
            points = self._follow_points[first_point:end_point]
            boxes[start:end] = self._plan_boxes(shot, points, loudness)
            crop_size = compute_largest_crop(shot.content_box[2:], self._aspect_ratio)
            frame_counts[crop_size] += end - start
        frames = np.arange(first_frame, first_frame + len(times), dtype=np.int32)
        return CropTrack(frames, boxes, self._size or frame_counts.most_common(1)[0][0])

    def _plan_boxes(
        self, shot: ShotSamples, points: Sequence[FollowPoint], loudness: Loudness | None
    ) -> Array:
        if self._layout == "fit":
            return _plan_fit_boxes(shot)
        if self._layout == "split":
            boxes = plan_split_boxes(shot, self._aspect_ratio, points, loudness)
            if boxes is not None:
                return boxes
        boxes = self._plan_crop_boxes(shot, points, loudness)
        if not points and is_title_cropped(shot, boxes[:, 0]):
            return _plan_fit_boxes(shot)
        return boxes

    def _plan_crop_boxes(
        self, shot: ShotSamples, points: Sequence[FollowPoint], loudness: Loudness | None
    ) -> Array:
        size = compute_largest_crop(shot.content_box[2:], self._aspect_ratio)
        axis = get_pan_axis(shot.content_box[2:], self._aspect_ratio)
        target_ids, fixed_centers = (
            resolve_follow_points(shot, points)
            if points
            else (select_speakers(shot, loudness), None)
        )
        target_offsets = compute_target_offsets(shot, target_ids, axis, size[axis])
        if fixed_centers is not None:
            fixed_offsets = fixed_centers[:, axis] - size[axis] / 2
            target_offsets = np.where(np.isnan(fixed_offsets), target_offsets, fixed_offsets)
        planner = CropPathPlanner(shot, target_ids, axis, size[axis], exclude_others=bool(points))
        path = planner.plan_path(target_offsets)
        boxes = allocate_boxes(len(path))
        boxes[:, 0] = *shot.content_box[:2], *size
        boxes[:, 0, axis] = path
        return boxes


def _plan_fit_boxes(shot: ShotSamples) -> Array:
    boxes = allocate_boxes(len(shot.frame_times))
    boxes[:, 0] = shot.content_box
    return boxes
