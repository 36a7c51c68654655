"""Box accuracy on real fixed-camera video, and ids and events on synthetic clips of real people."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

import salstream
from benchmarks.accuracy import compute_optional_iou
from benchmarks.datasets import prepare_dataset, read_image_mask_pairs, write_clip
from benchmarks.harness import BenchmarkContext, ResultRows
from benchmarks.methods import read_frames
from salstream.geometry import Xywh
from samples.make_samples import composite_subject

type BoxesByFrame = dict[int, dict[int, Xywh]]
"""Frame index -> subject id -> box."""
type Cutout = tuple[np.ndarray, np.ndarray]
"""A BGR image and its uint8 mask."""

_MIN_MATCH_IOU, _MIN_AREA_FRACTION = 0.3, 0.002
_FPS = 10
_CROSSING_SCENARIOS = (
    "both walk", "one stands", "one overtakes", "both stop and continue", "both stop and reverse",
)  # fmt: skip
_CROSSING_SEEDS = range(100, 108)
"""Held out: the tracker was tuned on seeds below 100."""


def _run_summarize(context: BenchmarkContext, video_path: Path) -> tuple[dict, BoxesByFrame]:
    """Summarize `video_path`. Return the parsed summary.json and the boxes of subjects.csv."""
    output_directory = salstream.summarize(
        video_path, context.work_directory / "subjects", overwrite=True, keyframes=6
    )
    boxes_by_frame = defaultdict(dict)
    for row in csv.DictReader((output_directory / "subjects.csv").read_text().splitlines()):
        box = tuple(round(float(row[column])) for column in ("x", "y", "width", "height"))
        boxes_by_frame[int(row["frame"])][int(row["id"])] = box
    return json.loads((output_directory / "summary.json").read_bytes()), boxes_by_frame


def _count_ids(boxes_by_frame: BoxesByFrame) -> int:
    return len(set().union(*boxes_by_frame.values()))


def _compute_recall_and_precision(
    context: BenchmarkContext, clip_directory: Path
) -> tuple[float, float]:
    """Match predicted boxes to the connected components of the ground-truth masks by IoU."""
    _, boxes_by_frame = _run_summarize(context, clip_directory / "video.mp4")
    is_recalled, is_true_positive = [], []
    for frame_index, mask_path in enumerate(sorted(clip_directory.glob("masks/*.png"))):
        mask = (cv2.imread(mask_path, cv2.IMREAD_GRAYSCALE) > 127).view(np.uint8)
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5)))
        regions = cv2.connectedComponentsWithStats(mask)[2][1:]  # x, y, width, height, area
        boxes = boxes_by_frame[frame_index].values()
        is_recalled += [
            any(compute_optional_iou(region[:4], box) >= _MIN_MATCH_IOU for box in boxes)
            for region in regions
            if region[4] >= _MIN_AREA_FRACTION * mask.size
        ]
        is_true_positive += [
            any(compute_optional_iou(region[:4], box) >= _MIN_MATCH_IOU for region in regions)
            for box in boxes
        ]
    return float(np.mean(is_recalled)), float(np.mean(is_true_positive or [0]))


def measure_boxes(context: BenchmarkContext) -> ResultRows:
    clip_directories = sorted(prepare_dataset(context, "surveillance").iterdir())
    recall, precision = np.mean(
        [_compute_recall_and_precision(context, directory) for directory in clip_directories],
        axis=0,
    )
    yield "surveillance: recall; precision", f"{recall:.2f}; {precision:.2f}"
    summary, boxes_by_frame = _run_summarize(context, context.data_directory / "everyday/cars.mp4")
    event_ranges = [f"{event['start']:.1f} to {event['end']:.1f}" for event in summary["events"]]
    yield "cars.mp4: events; ids", f"{', '.join(event_ranges)}; {_count_ids(boxes_by_frame)}"


def load_scene_assets(context: BenchmarkContext) -> tuple[np.ndarray, list[Cutout]]:
    """Return an image of an empty office, and 170-pixel-tall people from held-out photographs."""
    people = []
    for stem, image, mask in read_image_mask_pairs(prepare_dataset(context, "full-body")):
        if stem.startswith("ccp"):
            x, y, width, height = cv2.boundingRect(mask)
            size = round(170 * width / height), 170
            crops = (array[y : y + height, x : x + width] for array in (image, mask))
            people.append(
                tuple(cv2.resize(crop, size, interpolation=cv2.INTER_AREA) for crop in crops)
            )
    return next(read_frames(context.data_directory / "fixed-camera/office/video.mp4")), people


def generate_scene_frames(
    background: np.ndarray, people: list[Cutout], x_positions: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield BGR frames of `people` composited on `background`, with sensor noise.

    `x_positions` has shape (frame_count, len(people)) and holds each center's x in pixels.
    """
    rng = np.random.default_rng(0)
    for frame_positions in x_positions:
        frame = background
        for person, x in zip(people, frame_positions, strict=True):
            if -50 < x < background.shape[1] + 50:
                frame = composite_subject(frame, person, (x, 140 + 2 * np.sin(x / 6)), 1)[0]
        yield cv2.add(frame, 2 * rng.standard_normal(frame.shape, np.float32), dtype=cv2.CV_8U)


def measure_events(context: BenchmarkContext) -> ResultRows:
    """Measure events, ids and keyframes when six people enter, stand and exit in sequence."""
    background, people = load_scene_assets(context)
    segments = []
    for index, dwell_seconds in enumerate((10, 25, 13, 19, 16, 22)):
        waypoint_times = np.cumsum([0, 4, 2, dwell_seconds, 2, 1])
        stop_x, exit_x = 110 + 28 * index, (420, -60)[index % 2]
        frame_times = np.arange(0, waypoint_times[-1], 1 / _FPS)
        x = np.interp(frame_times, waypoint_times, [-60, -60, stop_x, stop_x, exit_x, exit_x])
        segments.append(np.where(np.arange(6) == index, x[:, None], -60))
    x_positions = np.vstack(segments)
    frames = generate_scene_frames(background, people[:6], x_positions)
    video_path = write_clip(context.work_directory / "visitors.mp4", frames, _FPS)
    summary, boxes_by_frame = _run_summarize(context, video_path)
    is_visible = (x_positions > -50) & (x_positions < 410)
    people_in_keyframes = {
        int(person_index)
        for keyframe in summary["keyframes"]
        for person_index in np.flatnonzero(is_visible[keyframe["frame"]])
    }
    yield (
        "6 people in sequence: events; ids; people in 6 keyframes",
        f"{len(summary['events'])}; {_count_ids(boxes_by_frame)}; {len(people_in_keyframes)}",
    )
    rows = csv.DictReader((context.work_directory / "subjects/frames.csv").read_text().splitlines())
    has_box = np.array([bool(row["x"]) for row in rows])
    yield "fraction of empty frames with a box", f"{has_box[~is_visible.any(axis=1)].mean():.3f}"


def _generate_crossing_positions(scenario: str, rng: np.random.Generator) -> np.ndarray:
    """Return x positions, of shape (frame_count, 2), of two people who meet after 2.5 s.

    The depth order and the direction are random.
    """
    times = np.arange(-2.5, 3.5, 1 / _FPS)
    high_speed, low_speed = rng.uniform(50, 65), rng.uniform(30, 55)  # pixels per second
    paused_times = times - times.clip(0, 1)
    offsets = {
        "both walk": (high_speed * times, -low_speed * times),
        "one stands": (high_speed * times, -low_speed * np.minimum(times + 1, 0)),
        "one overtakes": (1.3 * high_speed * times, 0.5 * low_speed * times),
        "both stop and continue": (high_speed * paused_times, -low_speed * paused_times),
        "both stop and reverse": (-high_speed * abs(paused_times), low_speed * abs(paused_times)),
    }[scenario]
    return rng.uniform(165, 195) + rng.choice([-1, 1]) * rng.permutation(offsets).T


def _count_id_switches(x_positions: np.ndarray, boxes_by_frame: BoxesByFrame) -> int:
    """Count id changes of both people, over the frames where they are more than 70 px apart."""
    switch_count = 0
    for trajectory in x_positions.T:
        subject_ids = [
            subject_id
            for frame_index in np.flatnonzero(np.abs(x_positions[:, 0] - x_positions[:, 1]) > 70)
            for subject_id, (x, _, width, _) in boxes_by_frame[frame_index].items()
            if abs(x + width / 2 - trajectory[frame_index]) < 25
        ]
        switch_count += sum(previous != current for previous, current in pairwise(subject_ids))
    return switch_count


def _check_box_separation(x_positions: np.ndarray, boxes_by_frame: BoxesByFrame) -> list[bool]:
    """For each frame with the people 28 to 56 px apart, return whether each has a centered box."""
    distances = np.abs(x_positions[:, 0] - x_positions[:, 1])
    is_separated = []
    for frame_index in np.flatnonzero((distances > 28) & (distances < 56)):
        box_centers = [x + width / 2 for x, _, width, _ in boxes_by_frame[frame_index].values()]
        is_separated.append(
            all(
                any(abs(box_center - expected_x) < 15 for box_center in box_centers)
                for expected_x in x_positions[frame_index]
            )
        )
    return is_separated


def measure_crossings(context: BenchmarkContext) -> ResultRows:
    background, people = load_scene_assets(context)
    is_separated = []
    for scenario_index, scenario in enumerate(_CROSSING_SCENARIOS):
        switch_counts = []
        for seed in _CROSSING_SEEDS:
            rng = np.random.default_rng([seed, scenario_index])
            pair = [people[index] for index in rng.choice(len(people), 2, replace=False)]
            x_positions = _generate_crossing_positions(scenario, rng)
            frames = generate_scene_frames(background, pair, x_positions)
            video_path = write_clip(context.work_directory / "crossing.mp4", frames, _FPS)
            _, boxes_by_frame = _run_summarize(context, video_path)
            switch_counts.append(_count_id_switches(x_positions, boxes_by_frame))
            is_separated += _check_box_separation(x_positions, boxes_by_frame)
        yield (
            f"{len(switch_counts)} crossings, {scenario}: id switches; crossings with any",
            f"{sum(switch_counts)}; {np.count_nonzero(switch_counts)}",
        )
    yield (
        "fraction of frames with separate boxes for adjacent people",
        f"{np.mean(is_separated):.2f}",
    )
