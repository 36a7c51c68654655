"""Accuracy on held-out data, compared with MediaPipe's selfie segmenter and U²-Net-p."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

import salstream
from benchmarks.datasets import IMAGE_DATASETS, VIDEO_DATASETS, prepare_dataset
from benchmarks.harness import BenchmarkContext, ResultRows, run_command, run_ffmpeg
from benchmarks.methods import load_u2netp, read_frames
from salstream.arrays import to_uint8
from salstream.evaluation.datasets import read_mask
from salstream.evaluation.metrics import (
    RunningMeans,
    Scores,
    aggregate_clip_metrics,
    compute_mask_metrics,
)
from salstream.geometry import Box, Xywh

NETWORK_METHODS = ("fused", "semantic")
_PERSON_DATASETS = ("interviews", "seated", "portraits", "portraits-600x800", "full-body")
_REPORTED_METRICS = ("max_f", "iou", "edge_f", "flicker", "faces", "chests", "stray")
_EMPTY_ROAD_RANGES_SECONDS = ((0, 4.2), (8.8, 14.2), (19.3, 25), (28.1, np.inf))
"""Time ranges of cars.mp4 without a car, with a small margin; model-labelled."""


def _format_scores(scores: Scores) -> str:
    metrics = scores.to_dict()
    return ", ".join(
        f"{name} {metrics[name]:.3f}" for name in _REPORTED_METRICS if metrics[name] is not None
    )


def measure_method_accuracy(method: str, context: BenchmarkContext) -> ResultRows:
    for dataset_name in (*VIDEO_DATASETS, *IMAGE_DATASETS):
        scores = salstream.evaluate(prepare_dataset(context, dataset_name), method=method)[method]
        yield f"{method}, {dataset_name}", _format_scores(scores)


def measure_baselines(context: BenchmarkContext) -> ResultRows:
    for dataset_name in _PERSON_DATASETS:
        dataset_directory = prepare_dataset(context, dataset_name)
        maps_directory = context.work_directory / "selfie" / dataset_name
        if not maps_directory.exists():
            script_path = Path(__file__).with_name("mediapipe_baseline.py")
            run_command(context.install_mediapipe(), script_path, dataset_directory, maps_directory)
        scores = salstream.evaluate(dataset_directory, maps=maps_directory)["maps"]
        yield f"MediaPipe, {dataset_name}", _format_scores(scores)
    metrics_by_clip = {}
    for video_path in sorted(prepare_dataset(context, "davis").glob("*/video.mp4")):
        means = RunningMeans()
        # U²-Net-p is stateless, so subsampling the frames does not change its predictions.
        for index, frame in islice(enumerate(read_frames(video_path)), 3, None, 8):
            mask = read_mask(video_path.parent / f"masks/{index:05d}.png")
            prediction = to_uint8(load_u2netp(context.u2netp_path)(frame))
            means.add_values(compute_mask_metrics(prediction, mask))
        metrics_by_clip[video_path.parent.name] = means.get_means()
    max_f = aggregate_clip_metrics(metrics_by_clip).max_f
    yield "U²-Net-p, davis, every eighth frame", f"max_f {max_f:.3f}"


def measure_paper_methods(context: BenchmarkContext) -> ResultRows:
    """Score `octonion` and `objectness` on full datasets, as their parameters were set manually."""
    for dataset_name in ("davis", "msra", "sod"):
        scores_by_method = salstream.evaluate(
            context.data_directory / dataset_name, method=["octonion", "objectness"]
        )
        for method, scores in scores_by_method.items():
            extra_metrics = (
                f"adaptive_f {scores.adaptive_f:.3f}, mae {scores.mae:.3f}, auc {scores.auc:.3f}"
            )
            yield f"{method}, {dataset_name}", f"{_format_scores(scores)}, {extra_metrics}"
    for disabled_option in ("motion", "temporal"):
        scores = salstream.evaluate(
            context.data_directory / "davis", method="octonion", **{disabled_option: False}
        )["octonion"]
        yield f"octonion --no-{disabled_option}, davis", _format_scores(scores)


def compute_optional_iou(first: Xywh | None, second: Xywh | None) -> float:
    """Return the IoU of two boxes: 1 if both are None, 0 if only one is."""
    if first is None or second is None:
        return float(first == second)
    return Box.from_xywh(first).compute_iou(Box.from_xywh(second))


def _predict_boxes_after_filter(
    context: BenchmarkContext, video_paths: Iterable[Path], video_filter: str
) -> Iterator[list[Xywh | None]]:
    """Yield the per-frame boxes for the first 5 s of each video, after FFmpeg's `video_filter`."""
    filtered_path = context.work_directory / "filtered.mp4"
    filter_options = "-t", 5, "-an", "-vf", f"scale=480:-2,{video_filter}"
    encoder_options = "-crf", 18, "-preset", "ultrafast"
    for video_path in video_paths:
        run_ffmpeg("-i", video_path, *filter_options, *encoder_options, filtered_path)
        yield [result.box for result in salstream.stream(filtered_path)]


def measure_degraded_input(context: BenchmarkContext) -> ResultRows:
    video_paths = [
        *sorted(prepare_dataset(context, "interviews").glob("*/video.mp4")),
        *sorted(prepare_dataset(context, "davis").glob("*/video.mp4"))[::2],
        context.data_directory / "everyday/dog_walk.mp4",
    ]
    reference_boxes = list(_predict_boxes_after_filter(context, video_paths, "null"))
    for label, video_filter in (
        ("at 30% brightness", "colorchannelmixer=rr=0.3:gg=0.3:bb=0.3,format=yuv420p"),
        ("with noise=alls=14", "noise=alls=14:allf=t"),
    ):
        degraded_boxes = _predict_boxes_after_filter(context, video_paths, video_filter)
        clip_ious = [
            np.mean(list(map(compute_optional_iou, reference, degraded, strict=True)))
            for reference, degraded in zip(reference_boxes, degraded_boxes, strict=True)
        ]
        yield (
            f"box IoU with the unmodified clip, {label}",
            f"mean {np.mean(clip_ious):.2f}, min {min(clip_ious):.2f}",
        )
    has_box = [
        result.box is not None
        for result in salstream.stream(context.data_directory / "everyday/cars.mp4")
        if any(start <= result.time < end for start, end in _EMPTY_ROAD_RANGES_SECONDS)
    ]
    yield "cars.mp4: fraction of empty frames with a box", f"{np.mean(has_box):.3f}"
