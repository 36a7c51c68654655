"""Quality of cuts, events, highlights and keyframes, mostly on videos spliced from DAVIS."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path

import cv2
import numpy as np

import salstream
from benchmarks.harness import BenchmarkContext, ResultRows, run_command
from benchmarks.methods import read_frames
from salstream.frame import BgrImage, Frame
from salstream.media.encoding.encoder import EncoderSettings
from salstream.media.encoding.writer import VideoWriter

FILM_CUT_INDICES = [
    52, 122, 158, 221, 309, 715, 788, 872, 901, 987, 1127, 1157, 1203, 1234, 1246, 1284, 1345,
    1378, 1430, 1472, 1525, 1571, 1618, 1650, 1689,
]  # fmt: skip
"""Frame indices of the cuts in film_multi_shot.webm; model-labelled."""
_FPS = 24
_SCENEDETECT_SCRIPT = """
import json, sys
from scenedetect import AdaptiveDetector, ContentDetector, HashDetector, HistogramDetector, detect
print(json.dumps({
    detector.__name__: [start.frame_num for start, _ in detect(sys.argv[1], detector())][1:]
    for detector in (AdaptiveDetector, ContentDetector, HashDetector, HistogramDetector)
}))
"""


def _write_spliced_video(path: Path, shots: Sequence[Iterator[np.ndarray]]) -> list[int]:
    """Concatenate the BGR frames of `shots` into `path`. Return the frame indices of the cuts."""
    frame_counts: list[int] = []
    with VideoWriter(path, path, EncoderSettings()) as writer:
        for shot in shots:
            frame_counts.append(0)
            for image in map(BgrImage, shot):
                frame = Frame(image, time=sum(frame_counts) / _FPS, duration=1 / _FPS)
                writer.write_frame(image, frame)
                frame_counts[-1] += 1
    return list(accumulate(frame_counts))[:-1]


def _generate_static_scene_frames(
    image_path: Path, pan_pixels_per_frame: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield 60 frames of a horizontal pan over a photograph, with sensor noise."""
    image = cv2.resize(cv2.imread(image_path), (1100, 620))
    for index in range(60):
        translation = np.array([[1, 0, -pan_pixels_per_frame * index], [0, 1, -60.0]])
        frame = cv2.warpAffine(image, translation, (854, 480))
        yield cv2.add(frame, 2 * rng.standard_normal(frame.shape, np.float32), dtype=cv2.CV_8U)


def _run_summarize(context: BenchmarkContext, source: Path, **options: object) -> dict:
    """Summarize `source` and return the parsed summary.json."""
    output_directory = salstream.summarize(
        source, context.work_directory / "summary", overwrite=True, **options
    )
    return json.loads((output_directory / "summary.json").read_bytes())


def measure_quality(context: BenchmarkContext) -> ResultRows:
    rng = np.random.default_rng(7)
    yield from _measure_cut_f1(context, rng)
    yield from _measure_car_events(context)
    yield from _measure_subject_selection(context, rng)


def _measure_cut_f1(context: BenchmarkContext, rng: np.random.Generator) -> ResultRows:
    segments = [
        (context.davis_clips[index], rng.integers(12), rng.integers(16, 50))
        for index in (*rng.permutation(30), *rng.permutation(30))
    ]
    shots = [islice(read_frames(path), start, start + length) for path, start, length in segments]
    spliced_path = context.work_directory / "spliced.mp4"
    expected_cuts_by_video = {
        context.data_directory / "files/film_multi_shot.webm": FILM_CUT_INDICES,
        spliced_path: _write_spliced_video(spliced_path, shots),
    }
    for video_path, expected_cuts in expected_cuts_by_video.items():
        detected_shots = _run_summarize(context, video_path)["shots"]
        cuts_by_detector = {"salstream": [shot["start_frame"] for shot in detected_shots[1:]]}
        cuts_by_detector |= json.loads(
            run_command(context.install_baseline("python"), "-c", _SCENEDETECT_SCRIPT, video_path)
        )
        for detector_name, cuts in cuts_by_detector.items():
            f1 = 2 * len(set(cuts) & set(expected_cuts)) / (len(cuts) + len(expected_cuts))
            yield f"cut F1, {video_path.name}, {detector_name}", f"{f1:.3f}"


def _measure_car_events(context: BenchmarkContext) -> ResultRows:
    summary = salstream.analyse(context.data_directory / "everyday/cars.mp4", keyframes=6)
    keyframe_indices = [keyframe.frame for keyframe in summary.keyframes]
    is_in_keyframe = np.isin(summary.subjects["frame"], keyframe_indices)
    subject_ids = summary.subjects["id"]
    yield (
        "cars.mp4: events (expected 4.5 to 8.5, 14.5 to 19 and 25.3 to 27.8 s)",
        ", ".join(f"{event.start:.1f} to {event.end:.1f}" for event in summary.events),
    )
    yield (
        "cars.mp4: ids (expected 4); ids in 6 keyframes",
        f"{len(set(subject_ids))}; {len(set(subject_ids[is_in_keyframe]))}",
    )


def _measure_subject_selection(context: BenchmarkContext, rng: np.random.Generator) -> ResultRows:
    """Score highlights and keyframes on videos where only odd-indexed shots have a subject."""
    image_paths = sorted(context.data_directory.glob("sod/images/*"))
    mixed_path = context.work_directory / "mixed.mp4"
    for video_index in range(3):
        shots = []
        for clip_index, clip_path in enumerate(context.davis_clips[video_index::3]):
            image_path = image_paths[rng.integers(len(image_paths))]
            shots += [
                _generate_static_scene_frames(image_path, 3 * (clip_index % 2), rng),
                islice(read_frames(clip_path), 60),
            ]
        cuts = _write_spliced_video(mixed_path, shots)
        summary = _run_summarize(context, mixed_path, keyframes=10, length="25%")
        highlight_indices = np.concatenate(
            [
                np.arange(round(_FPS * segment["start"]), round(_FPS * segment["end"]))
                for segment in summary["highlights"]
            ]
        )
        keyframe_indices = [keyframe["frame"] for keyframe in summary["keyframes"]]
        keyframe_shots = np.searchsorted(cuts, keyframe_indices, "right")
        subject_shots = {shot_index for shot_index in keyframe_shots if shot_index % 2}
        subject_fraction = np.mean(np.searchsorted(cuts, highlight_indices, "right") % 2)
        yield (
            f"video {video_index}, half static scenes: fraction of highlights with a subject",
            f"{subject_fraction:.2f}; {len(subject_shots)} of 10 subjects in 10 keyframes",
        )
