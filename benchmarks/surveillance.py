"""Fixed-camera benchmarks: false events caused by nuisances, and peak memory over ten hours."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

import salstream
from benchmarks.datasets import write_clip
from benchmarks.harness import BenchmarkContext, ResultRows, measure_peak_megabytes
from benchmarks.methods import read_frames
from benchmarks.tracking import generate_scene_frames, load_scene_assets
from samples.nuisances import NUISANCES

_FPS, _CLIP_SECONDS = 8, 8
_EVENT_FPS, _IDLE_FRAME_INTERVAL_SECONDS, _EVENT_PERIOD_SECONDS = 5, 10, 600


def _load_backgrounds(context: BenchmarkContext) -> list[np.ndarray]:
    """Return 360×240 BGR images of an office, an empty road and a yard with vegetation."""
    office = load_scene_assets(context)[0]
    road = next(read_frames(context.data_directory / "everyday/cars.mp4"))
    yard = next(read_frames(context.data_directory / "everyday/dog_walk.mp4"))
    images = office, road, yard[: len(yard) // 3, yard.shape[1] // 2 :]
    return [cv2.resize(image, (360, 240), interpolation=cv2.INTER_AREA) for image in images]


def _generate_nuisance_frames(
    background: np.ndarray, apply_nuisance: Callable[[np.ndarray, float], np.ndarray]
) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for time in np.arange(0, _CLIP_SECONDS, 1 / _FPS):
        noise = 2 * rng.standard_normal(background.shape, np.float32)
        yield cv2.add(apply_nuisance(background, time), noise, dtype=cv2.CV_8U)


def measure_nuisances(context: BenchmarkContext) -> ResultRows:
    backgrounds, video_path = _load_backgrounds(context), context.work_directory / "nuisance.mp4"
    for name, apply_nuisance in NUISANCES.items():
        event_counts = []
        for background in backgrounds:
            write_clip(video_path, _generate_nuisance_frames(background, apply_nuisance), _FPS)
            event_counts.append(len(salstream.analyse(video_path).events))
        yield f"false events (office, road, yard): {name}", ", ".join(map(str, event_counts))
    # Each person is present from the first frame, and exits between 3 and 5 s.
    background, people = load_scene_assets(context)
    times, detections_after_exit = np.arange(0, _CLIP_SECONDS, 1 / _FPS), []
    for index, person in enumerate(people[:4]):
        x_positions = np.interp(times, (3, 5), (100 + 50 * index, (420, -60)[index % 2]))
        frames = generate_scene_frames(background, [person], x_positions[:, None])
        results = salstream.stream(write_clip(video_path, frames, _FPS))
        # Read `subjects` on every frame, as `summarize` and `annotate` do.
        detections = np.array([(bool(result.subjects), bool(result.box)) for result in results])
        detections_after_exit.append(detections[times > 5])
    yield (
        "after an initially present person exits: frames with a subject; with a box",
        "; ".join(f"{fraction:.2f}" for fraction in np.vstack(detections_after_exit).mean(axis=0)),
    )


def measure_ten_hours(context: BenchmarkContext) -> ResultRows:
    """Measure peak memory on variable-frame-rate video: 5 fps during an event, else 0.1 fps."""
    background, people = load_scene_assets(context)
    event_start = _IDLE_FRAME_INTERVAL_SECONDS
    event_times = np.arange(event_start, event_start + 6, 1 / _EVENT_FPS)
    idle_times = np.arange(0, _EVENT_PERIOD_SECONDS + 1, _IDLE_FRAME_INTERVAL_SECONDS)
    times = np.union1d(event_times, idle_times)
    x_positions = np.interp(times - event_start, (0, 2, 3.5, 5.5), (-60, 180, 180, 420))
    frames = generate_scene_frames(background, people[:1], x_positions[:, None])
    segment_path = write_clip(context.work_directory / "period.mp4", frames, _EVENT_FPS, times)
    output_directory = context.work_directory / "hours"
    for hours in (1, 10):
        event_count = hours * 3600 // _EVENT_PERIOD_SECONDS
        video_path = context.create_looped_clip(
            segment_path, event_count, f"surveillance-{hours}h.mp4"
        )
        peak_megabytes = measure_peak_megabytes(
            "summarize", video_path, "-o", output_directory, "--overwrite", "--jobs", 1
        )
        summary = salstream.load_summary(output_directory)
        yield (
            f"summarize, {summary.frames['time'][-1] / 3600:.1f} h with {event_count} events",
            f"{peak_megabytes:.0f} MB; {len(summary.events)} events detected; "
            f"{len(summary.frames['frame'])} frames",
        )
