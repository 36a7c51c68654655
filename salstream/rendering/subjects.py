"""Per-subject rendering: map weights, colors and ID labels."""

from collections.abc import Sequence

import cv2
import numpy as np

from salstream.arrays import Array
from salstream.frame import PlanarImage
from salstream.rendering.compositing import ACCENT_COLOR, DARK_COLOR, BgrColor, compute_line_width
from salstream.results import Result, Subject, add_soft_border

_PALETTE: tuple[BgrColor, ...] = (
    ACCENT_COLOR, (255, 200, 80), (200, 120, 255), (110, 235, 110),
    (60, 140, 255), (255, 150, 180), (210, 240, 90), (245, 245, 245),
)  # fmt: skip
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def get_subject_color(subject: Subject) -> BgrColor:
    return _PALETTE[(subject.id - 1) % len(_PALETTE)]


def compute_subject_weights(subjects: Sequence[Subject], result: Result) -> Array:
    """Return weights like `content_map`: 1 on `subjects` and their soft borders, otherwise 0."""
    mask = np.zeros(result.content_map.shape, bool)
    for subject in subjects:
        mask |= subject.content_mask
    return add_soft_border(mask, result.content_map)


def draw_id_label(canvas: PlanarImage, subject: Subject, *, horizontal_anchor: float) -> None:
    """Draw the subject's ID above its box. `horizontal_anchor` is 0 for left, 1 for right."""
    text, scale = str(subject.id), compute_line_width(canvas) / 5
    (width, height), _ = cv2.getTextSize(text, _FONT, scale, 1)
    margin = 0.3 * height
    size = np.array([width, height]) + 2 * margin
    x, y, box_width, _ = subject.box
    corner = np.array([x + horizontal_anchor * (box_width - size[0]), y - size[1]])
    corner = np.minimum(corner, canvas.size - size).clip(0)
    points = np.array([corner, corner + size, corner + np.array([margin, margin + height])])
    for plane, fill_value, text_value in zip(
        canvas.planes,
        canvas.convert_color(get_subject_color(subject)),
        canvas.convert_color(DARK_COLOR),
        strict=True,
    ):
        plane_scale = plane.shape[1] / canvas.size[0]
        top_left, bottom_right, baseline = np.rint(points * plane_scale).astype(int).tolist()
        cv2.rectangle(plane, top_left, bottom_right, fill_value, cv2.FILLED)
        if plane_scale == 1:  # subsampled chroma planes are too coarse for text
            thickness = max(round(2 * scale), 1)
            cv2.putText(plane, text, baseline, _FONT, scale, text_value, thickness, cv2.LINE_AA)
