"""Loads labelled sets, and splits each into what is fitted on and what is only reported on."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from salstream.arrays import compute_size_for_area, get_size, resize_array
from salstream.evaluation.datasets import ImageIndex, LabeledClip, LabeledImages, read_mask
from salstream.media.images import list_images, read_image
from training.stills import Kind, Still

_MOST_PIXELS = 640 * 480
_CLIP_PIXELS = 427 * 240


class Clip(NamedTuple):
    frames: Sequence[Still]
    fps: float


class Split(NamedTuple):
    fitted: list
    kept_back: list
    """No weight, setting or design choice may be fitted on these."""


def split_stills(stills: LabeledImages) -> Split:
    """Every tenth picture is kept back, or more of a small set."""
    paths = sorted(list_images(stills.source_path))
    return _split(paths, every=max(min(len(paths) // 50, 10), 3), first=0)


def split_clips[T](clips: Sequence[T]) -> Split:
    """For the clips of one set, in the order of their names."""
    return _split(clips, every=4 if len(clips) > 8 else 3, first=1)


def _split[T](items: Sequence[T], every: int, first: int) -> Split:
    fitted = [item for index, item in enumerate(items) if index % every != first]
    return Split(fitted, list(items[first::every]))


def load_stills(stills: LabeledImages, paths: Iterable[Path]) -> list[Still]:
    """A set with a `faces.csv` is one of people. For the others, `kinds.csv` names the people."""
    folder, masks = stills.source_path.parent, ImageIndex(stills.mask_directory, "mask")
    of_people, faces = (folder / "faces.csv").exists(), defaultdict(list)
    for row in _rows(folder / "faces.csv") if of_people else ():
        x, y, width, height = (float(row[name]) for name in ("x", "y", "width", "height"))
        faces[row["stem"]].append(np.array([x + width / 2, y + height / 2, (width + height) / 2]))
    kinds = {
        row["stem"]: Kind[row["kind"].upper()]
        for row in _rows(Path(__file__).with_name("kinds.csv"))
        if row["set"] == folder.name
    }
    loaded = []
    for path in paths:
        picture = read_image(path).flatten_alpha()
        still = _still(picture, masks[path.stem], _MOST_PIXELS)
        still.kind = Kind.PERSON if of_people else kinds.get(path.stem, Kind.THING)
        scaled = (face * (len(still.mask) / len(picture)) for face in faces[path.stem])
        own = [face for face in scaled if _is_on(still.mask, face)]
        still.face = own[0] if len(own) == 1 else None
        loaded.append(still)
    return [still for still in loaded if still.mask.any()]


def load_clip(clip: LabeledClip) -> Clip:
    masks, frames, time = ImageIndex(clip.mask_directory, "mask"), [], 0.0
    for frame, stem in clip.read_frames():
        frames.append(_still(frame.image.to_bgr(), masks[stem], _CLIP_PIXELS))
        time = frame.time + frame.duration
    return Clip(frames, len(frames) / time)


def _rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def _is_on(mask: np.ndarray, face: np.ndarray) -> bool:
    x, y = np.clip(face[:2].astype(int), 0, np.subtract(get_size(mask), 1))
    return bool(mask[y, x])


def _still(picture: np.ndarray, mask_path: Path, most_pixels: int) -> Still:
    mask = read_mask(mask_path).astype(np.uint8) * 255
    if mask.shape != picture.shape[:2]:
        raise SystemExit(f"{mask_path}: the mask's size is not its picture's")
    size = (
        compute_size_for_area(get_size(mask), most_pixels)
        if mask.size > most_pixels
        else get_size(mask)
    )
    return Still(resize_array(picture, size), resize_array(mask, size))
