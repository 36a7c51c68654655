"""Detects lines of text, as in titles and slides, by connected component analysis."""

from collections.abc import Iterator

import cv2
import numpy as np

from salstream.arrays import Array, compute_size_for_area
from salstream.frame import PlanarImage
from salstream.geometry import Xywh

_ANALYSIS_AREA_PIXELS = 640 * 360
_TOP_HAT_KERNEL = np.ones((27, 27), np.uint8)  # wider than any text stroke
_MIN_CONTRAST_LEVELS = 60
_LOCAL_MAX_KERNEL = np.ones((9, 9), np.uint8)
# A stroke pixel is within this fraction of the local contrast of the local maximum. A flat
# background has no other bright pixels, so its range can be wider and include thin strokes.
_STROKE_RANGE_FRACTION, _FLAT_STROKE_RANGE_FRACTION = 0.3, 0.55
_MAX_FLAT_GRADIENT_LEVELS, _MIN_FLAT_AREA_FRACTION = 2, 0.6
_MIN_GLYPH_HEIGHT_PIXELS = 6
_MAX_GLYPH_HEIGHT_FRACTION = 0.4  # of the image height
_MAX_COMPONENT_COUNT = 1500  # more components indicate a texture
_MIN_GLYPH_COUNT = 4  # per line
_MIN_LINE_WIDTH_FRACTION = 0.15  # of the image width
# Horizontal gap and vertical overlap of adjacent glyphs, relative to the taller one's height.
_MAX_GAP_RATIO, _MIN_OVERLAP_RATIO = 1.1, 0.55
_MAX_FILL_FRACTION = 0.75  # of the bounding box; windows and railings fill more, most glyphs less
_MIN_BASELINE_FRACTION = 0.65  # of a line's glyphs must share a baseline
_MAX_LEVEL_DEVIATION_FRACTION = 0.1  # of the contrast; a line of text has a uniform color
_MAX_CLUTTER_FRACTION = 0.15  # stroke density above and below a line, relative to within it
# Lines beyond these limits are ignored: clocks at the top, subtitles below, logos at the sides.
_TOP_LIMIT_FRACTION, _BOTTOM_LIMIT_FRACTION, _SIDE_MARGIN_FRACTION = 0.07, 0.76, 0.25


def detect_text_box(image: PlanarImage) -> Xywh | None:
    """Return the bounding box of all text lines away from the borders of `image`, or None."""
    width, height = compute_size_for_area(image.size, _ANALYSIS_AREA_PIXELS)
    gray = cv2.cvtColor(image.to_resized_bgr((width, height)), cv2.COLOR_BGR2GRAY)
    gradient = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_flat = bool(np.mean(gradient <= _MAX_FLAT_GRADIENT_LEVELS) > _MIN_FLAT_AREA_FRACTION)
    lines = [
        (left, top, right, bottom)
        for polarity in (gray, cv2.bitwise_not(gray))
        for left, top, right, bottom in _detect_bright_lines(polarity, is_flat=is_flat)
        if _TOP_LIMIT_FRACTION < (top + bottom) / 2 / height < _BOTTOM_LIMIT_FRACTION
        and min(right, width - left) > _SIDE_MARGIN_FRACTION * width
    ]
    if not lines:
        return None
    corners = np.array(lines).reshape(-1, 2)
    # On a textured background, a title spans the center. Other text is a sign or an advertisement.
    if not is_flat and not corners[:, 0].min() < width / 2 < corners[:, 0].max():
        return None
    edges = corners * np.divide(image.size, (width, height))
    (left, top), (right, bottom) = edges.min(axis=0).tolist(), edges.max(axis=0).tolist()
    return int(left), int(top), int(right - left), int(bottom - top)


def _detect_bright_lines(gray: Array, *, is_flat: bool) -> Iterator[Array]:
    """Yield (left, top, right, bottom) of each line of bright text on a darker background."""
    top_hat = cv2.morphologyEx(gray, cv2.MORPH_TOPHAT, _TOP_HAT_KERNEL)
    range_fraction = _FLAT_STROKE_RANGE_FRACTION if is_flat else _STROKE_RANGE_FRACTION
    local_max, local_contrast = (cv2.dilate(layer, _LOCAL_MAX_KERNEL) for layer in (gray, top_hat))
    stroke_mask = (top_hat > _MIN_CONTRAST_LEVELS // 2) & (
        local_max - gray < range_fraction * local_contrast
    )
    label_count, labels, stats, _ = cv2.connectedComponentsWithStats(stroke_mask.view(np.uint8))
    levels, contrasts = np.zeros((2, label_count), np.uint8)
    stroke_labels: Array = labels[stroke_mask]
    np.maximum.at(levels, stroke_labels, gray[stroke_mask])
    np.maximum.at(contrasts, stroke_labels, top_hat[stroke_mask])
    heights = stats[:, cv2.CC_STAT_HEIGHT]
    candidates = np.flatnonzero(
        (heights >= _MIN_GLYPH_HEIGHT_PIXELS)
        & (heights < _MAX_GLYPH_HEIGHT_FRACTION * len(gray))
        & (contrasts > _MIN_CONTRAST_LEVELS)
    )
    if len(candidates) > _MAX_COMPONENT_COUNT:
        return
    candidates = candidates[stats[candidates, cv2.CC_STAT_LEFT].argsort()]
    for row in _group_into_rows(stats[candidates, :4]):
        glyphs = candidates[row]
        x, y, width, height, area = stats[glyphs].T
        bottoms = y + height
        is_on_baseline = np.abs(bottoms - np.median(bottoms)) <= max(0.06 * height.max(), 1)
        level, contrast = np.median(levels[glyphs]), np.median(contrasts[glyphs])
        level_deviation = np.abs(levels[glyphs] - level).mean()
        edges = np.array([x[0], y.min(), (x + width).max(), bottoms.max()])
        if (
            edges[2] - edges[0] > _MIN_LINE_WIDTH_FRACTION * gray.shape[1]
            and is_on_baseline.mean() >= _MIN_BASELINE_FRACTION
            and np.median(area / (width * height)) < _MAX_FILL_FRACTION
            and level_deviation < _MAX_LEVEL_DEVIATION_FRACTION * contrast
            and _is_line_isolated(gray > level - _STROKE_RANGE_FRACTION * contrast, edges)
        ):
            yield edges


def _is_line_isolated(stroke_mask: Array, edges: Array) -> bool:
    """Return False if `stroke_mask` continues above and below the line, as a texture does."""
    left, top, right, bottom = edges.tolist()
    margin = max((bottom - top) // 3, 2)
    line = stroke_mask[top:bottom, left:right]
    padded_line = stroke_mask[max(top - margin, 0) : bottom + margin, left:right]
    margin_density = (padded_line.sum() - line.sum()) / (2 * margin)
    return bool(margin_density < _MAX_CLUTTER_FRACTION * line.sum() / len(line))


def _group_into_rows(boxes: Array) -> Iterator[list[int]]:
    """Yield the indices of each run of adjacent boxes of similar height. `boxes` is sorted by x."""
    left, top, width, height = boxes.T
    is_unassigned = np.ones(len(boxes), bool)
    for index in range(len(boxes)):
        row = []
        while is_unassigned[index]:
            row.append(index)
            is_unassigned[index] = False
            max_height = np.maximum(height, height[index])
            overlap_bottom = np.minimum(top + height, top[index] + height[index])
            overlap = overlap_bottom - np.maximum(top, top[index])
            gap = left - left[index] - width[index]
            is_adjacent = (left > left[index]) & (gap < _MAX_GAP_RATIO * max_height)
            successors = np.flatnonzero(
                is_unassigned & is_adjacent & (overlap > _MIN_OVERLAP_RATIO * max_height)
            )
            index = int(successors[0]) if successors.size else index
        if len(row) >= _MIN_GLYPH_COUNT:
            yield row
