"""Reads and writes crop tracks as CSV. The reader accepts files saved by spreadsheets."""

import csv
import json
import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from salstream.arrays import Array
from salstream.errors import InputError, describe_error
from salstream.frame import Frame
from salstream.geometry import Size
from salstream.pipeline import pass_through
from salstream.reframing.aspect_ratio import (
    PORTRAIT_ASPECT_RATIO,
    AspectRatio,
    compute_largest_crop,
    has_same_aspect_ratio,
)
from salstream.reframing.crop_track import CropTrack, allocate_boxes

_REQUIRED_COLUMNS = ("frame", "x", "y", "width", "height")
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE_NUMBER, _MAX_HEADER_CHARACTERS = 30, 10_000  # limits of the header search
_NUMBER_PATTERN = re.compile(r"[+-]?[0-9]{1,9}([.,][0-9]*)?([eE][+-]?0?[0-9])?")
# In 1.002 or 1,002, the separator can be a decimal separator or a thousands separator.
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_MAX_FRAME_INDEX = 2**31 - 1


class _InvalidLineError(Exception):
    def __init__(self, line_number: int, cause: str) -> None:
        super().__init__(f"line {line_number}: {cause}")


def read_crop_track(
    path: Path, frame_size: Size, aspect_ratio: AspectRatio | None = None, size: Size | None = None
) -> CropTrack:
    """Read a crop track. `aspect_ratio` and the output `size` are inferred from it if None."""
    try:
        with path.open("rb") as binary_file:
            encoding = json.detect_encoding(binary_file.read(4))
        with path.open(encoding=encoding, errors="replace") as file:
            rows = np.frombuffer(_read_rows(file, frame_size), np.int32).reshape(-1, 6)
        if not len(rows):
            columns = ", ".join(_REQUIRED_COLUMNS)
            raise InputError(f"{path}: has no rows under a header with the columns {columns}")
        return _build_track(rows[rows[:, 1].argsort(kind="stable")], frame_size, aspect_ratio, size)
    except _InvalidLineError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {describe_error(error)}") from error


def _read_rows(file: TextIO, frame_size: Size) -> array[int]:
    """Return a flat array with the line number, frame, x, y, width and height of each row."""
    rows = array("i")
    for line_number, cells in _iter_cells(file):
        if not any(cells[1:]):  # a row with empty crop cells is treated as deleted
            continue
        frame, x, y, width, height = (
            _parse_integer(cell, name, line_number)
            for cell, name in zip(cells, _REQUIRED_COLUMNS, strict=True)
        )
        if not 0 <= frame <= _MAX_FRAME_INDEX:
            raise _InvalidLineError(line_number, f"frame {frame} is out of range")
        if min(width, height) < 1:
            raise _InvalidLineError(line_number, f"crop size {width}x{height} is empty")
        if min(x, y) < 0 or x + width > frame_size[0] or y + height > frame_size[1]:
            crop, (frame_width, frame_height) = f"{width}x{height} at {x},{y}", frame_size
            cause = f"crop {crop} extends outside the {frame_width}x{frame_height} frame"
            raise _InvalidLineError(line_number, cause)
        rows.extend((line_number, frame, x, y, width, height))
    return rows


def _iter_cells(file: TextIO) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the `_REQUIRED_COLUMNS` cells of each data row."""
    if not (header := _find_header(file)):
        return
    header_line_number, delimiter, names = header
    if duplicates := [name for name in _REQUIRED_COLUMNS if names.count(name) > 1]:
        raise _InvalidLineError(header_line_number, f"two columns are named {duplicates[0]}")
    columns = [names.index(name) for name in _REQUIRED_COLUMNS]
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            line_number = header_line_number + reader.line_num
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells[0].startswith("#"):
                continue
            if any(cells[len(names) :]) or len(cells) <= max(columns):
                raise _InvalidLineError(
                    line_number, f"has {len(cells)} cells, but the header has {len(names)}"
                )
            yield line_number, [cells[column] for column in columns]
    except csv.Error as error:
        raise _InvalidLineError(header_line_number + reader.line_num, str(error)) from None


def _find_header(file: TextIO) -> tuple[int, str, list[str]] | None:
    """Return the header's line number, delimiter and column names. A title may precede it."""
    for line_number in range(1, _MAX_HEADER_LINE_NUMBER + 1):
        text = file.readline(_MAX_HEADER_CHARACTERS)
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if set(_REQUIRED_COLUMNS) <= set(names):
                return line_number, delimiter, names
    return None


def _parse_integer(cell: str, name: str, line_number: int) -> int:
    if _AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell):
        raise _InvalidLineError(
            line_number, f"{name} is {cell}, whose separator is ambiguous; use digits only"
        )
    if not _NUMBER_PATTERN.fullmatch(cell):
        raise _InvalidLineError(line_number, f"{name} must be a number, not {cell[:20]!r}")
    value = float(cell.replace(",", "."))
    if name == "frame" and value % 1:
        raise _InvalidLineError(line_number, f"frame must be an integer, not {cell}")
    return round(value)


def _build_track(
    rows: Array, frame_size: Size, aspect_ratio: AspectRatio | None, size: Size | None
) -> CropTrack:
    frames, first_rows, frame_positions = np.unique(
        rows[:, 1], return_index=True, return_inverse=True
    )
    panels = np.arange(len(rows)) - first_rows[frame_positions]
    if panels.max() > 1:
        line_number, frame = rows[panels.argmax(), :2]
        raise _InvalidLineError(line_number, f"frame {frame} has more than two rows")
    boxes = allocate_boxes(len(frames))
    boxes[frame_positions, panels] = rows[:, 2:]
    size = size or _infer_output_size(boxes, frame_size, aspect_ratio)
    for line_number, frame, _, _, width, height in rows[panels == 1].tolist():
        if has_same_aspect_ratio((width, height), size):
            cause = f"frame {frame} has a second row, but its aspect ratio is not a split panel's"
            raise _InvalidLineError(line_number, cause)
    return CropTrack(frames, boxes, size)


def _infer_output_size(boxes: Array, frame_size: Size, aspect_ratio: AspectRatio | None) -> Size:
    """Return the most frequent crop size of `aspect_ratio`. Other crops are fitted into it."""
    sizes, counts = np.unique(boxes[:, :, 2:].reshape(-1, 4), axis=0, return_counts=True)
    crops, aspect_ratios = [], []
    for width, height, second_width, _ in sizes[np.argsort(-counts, kind="stable")].tolist():
        if not second_width:
            crops.append((width, height))
        if second_width or (width, height) != frame_size:
            aspect_ratios.append((width, 2 * height if second_width else height))

    def matches_ratio(size: Size, ratio: AspectRatio) -> bool:
        return has_same_aspect_ratio(size, compute_largest_crop(frame_size, ratio))

    if aspect_ratio is None:
        is_portrait = not aspect_ratios or any(
            matches_ratio(ratio, PORTRAIT_ASPECT_RATIO) for ratio in aspect_ratios
        )
        aspect_ratio = PORTRAIT_ASPECT_RATIO if is_portrait else aspect_ratios[0]
    matching_crops = [crop for crop in crops if matches_ratio(crop, aspect_ratio)]
    return (
        compute_largest_crop(matching_crops[0], matching_crops[0])
        if matching_crops
        else compute_largest_crop(frame_size, aspect_ratio)
    )


TRACK_COLUMNS = ("frame", "time", "x", "y", "width", "height")


@contextmanager
def open_track_writer(path: Path | None, track: CropTrack) -> Iterator[Callable[[Frame], Frame]]:
    """Yield a pass-through stage that writes each frame's rows to `path`, unless it is None."""
    if path is None:
        yield pass_through
        return

    def write_rows(frame: Frame) -> Frame:
        boxes = track.get_boxes(frame.index)
        writer.writerows([frame.index, f"{frame.time:.6f}", *box] for box in boxes)
        return frame

    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(TRACK_COLUMNS)
        yield write_rows
