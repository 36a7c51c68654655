"""Loads a replacement background: a color, an image or a looping video."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from numbers import Integral
from pathlib import Path

import cv2
import numpy as np

from salstream.arrays import get_size, resize_array
from salstream.frame import Frame, PlanarImage
from salstream.media.decoding.reader import VideoReader
from salstream.media.images import is_image_path, read_image
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS
from salstream.media.yuv import YuvImage

BackgroundArg = str | os.PathLike[str] | tuple[int, int, int]
"""A color string, a file path, or a (red, green, blue) tuple."""
_EXPECTED_VALUE_MESSAGE = "a color such as white or #00b140, or the path of an image or a video"
# Maximum advance of a background video between two frames. In live mode, a video that cannot be
# decoded in real time must slow down, because catching up would stall the foreground.
_MAX_STEP_SECONDS, _MAX_LIVE_STEP_SECONDS = 2.0, 0.1


def validate_background(value: BackgroundArg) -> str:
    """Return `value` as `#rrggbb` for a color, or as an absolute path for a file.

    Raises ValueError, whose message describes the expected value.
    """
    if isinstance(value, str | os.PathLike):
        color = _parse_color(value) if isinstance(value, str) else None
        if color is None:
            if not os.path.isfile(value):
                raise ValueError(_EXPECTED_VALUE_MESSAGE)
            return os.path.abspath(value)
    elif isinstance(value, tuple | list) and len(value) == 3:
        color = value
    else:
        raise ValueError(_EXPECTED_VALUE_MESSAGE)
    if not all(isinstance(channel, Integral) and 0 <= int(channel) <= 255 for channel in color):
        raise ValueError("a color whose red, green and blue are integers from 0 to 255")
    return f"#{bytes(map(int, color)).hex()}"


def list_background_files(value: BackgroundArg | None) -> list[Path]:
    """Return the file that `value` names, if any. It is an input, which no output may overwrite."""
    normalized = "#" if value is None else validate_background(value)
    return [] if normalized.startswith("#") else [Path(normalized)]


@contextmanager
def open_background(
    value: BackgroundArg | None, *, live: bool = False
) -> Iterator[tuple[int, int, int] | Callable[[PlanarImage, float], PlanarImage] | None]:
    """Yield the background for a rendering style: None, a BGR color or a callable.

    The callable takes a template image and a time in seconds, and returns an image of the
    template's size and format. An unreadable file raises InputError on entry.
    """
    if value is None:
        yield None
    elif not (files := list_background_files(value)):
        red, green, blue = bytes.fromhex(validate_background(value)[1:])
        yield blue, green, red
    elif is_image_path(files[0]):
        yield _BackgroundPlayer(iter([Frame(read_image(files[0]), duration=np.inf)]))
    else:
        with closing(_read_looped_frames(files[0])) as frames:
            yield _BackgroundPlayer(frames, _MAX_LIVE_STEP_SECONDS if live else _MAX_STEP_SECONDS)


def _parse_color(text: str) -> tuple[int, ...] | None:
    from PIL import ImageColor  # slow to import

    try:
        return ImageColor.getrgb(text)[:3]
    except ValueError:
        return None


def _read_looped_frames(path: Path) -> Generator[Frame]:
    while True:
        with VideoReader(path, report_corruption=False) as reader:
            yield from reader.read_frames()


class _BackgroundPlayer:
    """Returns the background frame for the time of each foreground frame."""

    def __init__(self, frames: Iterator[Frame], max_step_seconds: float = 0.0) -> None:
        self._frames, self._frame, self._max_step_seconds = frames, next(frames), max_step_seconds
        self._time: float | None = None
        self._elapsed_seconds = 0.0
        self._cached_image: tuple[object, PlanarImage] | None = None

    def __call__(self, template: PlanarImage, time: float) -> PlanarImage:
        previous_time = time if self._time is None else self._time
        self._time = max(time, previous_time)
        self._elapsed_seconds += min(self._time - previous_time, self._max_step_seconds)
        while self._elapsed_seconds + TIME_TOLERANCE_SECONDS >= (
            duration := max(self._frame.duration, 2 * TIME_TOLERANCE_SECONDS)
        ):
            self._elapsed_seconds -= duration
            self._frame, self._cached_image = next(self._frames), None
        cache_key = template.size, template.color_spec if isinstance(template, YuvImage) else None
        if self._cached_image is None or self._cached_image[0] != cache_key:
            self._cached_image = cache_key, _resize_to_cover(self._frame.image, template)
        return self._cached_image[1].copy()


def _resize_to_cover(image: PlanarImage, template: PlanarImage) -> PlanarImage:
    """Return `image` center-cropped and scaled to cover `template`, in the template's format."""
    scale = min(
        source_side / target_side
        for source_side, target_side in zip(image.size, template.size, strict=True)
    )
    width, height = (max(round(side * scale), 1) for side in template.size)
    left, top = (image.size[0] - width) // 4 * 2, (image.size[1] - height) // 4 * 2
    cropped = (
        image if (width, height) == image.size else image.crop_copy(left, top, (width, height))
    )
    if (
        isinstance(cropped, YuvImage)
        and isinstance(template, YuvImage)
        and cropped.color_spec == template.color_spec
    ):
        source_planes = cropped.planes
    else:
        source_planes = list(
            cv2.split(template.convert_from_bgr(cropped.to_resized_bgr(template.size)))
        )
    canvas = template.allocate_like(template.size)
    for plane, source_plane in zip(canvas.planes, source_planes, strict=True):
        plane[:] = resize_array(source_plane, get_size(plane))
    return canvas
