"""Readers of the public datasets, and their training and validation splits.

Each reader takes the dataset's directory, and yields records. It copies the validation images to
`held_out`, in a layout of `salstream evaluate`. No clip with masks is read here, so all of
them stay unseen by the networks.
"""

import csv
import io
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
import scipy.io

from training.distillation.records import Record, create_record, decode_image, write_atomically

EXCLUDED_NAMES = frozenset(Path(__file__).with_name("excluded.txt").read_text().splitlines())
"""Images that resemble test images."""
CAT2000_CATEGORIES = (
    *("Action", "Affective", "Cartoon", "Indoor", "Object"),
    *("OutdoorManMade", "OutdoorNatural", "Social"),
)
CAT2000_PADDING_LEVEL = 126
MOT_TRAINING_PREFIXES = "ADL-", "ETH-", "KITTI-", "Venice-2"
VIDEO_SAMPLE_INTERVAL_SECONDS = 0.7
GRAY = cv2.IMREAD_GRAYSCALE


class Repository:
    """The files of one commit of a git repository, which needs no work tree."""

    def __init__(self, directory: Path, commit: str) -> None:
        self._git, self._commit = ["git", "-C", str(directory)], commit
        listing = subprocess.check_output([*self._git, "ls-tree", "-rz", commit], text=True)
        entries = (entry.split("\t") for entry in listing.split("\0")[:-1])
        self._blob_ids = {path: header.split()[2] for header, path in entries}

    def list_paths(self, prefix: str) -> list[str]:
        return sorted(path for path in self._blob_ids if path.startswith(prefix))

    def read_bytes(self, path: str) -> bytes:
        return subprocess.check_output([*self._git, "cat-file", "blob", self._blob_ids[path]])

    def read_image(self, path: str, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
        return decode_image(self.read_bytes(path), flags)


def create_masked_record(
    source: str, path: str, data: bytes, mask: np.ndarray, held_out: Path | None, faces=()
) -> Iterator[Record]:
    """Yield the record of the encoded image `data`, unless it is excluded or `mask` mismatches.

    With a `held_out` directory, it is a validation record, and is copied there at full size.
    """
    image, name = decode_image(data), PurePosixPath(path)
    if {path, name.stem} & EXCLUDED_NAMES or image is None or image.shape[:2] != mask.shape:
        return
    if held_out:
        write_atomically(held_out / "images" / name.name, data)
        encoded_mask = cv2.imencode(".png", mask * np.uint8(255))[1].tobytes()
        write_atomically(held_out / "masks" / f"{name.stem}.png", encoded_mask)
    yield create_record(source, image, mask=mask, faces=faces, is_validation=bool(held_out))


def read_duts(directory: Path, held_out: Path) -> Iterator[Record]:
    repository = Repository(directory, "46219fb6")
    splits = Repository(directory.with_name("duts-splits"), "006c19aa")
    paths = map(PurePosixPath, repository.list_paths("data/DUTS/"))
    path_by_key = {(path.parent.name.lower(), path.stem): str(path) for path in paths}
    for split, stride, target in (("train", 1, None), ("test", 10, held_out)):
        for stem in splits.read_bytes(f"data/DUTS/{split}.txt").decode().split()[::stride]:
            path = path_by_key["images", stem]
            mask = repository.read_image(path_by_key["masks", stem], GRAY) > 127
            yield from create_masked_record("duts", path, repository.read_bytes(path), mask, target)


def read_people(directory: Path, held_out: Path) -> Iterator[Record]:
    repository = Repository(directory, "b2f942b6")
    for index, path in enumerate(repository.list_paths("images/")):
        if index % 30:  # Multiples of 30 are the test split.
            mask = repository.read_image(f"masks/{PurePosixPath(path).stem}.png", GRAY) > 0
            target = None if index % 10 else held_out
            yield from create_masked_record(
                "people", path, repository.read_bytes(path), mask, target
            )


def read_pets(directory: Path, held_out: Path) -> Iterator[Record]:
    """Read every third image. The mask's boundary is the middle of the trimap's unknown band."""
    repository = Repository(directory, "36828edf")
    for path in repository.list_paths("original/")[::3]:
        trimap = repository.read_image(f"annotations/trimaps/{PurePosixPath(path).stem}.png", GRAY)
        to_foreground, to_background = (
            cv2.distanceTransform((trimap != label).view(np.uint8), cv2.DIST_L2, 3)
            for label in (1, 2)
        )
        if (mask := to_foreground < to_background).any():
            yield from create_masked_record("pets", path, repository.read_bytes(path), mask, None)


def read_masked_images(directory: Path, held_out: Path) -> Iterator[Record]:
    """Read `images/`, `masks/` and an optional `faces.csv` (stem, x, y, width, height)."""
    faces = defaultdict(list)
    if (table := directory / "faces.csv").exists():
        for row in csv.DictReader(table.read_text("utf-8-sig").splitlines()):
            x, y, width, height = (float(row[key]) for key in ("x", "y", "width", "height"))
            faces[row["stem"]].append((x + width / 2, y + height / 2, (width + height) / 4))
    paths = sorted((directory / "images").iterdir())
    validation_stride = max(min(len(paths) // 50, 10), 3)
    for index, path in enumerate(paths):
        mask = decode_image((directory / "masks" / f"{path.stem}.png").read_bytes(), GRAY) > 127
        target = None if index % validation_stride else held_out
        yield from create_masked_record(
            directory.name, path.name, path.read_bytes(), mask, target, faces[path.stem]
        )


def read_coco(directory: Path, held_out: Path) -> Iterator[Record]:
    repository = Repository(directory, "e579e5b3")
    for path in repository.list_paths("coco-10k/images/"):
        if path not in EXCLUDED_NAMES:
            yield create_record("coco", repository.read_image(path))


def read_rooms(directory: Path, held_out: Path) -> Iterator[Record]:
    """Read rooms and houses, as images without a subject."""
    repository = Repository(directory, "5e148219")
    for index, path in enumerate(repository.list_paths("Houses Dataset/")):
        if path.endswith(".jpg") and ("bathroom" not in path or index % 3 == 0):
            image = repository.read_image(path)
            yield create_record("rooms", image, mask=np.zeros(image.shape[:2], bool))


def read_mot(directory: Path, held_out: Path) -> Iterator[Record]:
    """Read every eighth frame. Every other one is a random crop, in which people are larger."""
    repository, rng = Repository(directory, "908cfbef"), np.random.default_rng(0)
    paths = [
        path
        for prefix in MOT_TRAINING_PREFIXES
        for path in repository.list_paths(f"data/train/{prefix}")
        if "/img1/" in path
    ]
    for index, path in enumerate(paths[::8]):
        image = repository.read_image(path)
        if index % 2 or "KITTI" in path:
            height = int(0.7 * len(image))
            width = 4 * height // 3
            top, left = rng.integers([len(image) - height, image.shape[1] - width])
            image = image[top : top + height, left : left + width]
        yield create_record("mot", image)


def read_fixations(directory: Path, held_out: Path) -> Iterator[Record]:
    """Read EMOd, and the natural categories of CAT2000 without their gray padding."""
    repository = Repository(directory, "99b69b27")
    for path in repository.list_paths("data/"):
        name = PurePosixPath(path)
        if "EMOdImages1019/" in path:
            gaze_path = f"data/EMOTIONS/FixationMap/Continous_map/{name.name}"
            image = repository.read_image(path, cv2.IMREAD_REDUCED_COLOR_2)
            yield create_record("gaze", image, gaze=repository.read_image(gaze_path, GRAY))
        elif name.parent.parent.name == "Stimuli" and name.parent.name in CAT2000_CATEGORIES:
            image = repository.read_image(path, cv2.IMREAD_REDUCED_COLOR_4)
            gaze_path = path.replace("Stimuli", "FIXATIONMAPS")
            gaze = repository.read_image(gaze_path, cv2.IMREAD_REDUCED_GRAYSCALE_4)
            is_content = np.abs(image.astype(int) - CAT2000_PADDING_LEVEL).max(axis=2) > 8
            x, y, width, height = cv2.boundingRect(cv2.medianBlur(is_content.view(np.uint8), 3))
            if min(width, height) > 100:
                content = np.s_[y : y + height, x : x + width]
                yield create_record("gaze", image[content], gaze=gaze[content])


def read_osie(directory: Path, held_out: Path) -> Iterator[Record]:
    """Read OSIE without each viewer's first fixation. The last 200 images are for validation."""
    repository = Repository(directory, "4a467890")
    table = io.BytesIO(repository.read_bytes("data/eye/fixations.mat"))
    for index, entry in enumerate(scipy.io.loadmat(table, simplify_cells=True)["fixations"]):
        x, y = (
            np.concatenate([np.atleast_1d(viewer[key])[1:] for viewer in entry["subjects"]])
            for key in ("fix_x", "fix_y")
        )
        counts = np.histogram2d(y, x, (150, 200), ((0, 600), (0, 800)))[0].astype(np.float32)
        image = repository.read_image(f"data/stimuli/{entry['img']}")
        density = cv2.GaussianBlur(counts, (0, 0), 6)
        yield create_record("gaze", image, gaze=density, is_validation=index >= 500)


def read_video_frames(directory: Path, held_out: Path) -> Iterator[Record]:
    """Sample the unlabelled videos below `directory`."""
    for path in sorted(directory.rglob("*.mp4")):
        capture, next_time = cv2.VideoCapture(str(path)), 0.0
        while capture.grab():
            if capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 >= next_time:
                next_time += VIDEO_SAMPLE_INTERVAL_SECONDS
                yield create_record("video", capture.retrieve()[1])


READERS: dict[str, Callable[[Path, Path], Iterator[Record]]] = {
    "duts": read_duts,
    "people": read_people,
    "pets": read_pets,
    "coco": read_coco,
    "rooms": read_rooms,
    "mot": read_mot,
    "fixations": read_fixations,
    "osie": read_osie,
    "transitions": read_video_frames,
}


def read_dataset(directory: Path, held_out: Path) -> list[Record]:
    """Read the dataset that `directory` is named after, or any dataset of images with masks."""
    has_images = (directory / "images").is_dir()
    reader = READERS.get(directory.name, read_masked_images if has_images else None)
    return list(reader(directory, held_out / directory.name)) if reader else []
