"""Reads, writes and lists image files."""

import errno
import re
import threading
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.errors import InputError, OptionError, describe_error
from salstream.frame import BgrImage, Frame, PlanarImage
from salstream.media.container import SIZE_LIMIT_MESSAGE, check_image_size, check_readable
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS, TimeRanges

if TYPE_CHECKING:  # Pillow is slow to import, and video input does not need it
    from PIL import Image

IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".webp",
    ".avif",
    ".heic",
    ".heif",
    ".hif",
    ".bmp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
ALPHA_SUFFIXES = (".png", ".webp", ".avif", ".heic", ".heif", ".hif", ".tif", ".tiff")
_MAX_SIDE_PIXELS_BY_FORMAT = {"WEBP": 16383, "JPEG": 65500}


def is_image_path(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort `paths` with digit sequences compared as integers: `frame2` before `frame10`."""

    def get_sort_key(path: Path) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", str(path).casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)

    return sorted(paths, key=get_sort_key)


def list_images(directory: Path) -> list[Path]:
    """Return the image files in `directory`, except hidden ones, in natural order."""
    try:
        return sort_naturally(
            path
            for path in directory.iterdir()
            if is_image_path(path) and not path.name.startswith(".") and not path.is_dir()
        )
    except OSError as error:
        raise InputError(f"{directory}: {describe_error(error)}") from error


@cache
def _register_heif_plugin() -> None:
    """Register Pillow's HEIF plugin.

    FFmpeg decodes the tiles of a HEIC file, but PyAV does not expose their positions.
    """
    from pillow_heif import register_heif_opener

    register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _is_heif_truncated(path: Path) -> bool:
    """Return True if the `mdat` box of the HEIF file `path` extends past the end of the file.

    libheif leaves missing tiles blank and reports no error. A box header is a 32-bit size and a
    type. Size 1 means that a 64-bit size follows, and size 0 that the box ends with the file.
    """
    offset, file_size = 0, path.stat().st_size
    with path.open("rb") as file:
        while offset < file_size:
            file.seek(offset)
            box_header = file.read(16)
            box_size = int.from_bytes(box_header[:4])
            offset += (
                int.from_bytes(box_header[8:]) if box_size == 1 else box_size
            ) or file_size - offset
            if box_header[4:8] == b"mdat":
                return offset > file_size
    return False


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Yield the image at `path` with its EXIF orientation applied.

    The size is checked before decoding. Raises InputError if the file is unreadable, corrupt or too
    large.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    _register_heif_plugin()
    check_readable(path)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            check_image_size(path, image.size)
            if image.format == "HEIF" and _is_heif_truncated(path):
                raise InputError(f"{path}: the image is corrupt: the file is truncated")
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: the image is too large; {SIZE_LIMIT_MESSAGE}") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: not an image, or too corrupt to open") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{path}: the image is corrupt: {describe_error(error)}") from error


def read_image(path: Path) -> BgrImage:
    """Return the image at `path` as 8-bit BGR, with its alpha channel and RGB ICC profile."""
    with open_image(path) as image:
        # Pillow's `convert` clips high-bit-depth grayscale values instead of scaling them.
        if image.mode.startswith(("I", "F")):
            scale = 255 if image.mode == "F" else 1 / 257
            gray = cv2.convertScaleAbs(np.asarray(image, np.float32), alpha=scale)
            return BgrImage(cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR))
        pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        icc_profile = image.info.get("icc_profile") if image.mode.startswith("RGB") else None
    alpha = pixels[..., 3].copy() if pixels.shape[2] == 4 else None
    return BgrImage(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), alpha, icc_profile)


def check_image_suffix(name: Path) -> None:
    if not is_image_path(name):
        raise OptionError(
            f"{name}: an image's extension must be one of {', '.join(IMAGE_SUFFIXES)}"
        )


def write_image(image: PlanarImage, path: Path, suffix: str | None = None) -> None:
    """Write `image` to `path` in the format of `suffix`, which defaults to that of `path`.

    The only metadata written is the ICC profile, so location tags are never copied. An image that
    the format cannot store raises OSError, as a full disk does, because only the caller knows the
    output's final name.
    """
    from PIL import Image

    _register_heif_plugin()
    suffix = (suffix or path.suffix).lower()
    format_name = Image.registered_extensions()[suffix]
    if max(image.size) > _MAX_SIDE_PIXELS_BY_FORMAT.get(format_name, max(image.size)):
        limit_message = (
            f"{suffix} allows at most {_MAX_SIDE_PIXELS_BY_FORMAT[format_name]} pixels per side"
        )
        raise OSError(errno.EFBIG, f"{limit_message}; use .png")
    rgb = cv2.cvtColor(image.to_bgr(), cv2.COLOR_BGR2RGB)
    if image.alpha is not None and suffix in ALPHA_SUFFIXES:
        rgb = np.dstack([rgb, image.alpha])
    elif image.alpha is not None:
        rgb = cv2.cvtColor(image.to_resized_bgr(image.size), cv2.COLOR_BGR2RGB)
    icc_profile = image.icc_profile
    try:
        Image.fromarray(rgb).save(
            path, format_name, quality=95, compress_level=3, icc_profile=icc_profile
        )
    except (ValueError, RuntimeError) as error:
        raise OSError(
            errno.EINVAL, f"the encoder rejected the image: {describe_error(error)}"
        ) from error


def write_gray_png(levels: Array, path: Path) -> None:
    # `cv2.imwrite` does not raise on failure, and fails for non-ASCII paths on Windows.
    path.write_bytes(cv2.imencode(".png", levels)[1].data)


class ImageSequence:
    """A frame source that reads the image files `paths` as a video at `fps` frames per second."""

    is_live = False

    def __init__(
        self, paths: Sequence[Path], fps: float, time_ranges: TimeRanges | None = None
    ) -> None:
        start, end = (time_ranges or TimeRanges()).ranges[0]
        self._frame_duration = 1 / fps
        self._indexed_paths = [
            indexed_path
            for indexed_path in enumerate(paths)
            if start <= indexed_path[0] / fps + TIME_TOLERANCE_SECONDS < end
        ]
        self.expected_seconds = len(self._indexed_paths) / fps
        self.progress = 0.0
        if not self._indexed_paths:
            raise InputError(
                f"{paths[0].parent}: the start time, {start:g} s, is past its end, "
                f"{len(paths) / fps:.2f} s"
            )

    def read_frames(self, stop: threading.Event) -> Generator[Frame]:
        for read_count, (index, path) in enumerate(self._indexed_paths, 1):
            self.progress = read_count / len(self._indexed_paths)
            yield Frame(read_image(path), index, index * self._frame_duration, self._frame_duration)
