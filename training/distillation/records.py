"""The compressed form of a training image, and the shard files that store it."""

import io
import pickle
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

MAX_SIDE_PIXELS = 416
SHARD_COUNT = 12
WEBP_QUALITY = 72


@dataclass
class Record:
    """One image. A label that its dataset lacks is None."""

    source: str
    image: bytes
    mask: bytes | None = None
    gaze: bytes | None = None
    faces: list[tuple[float, float, float]] = field(default_factory=list)
    """Center x, center y and radius of each face, in pixels of `image`."""
    is_validation: bool = False


def decode_image(data: bytes, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def encode_png(image: np.ndarray, *parameters: int) -> bytes:
    return cv2.imencode(".png", image, parameters)[1].tobytes()


def create_record(
    source: str,
    image: np.ndarray,
    *,
    mask: np.ndarray | None = None,
    gaze: np.ndarray | None = None,
    faces: Iterable[tuple[float, float, float]] = (),
    is_validation: bool = False,
) -> Record:
    """Downscale and compress the BGR `image` with its boolean `mask` and `gaze` density."""
    scale = min(MAX_SIDE_PIXELS / max(image.shape[:2]), 1)
    size = round(image.shape[1] * scale), round(image.shape[0] * scale)
    rgb = cv2.cvtColor(cv2.resize(image, size, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB)
    Image.fromarray(rgb).save(buffer := io.BytesIO(), "webp", quality=WEBP_QUALITY, method=2)
    record = Record(source, buffer.getvalue(), is_validation=is_validation)
    record.faces = [(x * scale, y * scale, radius * scale) for x, y, radius in faces]
    if mask is not None:
        coverage = cv2.resize(mask * np.uint8(255), size, interpolation=cv2.INTER_AREA)
        record.mask = encode_png((coverage > 127).view(np.uint8), cv2.IMWRITE_PNG_BILEVEL, 1)
    if gaze is not None:
        density = cv2.resize(gaze, (64, 48), interpolation=cv2.INTER_AREA)
        record.gaze = encode_png(cv2.normalize(density, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U))
    return record


def write_atomically(path: Path, data: bytes) -> None:
    """Write `path` so that an interrupted run leaves no partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.tmp")
    temporary_path.write_bytes(data)
    temporary_path.replace(path)


def write_list(path: Path, items: list) -> None:
    write_atomically(path, pickle.dumps(items, protocol=5))


def read_list(path: Path) -> list:
    return pickle.loads(path.read_bytes())


def write_shards(records: Iterable[Record], directory: Path) -> None:
    """Distribute `records` over `SHARD_COUNT` files, each a random sample of every dataset."""
    shards: list[list[Record]] = [[] for _ in range(SHARD_COUNT)]
    for record in records:
        shards[zlib.crc32(record.image) % SHARD_COUNT].append(record)
    for index, shard in enumerate(shards):
        write_list(directory / f"{index:02d}.records", shard)


def list_shards(directory: Path) -> list[Path]:
    return sorted(directory.glob("*.records"))
