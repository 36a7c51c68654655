"""Keyframe thumbnails and score charts, for the report and for notebooks."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array

_SHEET_WIDTH_PIXELS, _CHART_HEIGHT_PIXELS = 960, 72
_CAPTION_HEIGHT_PIXELS, _GAP_PIXELS = 24, 6
_BACKGROUND_BGR, _TEXT_BGR = (30, 24, 24), (235, 232, 232)
_CURVE_BGR, _EVENT_BGR = (9, 142, 249), (96, 62, 44)
_DECODE_FLAGS = {4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2, 1: cv2.IMREAD_COLOR}


def format_timestamp(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds, 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}:{minutes:02d}:{seconds:04.1f}" if hours else f"{minutes}:{seconds:04.1f}"


def decode_jpeg(jpeg: bytes, max_reduction: float = 1) -> Array | None:
    """Decode `jpeg`, downscaled for speed by up to `max_reduction`. Return None on failure."""
    flag = next(flag for factor, flag in _DECODE_FLAGS.items() if factor <= max(max_reduction, 1))
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), flag) if jpeg else None


def downscale_to_fit(image: Array, max_side: int) -> Array:
    """Return `image` with a width and a height of at most `max_side` pixels."""
    scale = min(max_side / max(get_size(image)), 1)
    width, height = (max(round(length * scale), 1) for length in get_size(image))
    return resize_array(image, (width, height))


def compute_peak_scores(times: Array, scores: Array, end: float, bin_count: int) -> Array:
    """Return the maximum score in each of `bin_count` equal time bins, to preserve short events."""
    bin_starts = np.linspace(times[0], end, bin_count, endpoint=False)
    return np.maximum.reduceat(scores, np.searchsorted(times, bin_starts, "right") - 1)


def draw_contact_sheet(
    keyframes: Sequence[tuple[float, Array]],
    times: Array,
    scores: Array,
    end: float,
    events: Sequence[tuple[float, float]],
) -> Array:
    """Return a BGR image: a chart of `scores` and `events`, above timestamped `keyframes`."""
    chart = np.full((_CHART_HEIGHT_PIXELS, _SHEET_WIDTH_PIXELS, 3), _BACKGROUND_BGR, np.uint8)
    for event in events:
        left, right = np.interp(event, (times[0], end), (0, _SHEET_WIDTH_PIXELS)).astype(int)
        chart[:, left : max(right - 1, left + 1)] = _EVENT_BGR
    peaks = compute_peak_scores(times, scores, end, _SHEET_WIDTH_PIXELS)
    curve_y = (_CHART_HEIGHT_PIXELS - 2) * (1 - peaks)
    curve = np.column_stack([np.arange(_SHEET_WIDTH_PIXELS), curve_y]).astype(np.int32)
    cv2.polylines(chart, [curve], False, _CURVE_BGR, 1, cv2.LINE_AA)
    column_count = min(max(math.ceil(math.sqrt(len(keyframes))), 3), 8)
    column_width, rows = _SHEET_WIDTH_PIXELS // column_count, [chart]
    for first_index in range(0, len(keyframes), column_count):
        tiles = [
            (time, downscale_to_fit(image, column_width - _GAP_PIXELS))
            for time, image in keyframes[first_index : first_index + column_count]
        ]
        height = max(len(tile) for _, tile in tiles) + _GAP_PIXELS + _CAPTION_HEIGHT_PIXELS
        rows.append(row := np.full((height, _SHEET_WIDTH_PIXELS, 3), _BACKGROUND_BGR, np.uint8))
        for column, (time, tile) in enumerate(tiles):
            left = column * column_width + _GAP_PIXELS // 2
            row[_GAP_PIXELS : _GAP_PIXELS + tile.shape[0], left : left + tile.shape[1]] = tile
            cv2.putText(
                row, format_timestamp(time), (left, height - 7), 0, 0.45, _TEXT_BGR, 1, cv2.LINE_AA
            )
    return np.vstack(rows)
