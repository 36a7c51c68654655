"""Letterbox detection, and letterboxing of an image to a fixed size."""

import cv2
import numpy as np

from salstream.arrays import Array, get_size, resize_array
from salstream.frame import PlanarImage
from salstream.geometry import Size, Xywh

# Luma is in [0, 255]. A line is a row or a column. Its bright fraction is the fraction of its
# samples that are brighter than a bar.
_MAX_BAR_LUMA = 14
_CONTENT_LUMA_MARGIN = 3  # above the bar's luma; a dark scene is rarely as dark as a bar
_SAMPLES_PER_LINE = 48
_EDGE_WIDTH_PIXELS = 3  # the blur of an edge caused by scaling and compression
_MAX_BAR_FRACTION = 0.42  # of the frame; CinemaScope content in a 9:16 frame has 0.38
_MAX_ASYMMETRY_FRACTION = 0.015  # of the frame; the maximum difference between opposite bars
# Minimum increase of the bright fraction at the two edges. One edge may be in shadow.
_STRONG_EDGE_FRACTION, _WEAK_EDGE_FRACTION = 0.55, 0.12
_MAX_OVERLAY_FRACTION = 0.2  # of a bar, covered by subtitles or a logo
_MIN_CONTENT_FRACTION = 0.3  # mean bright fraction between the bars; a title on black has less
_BRIGHT_LINE_FRACTION = 0.1  # if exceeded just outside both edges, the content extends further
_SCAN_INTERVAL_SECONDS = 0.25

type LineRange = tuple[int, int]
"""The half-open range [start, stop) of the content's rows or columns."""


class LetterboxDetector:
    """Tracks the content box between black bars.

    Bars are detected from a pair of opposite straight edges, and removed when content crosses both.
    A dark frame gives no evidence of either, so it keeps the box. Most frames need only eight probe
    lines to be sampled.
    """

    def __init__(self, size: Size) -> None:
        self._size = size
        self._last_scan_time = -np.inf
        self._last_probe_states: list[bool] = []
        self._set_content_ranges((0, size[0]), (0, size[1]))

    def detect_content_box(self, image: PlanarImage, time: float) -> Xywh:
        """Return the content box of `image`. `time` is in seconds and must not decrease."""
        is_bright = image.sample_luma(*self._probes) > _MAX_BAR_LUMA
        probe_states = (is_bright.sum(axis=1) > _BRIGHT_LINE_FRACTION * _SAMPLES_PER_LINE).tolist()
        if probe_states != self._expected_probe_states and (
            probe_states != self._last_probe_states
            or time - self._last_scan_time >= _SCAN_INTERVAL_SECONDS
        ):
            self._last_scan_time = time
            self._scan_image(image)
        self._last_probe_states = probe_states
        (left, right), (top, bottom) = self._columns, self._rows
        return left, top, right - left, bottom - top

    def _scan_image(self, image: PlanarImage) -> None:
        def find_column_range(rows: LineRange) -> LineRange:
            return _find_content_range(
                image.sample_luma(_get_sampling_slice(rows), slice(None)).T, self._columns
            )

        rows = _find_content_range(
            image.sample_luma(slice(None), _get_sampling_slice(self._columns)), self._rows
        )
        columns = find_column_range(rows)
        if columns != self._columns:
            rows = _find_content_range(
                image.sample_luma(slice(None), _get_sampling_slice(columns)), self._rows
            )
        if (columns, rows) != (self._columns, self._rows):
            self._set_content_ranges(columns, rows)

    def _set_content_ranges(self, columns: LineRange, rows: LineRange) -> None:
        """Store the ranges and put a probe line on each side of each edge.

        Where there is no bar, both probe lines are inside the content.
        """
        self._columns, self._rows = columns, rows
        probe_columns, probe_rows = (
            _get_probe_lines(columns, self._size[0]),
            _get_probe_lines(rows, self._size[1]),
        )
        sample_columns, sample_rows = (
            np.linspace(start, stop - 1, _SAMPLES_PER_LINE, dtype=int)
            for start, stop in (columns, rows)
        )
        self._probes = (
            np.array([sample_rows] * 4 + [np.full(_SAMPLES_PER_LINE, y) for y in probe_rows]),
            np.array([np.full(_SAMPLES_PER_LINE, x) for x in probe_columns] + [sample_columns] * 4),
        )
        self._expected_probe_states = [columns[0] <= x < columns[1] for x in probe_columns]
        self._expected_probe_states += [rows[0] <= y < rows[1] for y in probe_rows]


def _get_sampling_slice(line_range: LineRange) -> slice:
    return slice(*line_range, max((line_range[1] - line_range[0]) // _SAMPLES_PER_LINE, 1))


def _get_probe_lines(line_range: LineRange, length: int) -> list[int]:
    """Return the indices of the lines just outside and just inside each end of `line_range`."""
    ends = line_range[0], line_range[1] - 1
    return [
        min(max(end + offset, 0), length - 1)
        for end in ends
        for offset in (-_EDGE_WIDTH_PIXELS, _EDGE_WIDTH_PIXELS)
    ]


def _find_content_range(lines: Array, previous_range: LineRange) -> LineRange:
    """Return the range of `lines` that holds content, with hysteresis toward `previous_range`."""
    length = len(lines)
    bar_luma = int(np.median(lines[[0, -1]]))
    if bar_luma > _MAX_BAR_LUMA or length < 10 * _EDGE_WIDTH_PIXELS:
        return 0, length
    bright_fractions = (lines > bar_luma + _CONTENT_LUMA_MARGIN).mean(axis=1, dtype=np.float32)
    if detected_range := _find_edge_pair(lines, bright_fractions):
        return (
            previous_range
            if np.abs(np.subtract(detected_range, previous_range)).max() <= _EDGE_WIDTH_PIXELS
            else detected_range
        )
    if previous_range == (0, length):
        return previous_range
    bars = (
        bright_fractions[: previous_range[0] - _EDGE_WIDTH_PIXELS + 1],
        bright_fractions[previous_range[1] + _EDGE_WIDTH_PIXELS - 1 :],
    )
    has_content_outside = (
        min(bars[0][-_EDGE_WIDTH_PIXELS:].min(), bars[1][:_EDGE_WIDTH_PIXELS].min())
        > _BRIGHT_LINE_FRACTION
    )
    return (
        (0, length)
        if has_content_outside or max(bar.mean() for bar in bars) > 2 * _MAX_OVERLAY_FRACTION
        else previous_range
    )


def _find_edge_pair(lines: Array, bright_fractions: Array) -> LineRange | None:
    """Return the range between the outermost pair of straight edges with dark bars outside."""
    length = len(lines)
    max_bar_width, tolerance = (
        int(_MAX_BAR_FRACTION * length),
        max(round(_MAX_ASYMMETRY_FRACTION * length), 2),
    )
    # From each border inward, compute the increase of the bright fraction over one edge width.
    profiles = np.stack([bright_fractions[:max_bar_width], bright_fractions[::-1][:max_bar_width]])
    increases = np.zeros_like(profiles)
    inner, outer = profiles[:, _EDGE_WIDTH_PIXELS:], profiles[:, :-_EDGE_WIDTH_PIXELS]
    differences = inner - outer
    increases[:, _EDGE_WIDTH_PIXELS:] = differences
    increases[
        profiles.cumsum(axis=1) - profiles > _MAX_OVERLAY_FRACTION * np.arange(max_bar_width)
    ] = 0
    local_maxima = cv2.dilate(increases, np.ones((1, 2 * tolerance + 1), np.uint8))
    paired_indices = np.flatnonzero(
        ((increases > _STRONG_EDGE_FRACTION) & (local_maxima[::-1] > _WEAK_EDGE_FRACTION)).any(
            axis=0
        )
    )
    if not paired_indices.size:
        return None
    # Compression causes ringing before an edge, so its position is the steepest increase nearby.
    first = max(int(paired_indices[0]) - tolerance, _EDGE_WIDTH_PIXELS)
    last = int(paired_indices[0]) + tolerance + _EDGE_WIDTH_PIXELS
    leading_width, trailing_width = (
        first
        + int(
            np.diff(np.sqrt(ordered_lines[first - 1 : last].mean(axis=1) + _MAX_BAR_LUMA)).argmax()
        )
        for ordered_lines in (lines, lines[::-1])
    )
    content_fractions = bright_fractions[leading_width : length - trailing_width]
    return (
        (leading_width, length - trailing_width)
        if content_fractions.size and content_fractions.mean() > _MIN_CONTENT_FRACTION
        else None
    )


def letterbox_image(image: PlanarImage, size: Size) -> PlanarImage:
    """Return `image` scaled to fit `size`, centered and padded with black."""
    if image.size == size:
        return image
    scale = min(size[0] / image.size[0], size[1] / image.size[1])
    canvas = image.allocate_like(size)
    for source, target, black in zip(
        image.planes, canvas.planes, image.convert_color((0, 0, 0)), strict=True
    ):
        width, height = (
            min(max(round(side * scale), 1), max_side)
            for side, max_side in zip(get_size(source), get_size(target), strict=True)
        )
        left, top = (target.shape[1] - width) // 2, (target.shape[0] - height) // 2
        target[:] = black
        target[top : top + height, left : left + width] = resize_array(source, (width, height))
    return canvas
