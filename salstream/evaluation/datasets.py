"""Discovers the images, clips and masks of a labeled dataset, and reads its masks."""

import threading
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from salstream.arrays import Array, compute_channel_max
from salstream.errors import InputError
from salstream.evaluation.person_metrics import read_face_boxes
from salstream.frame import Frame
from salstream.media.decoding.reader import VideoReader
from salstream.media.images import ImageSequence, list_images, open_image, sort_naturally

_DAVIS_FPS = 24


@dataclass(frozen=True)
class LabeledSequence:
    """Frames and their ground-truth masks. The base of `LabeledClip` and `LabeledImages`."""

    source_path: Path
    """A video file, or a directory of images."""
    mask_directory: Path

    def read_frames(self) -> Iterator[tuple[Frame, str]]:
        """Yield each frame, with the file name stem of its mask and its map."""
        image_paths = list_images(self.source_path) if self.source_path.is_dir() else []
        with (
            nullcontext(ImageSequence(image_paths, _DAVIS_FPS))
            if image_paths
            else VideoReader(self.source_path) as source
        ):
            for frame in source.read_frames(threading.Event()):
                yield frame, image_paths[frame.index].stem if image_paths else f"{frame.index:05d}"

    def list_stems(self) -> list[str]:
        """Return the stems that require a mask, as far as they are known without decoding."""
        if self.source_path.is_dir():
            return list(dict.fromkeys(path.stem for path in list_images(self.source_path)))
        frame_indices = [
            int(path.stem) for path in list_images(self.mask_directory) if path.stem.isdecimal()
        ]
        return [f"{index:05d}" for index in range(max(frame_indices, default=0) + 1)]


@dataclass(frozen=True)
class LabeledClip(LabeledSequence):
    name: str


@dataclass(frozen=True)
class FaceLabeledClip(LabeledClip):
    """A clip that is labeled with face boxes in `faces.csv` instead of masks."""

    @cached_property
    def faces(self) -> dict[str, list[Array]]:
        boxes_by_frame = read_face_boxes(self.mask_directory.with_name("faces.csv"))
        return {f"{frame:05d}": boxes for frame, boxes in sorted(boxes_by_frame.items())}

    def list_stems(self) -> list[str]:
        return list(self.faces)


@dataclass(frozen=True)
class LabeledImages(LabeledSequence):
    """All the images of an image dataset. They have no temporal order."""


def find_sequences(directory: Path) -> list[LabeledSequence]:
    """Return one sequence per clip in `directory`, or a single sequence for an image dataset."""
    sequences: list[LabeledSequence]
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    if (directory / "images").is_dir():
        sequences = [LabeledImages(directory / "images", directory / "masks")]
    elif (directory / "JPEGImages").is_dir():
        resolution = "480p" if (directory / "JPEGImages/480p").is_dir() else ""
        clip_directories = _list_subdirectories(directory / "JPEGImages" / resolution)
        if len(clip_directories) == 1 and not list_images(clip_directories[0]):
            resolution, clip_directories = (
                clip_directories[0].name,
                _list_subdirectories(clip_directories[0]),
            )
        sequences = [
            LabeledClip(clip, directory / "Annotations" / resolution / clip.name, clip.name)
            for clip in clip_directories
        ]
    else:
        videos = (
            (clip, min(clip.glob("video.*"), default=None))
            for clip in [directory, *_list_subdirectories(directory)]
        )
        clip_videos = [(clip, video) for clip, video in videos if video]
        has_only_faces = all(
            (clip / "faces.csv").exists() and not (clip / "masks").exists()
            for clip, _ in clip_videos
        )
        clip_type = FaceLabeledClip if has_only_faces else LabeledClip
        sequences = [
            clip_type(video, clip / "masks", clip.resolve().name) for clip, video in clip_videos
        ]
    if not sequences or not all(sequence.list_stems() for sequence in sequences):
        raise InputError(
            f"{directory}: not a labeled dataset: expected images/ with masks/, clips with "
            "video.mp4 and masks/ or faces.csv, or JPEGImages/ with Annotations/"
        )
    return sequences


class ImageIndex:
    """Maps stems to the image files in `directory`. `kind` names them in errors: mask or map."""

    def __init__(self, directory: Path, kind: str) -> None:
        self._directory, self._kind = directory, kind
        # If several files have the same stem, the PNG is used: a JPEG is usually the input image.
        paths = sorted(list_images(directory), key=lambda path: path.suffix.lower() == ".png")
        self._paths = {path.stem: path for path in paths}

    def __getitem__(self, stem: str) -> Path:
        if stem not in self._paths:
            raise InputError(f"{self._directory / stem}.png: the {self._kind} is missing")
        return self._paths[stem]


def read_mask(path: Path) -> Array:
    """Return the foreground of a 0/1, 0/255, 16-bit, palette, color, JPEG or alpha mask."""
    with open_image(path) as image:
        if image.mode.startswith(("I", "F")):
            values = np.asarray(image)
        else:
            pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
            values = compute_channel_max(pixels)
            if pixels.shape[2] == 4 and pixels[..., 3].min() < 128:
                values = pixels[..., 3] if pixels[..., 3].any() else values
            elif image.format != "JPEG" and (pixels[..., :2] != pixels[..., 1:3]).any():
                return np.asarray(values > 0)  # an instance mask, with one color per object
        is_lossy = image.format == "JPEG"
    max_value = float(values.max())
    is_label_image = 1 <= max_value < 32 and not is_lossy
    return np.asarray(values > (0 if is_label_image else max_value / 2))


def _list_subdirectories(directory: Path) -> list[Path]:
    return sort_naturally(
        path for path in directory.iterdir() if path.is_dir() and not path.name.startswith(".")
    )
