"""Crop coverage of `reframe` (DAVIS subjects, gaze fixations, faces and heads), and its memory."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import salstream
from benchmarks.harness import BenchmarkContext, ResultRows, measure_peak_megabytes
from salstream.arrays import Array
from salstream.frame import BgrImage, Frame
from salstream.media.container import open_container
from salstream.media.encoding.encoder import EncoderSettings
from salstream.media.encoding.writer import VideoWriter

_FULL_BODY_SAMPLE_COUNT = 40
_SHORT_VIDEO_MINUTES, _LONG_VIDEO_MINUTES = 2, 26


def measure_reframing(context: BenchmarkContext) -> ResultRows:
    yield from _measure_subject_coverage(context)
    yield from _measure_interview_crops(context)
    yield from _measure_head_coverage(context)


def measure_memory(context: BenchmarkContext) -> ResultRows:
    """Measure how the peak memory of the `reframe` command grows with the video's duration.

    The input repeats one small frame, which is fast to analyze but retains as much data per frame
    as any other video.
    """
    freeze_filter = "trim=end_frame=1,scale=320:180,loop=-1:1,fps=25"
    four_people_path = context.data_directory / "interviews/012/video.mp4"
    segment_path = context.create_with_ffmpeg(
        "four-people.mp4", "-i", four_people_path, "-vf", freeze_filter, "-t", 15
    )
    for extension in "mkv", "mp4":  # for MP4, FFmpeg keeps a table of all frames in memory
        output_path = context.work_directory / f"out.{extension}"
        options = "-o", output_path, "--overwrite", "--preset", "ultrafast"
        sources = (
            context.create_looped_clip(segment_path, 4 * minutes, f"four-{minutes}.{extension}")
            for minutes in (_SHORT_VIDEO_MINUTES, _LONG_VIDEO_MINUTES)
        )
        short_megabytes, long_megabytes = (
            measure_peak_megabytes("reframe", source, *options) for source in sources
        )
        megabytes_per_hour = (
            (long_megabytes - short_megabytes) * 60 / (_LONG_VIDEO_MINUTES - _SHORT_VIDEO_MINUTES)
        )
        yield (
            f"memory growth per hour of one shot, with four faces and audio, {extension}",
            f"{megabytes_per_hour:.0f} MB ({short_megabytes:.0f} MB to {long_megabytes:.0f} MB)",
        )


def _compute_crop_track(context: BenchmarkContext, video_path: Path, **options: str) -> Array:
    """Run `reframe` and return its crops as rows of (frame, time, x, y, width, height)."""
    track_path = context.work_directory / "track.csv"
    output_path = context.work_directory / "out.mp4"
    salstream.reframe(
        video_path, output_path, track=track_path, overwrite=True, preset="ultrafast", **options
    )
    return _read_csv_array(track_path)


def _read_csv_array(path: Path) -> Array:
    return np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)


def _measure_subject_coverage(context: BenchmarkContext) -> ResultRows:
    coverages, center_coverages, jitters = [], [], []
    for video_path in context.davis_clips:
        crop_track = _compute_crop_track(context, video_path, layout="crop").astype(int)
        crop_xs, crop_width = crop_track[:, 2], crop_track[0, 4]
        column_sums = [
            (cv2.imread(path, cv2.IMREAD_GRAYSCALE) > 127).sum(axis=0)
            for path in sorted(video_path.parent.glob("masks/*.png"))
        ]
        # areas[frame, x] is the number of mask pixels inside a crop whose left edge is x.
        areas = np.array([np.convolve(sums, np.ones(crop_width), "valid") for sums in column_sums])
        has_subject = areas.max(axis=1) > 0
        fractions = areas[has_subject] / areas[has_subject].max(axis=1, keepdims=True)
        coverages.append(fractions[np.arange(len(fractions)), crop_xs[has_subject]].mean())
        center_coverages.append(fractions[:, fractions.shape[1] // 2].mean())
        jitters.append(np.abs(np.diff(crop_xs, 2)).mean())
    yield (
        "9:16 on davis: subject coverage, relative to the best crop",
        f"{np.mean(coverages):.3f} (center crop: {np.mean(center_coverages):.3f})",
    )
    yield "9:16 on davis: jitter (mean second difference of x)", f"{np.mean(jitters):.2f} px"


def _measure_interview_crops(context: BenchmarkContext) -> ResultRows:
    clip_metrics = []
    for video_path in sorted(context.data_directory.glob("interviews/*/video.mp4")):
        crop_track = _compute_crop_track(context, video_path)
        faces = _read_csv_array(video_path.with_name("faces.csv"))
        fixations = _read_csv_array(video_path.with_name("fixations.csv"))
        has_partial_face = []
        for frame_index, _, *crop in crop_track:
            face_boxes = faces[faces[:, 0] == frame_index, 1:]
            fractions = _compute_fractions_inside(face_boxes, np.array(crop))
            has_partial_face.append(((fractions > 0.15) & (fractions < 0.95)).any())
        clip_metrics.append(
            (
                _compute_fixation_coverage(crop_track, fixations, 0),
                _compute_fixation_coverage(crop_track, fixations, _read_start_time(video_path)),
                np.mean(has_partial_face),
                np.mean(crop_track[:, 4] > crop_track[:, 5]),
            )
        )
    labels = (
        "fixation coverage, relative to the best crop",
        "the same, on the container's clock",
        "fraction of frames with a partly cropped face",
        "fraction of frames in the fit layout",
    )
    for label, value in zip(labels, np.mean(clip_metrics, axis=0), strict=True):
        yield f"9:16 on interviews: {label}", f"{value:.3f}"


def _compute_fixation_coverage(crop_track: Array, fixations: Array, start_time: float) -> float:
    """Return the count of fixations inside the crops, relative to the best crop of each frame.

    `fixations` has rows of (start, end, x, y). `start_time` is the time of the first frame on the
    clock of `fixations`.
    """
    inside_count = max_inside_count = 0
    for _, frame_time, *crop in crop_track:
        time = start_time + frame_time
        points = fixations[(fixations[:, 0] <= time) & (time < fixations[:, 1]), 2:]
        is_inside = (points >= crop[:2]) & (points < np.add(crop[:2], crop[2:]))
        inside_count += is_inside.all(axis=1).sum()
        x_offsets = points[:, 0] - points[:, :1]
        max_inside_count += ((x_offsets >= 0) & (x_offsets < crop[2])).sum(axis=1).max(initial=0)
    return inside_count / max_inside_count


def _read_start_time(video_path: Path) -> float:
    """Return the container time of the first video frame, in seconds.

    In some clips the video starts after the audio, and fixation times are relative to the audio.
    """
    with open_container(video_path) as container:
        return next(container.decode(video=0)).time


def _compute_fractions_inside(boxes: Array, crop: Array) -> Array:
    """Return the fraction of each box's area inside `crop`. Both are (x, y, width, height)."""
    bottom_right = np.minimum(boxes[:, :2] + boxes[:, 2:], crop[:2] + crop[2:])
    intersection_sizes = (bottom_right - np.maximum(boxes[:, :2], crop[:2])).clip(0)
    return intersection_sizes.prod(axis=1) / boxes[:, 2:].prod(axis=1)


def _measure_head_coverage(context: BenchmarkContext) -> ResultRows:
    is_head_inside, video_path = [], context.work_directory / "standing.mp4"
    for image, head_top in _read_standing_person_images(context):
        with VideoWriter(video_path, video_path, EncoderSettings()) as writer:
            for index in range(12):
                writer.write_frame(image, Frame(image, index, index / 12, 1 / 12))
        crop_tops = _compute_crop_track(context, video_path, aspect="1:1")[:, 3]
        is_head_inside.append(crop_tops.max() <= head_top)
    yield (
        f"1:1 on {len(is_head_inside)} standing people: fraction of heads inside the crop",
        f"{np.mean(is_head_inside):.2f}",
    )


def _read_standing_person_images(context: BenchmarkContext) -> Iterator[tuple[BgrImage, int]]:
    """Yield (image, top row of the person's mask) for sampled images in portrait orientation."""
    image_paths = sorted(context.data_directory.glob("full-body/images/*"))
    for image_path in image_paths[:: len(image_paths) // _FULL_BODY_SAMPLE_COUNT]:
        mask_path = image_path.parent.with_name("masks") / f"{image_path.stem}.png"
        mask = cv2.imread(mask_path, cv2.IMREAD_GRAYSCALE) > 127
        if mask.shape[0] > 1.3 * mask.shape[1]:
            yield BgrImage(cv2.imread(image_path)), int(mask.any(axis=1).argmax())
