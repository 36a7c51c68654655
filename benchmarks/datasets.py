"""Labeled datasets excluded from training: the held-out splits, and data derived from them."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import BenchmarkContext
from salstream.frame import BgrImage, Frame
from salstream.media.encoding.encoder import EncoderSettings
from salstream.media.encoding.writer import VideoWriter
from training.kept_back import kept_back as copy_held_out_split

IMAGE_DATASETS = ("portraits", "portraits-600x800", "full-body", "ecssd", "sod", "msra")
VIDEO_DATASETS = ("interviews", "seated", "davis", "surveillance", "fixed-camera")
_SEATED_CLIP_COUNT, _SEATED_CLIP_SECONDS, _SEATED_FPS = 8, 12, 10


def prepare_dataset(context: BenchmarkContext, name: str) -> Path:
    """Return the directory of the held-out dataset `name`, creating it on first use."""
    directory = context.work_directory / "held-out" / name
    if not directory.exists():
        temporary_directory = directory.with_suffix(".partial")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        if name == "portraits-600x800":
            _write_upscaled_dataset(prepare_dataset(context, "portraits"), temporary_directory)
        elif name == "seated":
            _write_seated_dataset(prepare_dataset(context, "portraits"), temporary_directory)
        else:
            copy_held_out_split(context.data_directory / name, temporary_directory)
        temporary_directory.rename(directory)
    return directory


def read_image_mask_pairs(directory: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield (file stem, BGR image, uint8 mask) for each image of the dataset in `directory`."""
    for path in sorted(directory.glob("images/*")):
        mask = cv2.imread(directory / f"masks/{path.stem}.png", cv2.IMREAD_GRAYSCALE)
        yield path.stem, cv2.imread(path), mask


def write_clip(
    path: Path, frames: Iterable[np.ndarray], fps: float, times: Iterable[float] | None = None
) -> Path:
    """Encode the BGR `frames` to `path`. `times`, in seconds, defaults to multiples of 1 / fps."""
    times = iter((index / fps for index in count()) if times is None else times)
    with VideoWriter(path, path, EncoderSettings(crf=20)) as writer:
        for index, image in enumerate(map(BgrImage, frames)):
            writer.write_frame(image, Frame(image, index, float(next(times)), 1 / fps))
    return path


def _write_upscaled_dataset(portraits_directory: Path, output_directory: Path) -> None:
    for subdirectory in ("images", "masks"):
        (output_directory / subdirectory).mkdir(parents=True)
    for stem, image, mask in read_image_mask_pairs(portraits_directory):
        upscaled_image = cv2.resize(image, (600, 800), interpolation=cv2.INTER_CUBIC)
        upscaled_mask = (cv2.resize(mask, (600, 800)) > 127) * np.uint8(255)
        cv2.imwrite(output_directory / f"images/{stem}.png", upscaled_image)
        cv2.imwrite(output_directory / f"masks/{stem}.png", upscaled_mask)


def _write_seated_dataset(portraits_directory: Path, output_directory: Path) -> None:
    """Write a synthetic head-motion clip, with masks, for every 16th portrait."""
    portraits = list(read_image_mask_pairs(portraits_directory))[::16][:_SEATED_CLIP_COUNT]
    for stem, image, mask in portraits:
        (mask_directory := output_directory / stem / "masks").mkdir(parents=True)
        frames = []
        for index, (frame, frame_mask) in enumerate(_generate_head_motion_frames(image, mask)):
            cv2.imwrite(mask_directory / f"{index:05d}.png", (frame_mask > 127) * np.uint8(255))
            frames.append(frame)
        write_clip(output_directory / stem / "video.mp4", frames, _SEATED_FPS)


def _generate_head_motion_frames(
    image: np.ndarray, mask: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (frame, mask) pairs in which the head oscillates and everything else is static."""
    rng = np.random.default_rng(0)
    coordinates = np.indices(mask.shape, np.float32)[::-1]
    vertical_weight = np.clip(1.4 - 2 * coordinates[1] / len(mask), 0, 1)
    soft_mask = cv2.GaussianBlur(cv2.dilate(mask, np.ones((15, 15))), (0, 0), 5) / np.float32(255)
    head_weight = soft_mask * vertical_weight
    for time in np.arange(_SEATED_CLIP_SECONDS * _SEATED_FPS) / _SEATED_FPS:
        displacement = np.float32([7 * np.sin(1.7 * time), 3 * np.sin(4 * time)])
        x, y = coordinates + head_weight * displacement[:, None, None]
        warped_image, warped_mask = (
            cv2.remap(array, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for array in (image, mask)
        )
        noise = 2 * rng.standard_normal(warped_image.shape, np.float32)
        yield cv2.add(warped_image, noise, dtype=cv2.CV_8U), warped_mask
