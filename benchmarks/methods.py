"""Speed of each method, relative to U²-Net-p and MediaPipe's selfie segmenter."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

import salstream
from benchmarks.harness import (
    BenchmarkContext,
    ResultRows,
    measure_seconds,
    pin_to_one_core,
    run_command,
)
from salstream.methods.registry import METHOD_NAMES
from salstream.models.onnx_session import onnxruntime

_U2NETP_NAME = "U²-Net-p"
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def read_frames(video_path: Path) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(str(video_path))
    while (frame := capture.read()[1]) is not None:
        yield frame


@cache
def load_u2netp(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """Return a single-threaded function from a BGR frame to its full-size U²-Net-p map."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def predict_map(frame: np.ndarray) -> np.ndarray:
        rgb = (cv2.resize(frame, (320, 320))[..., ::-1] / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
        inputs = {session.get_inputs()[0].name: rgb.transpose(2, 0, 1)[None].astype(np.float32)}
        return cv2.resize(session.run(None, inputs)[0][0, 0], frame.shape[1::-1])

    return predict_map


def _compute_maps(method: str, frames: list[np.ndarray], fps: float) -> None:
    estimator = salstream.Estimator(method)
    for index, frame in enumerate(frames):
        _ = estimator.update(frame, index / fps).map


def _measure_seconds_per_frame(context: BenchmarkContext) -> dict[str, float]:
    """Time `update(...).map` at 480p on one core, over 40 frames of every third DAVIS clip.

    The methods and U²-Net-p are interleaved clip by clip.
    """
    durations: dict[str, list[float]] = {name: [] for name in (_U2NETP_NAME, *METHOD_NAMES)}
    with pin_to_one_core():
        for video_path in context.davis_clips[::3]:
            frames = list(islice(read_frames(video_path), 40))
            durations[_U2NETP_NAME].append(
                measure_seconds(load_u2netp(context.u2netp_path), frames[0], repeat_count=2)
            )
            for method in METHOD_NAMES:
                clip_seconds = measure_seconds(_compute_maps, method, frames, 24, repeat_count=2)
                durations[method].append(clip_seconds / len(frames))
    return {name: float(np.mean(values)) for name, values in durations.items()}


def measure_speed(context: BenchmarkContext) -> ResultRows:
    seconds_per_frame = _measure_seconds_per_frame(context)
    for name, seconds in seconds_per_frame.items():
        speedup = seconds_per_frame[_U2NETP_NAME] / seconds
        yield name, f"{speedup:5.1f} times U²-Net-p's speed ({1000 * seconds:.1f} ms)"


def compare_with_mediapipe(context: BenchmarkContext) -> ResultRows:
    """Time `update(...).map` on one core, over 150 frames of each 720p interview at 30 fps."""
    durations: dict[str, list[float]] = {name: [] for name in ("MediaPipe", "fused", "semantic")}
    script_path = Path(__file__).with_name("mediapipe_baseline.py")
    with pin_to_one_core():
        for video_path in sorted(context.data_directory.glob("interviews/*/video.mp4")):
            script_output = run_command(context.install_mediapipe(), script_path, video_path)
            durations["MediaPipe"].append(float(script_output))
            frames = list(islice(read_frames(video_path), 150))
            for method in ("fused", "semantic"):
                _compute_maps(method, frames[:1], 30)  # exclude model loading, as for MediaPipe
                clip_seconds = measure_seconds(_compute_maps, method, frames, 30)
                durations[method].append(clip_seconds / len(frames))
    for name, values in durations.items():
        seconds = np.mean(values)
        speedup = np.mean(durations["MediaPipe"]) / seconds
        yield name, f"{speedup:5.2f} times MediaPipe's speed ({1000 * seconds:.1f} ms)"
