"""All records, decoded into tensors of one size: in a GPU's memory, or in memory-mapped files."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.distillation.model import FEATURE_CHANNELS
from training.distillation.records import Record, decode_image, read_list

FINE_SIDE, COARSE_SIDE, FEATURE_SIDE = 384, 128, 24
"""Sides in pixels of the squares that images, coarse labels and features are stretched to."""
ASPECT_BUCKETS = np.array([0.6, 0.75, 1.0, 1.33, 1.55, 1.8])
SUBJECT, PERSON = 3, 4
"""Channels of the fine planes, after R, G and B."""


class Coarse(IntEnum):
    """Channels of the coarse planes. `CERTAINTY` is 0 where a detection was left unsegmented."""

    FACE, ANIMAL, VEHICLE, GAZE, CERTAINTY, INSTANCE = range(6)


class Flag(IntEnum):
    """Columns of the flags. The last two make loading and labeling resumable."""

    HAS_SUBJECT, HAS_FACES, HAS_GAZE, IS_LOADED, IS_TEACHER_LABELED = range(5)


def resize_to_square(image: np.ndarray, side: int) -> np.ndarray:
    interpolation = cv2.INTER_AREA if min(image.shape[:2]) > 1.5 * side else cv2.INTER_LINEAR
    return cv2.resize(image, (side, side), interpolation=interpolation)


def decode_record(record: Record, instance_labels: tuple[bytes, bytes]) -> tuple[np.ndarray, ...]:
    """Return the fine planes, the coarse planes and the aspect ratio of `record`."""
    image = decode_image(record.image, cv2.IMREAD_COLOR_RGB)
    fine = np.zeros((5, FINE_SIDE, FINE_SIDE), np.uint8)
    coarse = np.zeros((len(Coarse), COARSE_SIDE, COARSE_SIDE), np.uint8)
    fine[:3] = resize_to_square(image, FINE_SIDE).transpose(2, 0, 1)
    person, instances = (decode_image(data, cv2.IMREAD_UNCHANGED) for data in instance_labels)
    fine[PERSON] = person
    channels = [Coarse.ANIMAL, Coarse.VEHICLE, Coarse.CERTAINTY, Coarse.INSTANCE]
    coarse[channels] = instances.transpose(2, 0, 1)
    if record.mask:
        fine[SUBJECT] = resize_to_square(decode_image(record.mask, cv2.IMREAD_GRAYSCALE), FINE_SIDE)
    if record.gaze:
        gaze = decode_image(record.gaze, cv2.IMREAD_GRAYSCALE)
        coarse[Coarse.GAZE] = resize_to_square(gaze, COARSE_SIDE)
    if record.faces:
        faces = np.zeros(image.shape[:2], np.uint8)
        for x, y, radius in record.faces:
            cv2.circle(faces, (round(x), round(y)), round(radius), 255, cv2.FILLED)
        coarse[Coarse.FACE] = np.minimum(
            resize_to_square(faces, COARSE_SIDE), resize_to_square(person, COARSE_SIDE)
        )
    return fine, coarse, np.float32(image.shape[1] / image.shape[0])


def iterate_aspect_batches(
    aspects: np.ndarray, indices: np.ndarray, batch_size: int, pixel_count: int, multiple: int = 16
) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
    """Yield batches of `indices` with the (height, width) that restores their aspect ratio."""
    buckets = np.abs(np.log(aspects[indices, None] / ASPECT_BUCKETS)).argmin(axis=1)
    for bucket, aspect in enumerate(ASPECT_BUCKETS):
        height, width = (
            multiple * round(math.sqrt(pixel_count * ratio) / multiple)
            for ratio in (1 / aspect, aspect)
        )
        for batch in batched(indices[buckets == bucket], batch_size, strict=False):
            yield np.array(batch), (height, width)


def resize_batch(planes: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(planes.float(), size, mode="bilinear", antialias=True)


class TrainingSet:
    """The records of `shards` with their instance labels. On a CPU, `cache` holds the tensors."""

    def __init__(self, shards: Sequence[Path], cache: Path, device: torch.device) -> None:
        records = [record for shard in shards for record in read_list(shard)]
        labels = [item for shard in shards for item in read_list(shard.with_suffix(".instances"))]
        self.device, self._cache, self._count = device, cache, len(records)
        self.sources = np.array([record.source for record in records])
        self.is_validation = np.array([record.is_validation for record in records])
        self.fine = self._allocate("fine", torch.uint8, 5, FINE_SIDE, FINE_SIDE)
        self.coarse = self._allocate("coarse", torch.uint8, len(Coarse), COARSE_SIDE, COARSE_SIDE)
        self.features = self._allocate(
            "features", torch.int8, FEATURE_CHANNELS, FEATURE_SIDE, FEATURE_SIDE
        )
        self.flags = self._allocate("flags", torch.bool, len(Flag))
        aspects = self._allocate("aspects", torch.float32)
        with ThreadPoolExecutor() as pool:
            for batch in map(
                list, batched(self.find_indices(Flag.IS_LOADED, False), 512, strict=False)
            ):
                decoded = pool.map(lambda i: decode_record(records[i], labels[i]), batch)
                parts = zip(*decoded, strict=True)
                for tensor, part in zip((self.fine, self.coarse, aspects), parts, strict=True):
                    tensor[batch] = torch.from_numpy(np.stack(part)).to(device)
                present = [(records[i].mask, records[i].faces, records[i].gaze) for i in batch]
                flags = [[*map(bool, labels_present), True, False] for labels_present in present]
                self.flags[batch] = torch.tensor(flags, device=device)
        self.aspects = aspects.cpu().numpy()

    def find_indices(self, flag: Flag, value: bool) -> np.ndarray:
        return np.flatnonzero(self.flags[:, flag].cpu().numpy() == value)

    def iterate_images(
        self, indices: np.ndarray, batch_size: int, pixel_count: int
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield batches of `indices` with their RGB in [0, 1], at about `pixel_count` pixels."""
        for batch, size in iterate_aspect_batches(self.aspects, indices, batch_size, pixel_count):
            yield batch, resize_batch(self.fine[batch, :3], size) / 255

    def _allocate(self, name: str, dtype: torch.dtype, *item_shape: int) -> Tensor:
        shape = self._count, *item_shape
        if self.device.type != "cpu":
            return torch.zeros(shape, dtype=dtype, device=self.device)
        self._cache.mkdir(parents=True, exist_ok=True)
        path = str(self._cache / name)
        return torch.from_file(path, shared=True, size=math.prod(shape), dtype=dtype).view(shape)
