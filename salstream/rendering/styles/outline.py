"""Draws the contour and ID of each subject."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from salstream.arrays import Array, get_size, to_uint8
from salstream.frame import PlanarImage
from salstream.geometry import Size
from salstream.rendering.compositing import (
    CachedOverlayStyle,
    Overlay,
    apply_opacity,
    draw_polylines,
)
from salstream.rendering.subjects import compute_subject_weights, draw_id_label, get_subject_color
from salstream.results import Result

_DEADBAND = 0.2  # in saliency
_UPSCALE_FACTOR = 3
_APPROXIMATION_TOLERANCE_PIXELS = 0.25  # in the upscaled map
_MIN_REGION_FRACTION, _MIN_HOLE_FRACTION = 0.0005, 0.005  # of the image area


@dataclass
class OutlineStyle(CachedOverlayStyle):
    _maps_by_id: dict[int, Array] = field(default_factory=dict)

    def create_overlay(self, image: PlanarImage, result: Result) -> Overlay:
        outlines, previous_maps, self._maps_by_id = [], self._maps_by_id, {}
        for subject in sorted(result.subjects, key=lambda subject: subject.id):
            subject_map = result.content_map * compute_subject_weights([subject], result)
            saliency = cv2.GaussianBlur(
                result.map_to_frame(subject_map, get_size(result.small_map)), (5, 5), 0
            )
            # The deadband suppresses jitter without delaying real motion.
            previous = previous_maps.get(subject.id)
            if previous is not None and previous.shape == saliency.shape:
                saliency = np.clip(previous, saliency - _DEADBAND, saliency + _DEADBAND)
            self._maps_by_id[subject.id] = saliency
            if contours := _find_contours(saliency, image.size):
                outlines.append((subject, contours))

        def draw_outlines(image: PlanarImage) -> PlanarImage:
            canvas = image.copy()
            for subject, contours in outlines:
                draw_polylines(canvas, contours, get_subject_color(subject))
                draw_id_label(canvas, subject, horizontal_anchor=0.5)
            return apply_opacity(canvas, image, self.parameters.opacity)

        return draw_outlines


def _find_contours(saliency: Array, size: Size) -> list[Array]:
    upscaled = cv2.resize(to_uint8(saliency), None, fx=_UPSCALE_FACTOR, fy=_UPSCALE_FACTOR)
    mask = (upscaled > 127).view(np.uint8)
    scale = np.divide(size, get_size(mask))
    return [
        (_smooth_contour(contour) + 0.5) * scale
        for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        # The signed area of a hole is positive.
        if not -_MIN_REGION_FRACTION
        <= cv2.contourArea(contour, True) / mask.size
        <= _MIN_HOLE_FRACTION
    ]


def _smooth_contour(contour: Array) -> Array:
    wrapped = np.concatenate([contour[-4:], contour, contour[:4]]).astype(np.float32)
    smoothed = cv2.blur(wrapped, (1, 9))[4:-4]
    # Drawing time depends on the vertex count, not on the contour length.
    return cv2.approxPolyDP(smoothed, _APPROXIMATION_TOLERANCE_PIXELS, closed=True)[:, 0]
