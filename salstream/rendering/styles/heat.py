"""Draws a heat map that preserves the subject's luminance detail and is transparent elsewhere."""

import cv2
import numpy as np

from salstream.arrays import get_size, to_uint8
from salstream.frame import PlanarImage
from salstream.rendering.compositing import (
    CachedOverlayStyle,
    Overlay,
    apply_linear_ramp,
    create_tint_overlay,
)
from salstream.results import Result

# Precomputed, because OpenCV rebuilds a named colormap's lookup table on every call.
_INFERNO = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_INFERNO)
# A desaturated orange appears brown, so the chroma difference has a higher gain than the luma.
_CHROMA_GAIN, _LUMA_GAIN = 1.3, 0.9
_GAIN_MATRIX = _CHROMA_GAIN * np.eye(3) + (_LUMA_GAIN - _CHROMA_GAIN) * np.tile(
    [0.114, 0.587, 0.299], (3, 1)
)
# Kernel sizes of two consecutive box filters, in pixels of `Result.small_map`.
_SMALL_BLUR_PIXELS, _LARGE_BLUR_PIXELS = (5, 7), (21, 21)
# Fractions of the colormap: the offset is violet, the edge term adds up to red, the last to orange.
_COLORMAP_OFFSET, _EDGE_WEIGHT, _INTERIOR_WEIGHT = 0.25, 0.25, 0.29


class HeatStyle(CachedOverlayStyle):
    def create_overlay(self, image: PlanarImage, result: Result) -> Overlay:
        # Saliency is nearly binary, so the color is graded by the distance from the subject's edge.
        saliency = result.small_map
        smoothed, coarse = (
            cv2.blur(cv2.blur(saliency, (first, first)), (second, second))
            for first, second in (_SMALL_BLUR_PIXELS, _LARGE_BLUR_PIXELS)
        )
        interior = saliency * cv2.pow(coarse, 2) * (1 / max(float(coarse.max()) ** 2, 0.2))
        colormap_position = cv2.addWeighted(
            smoothed, _EDGE_WEIGHT, interior, _INTERIOR_WEIGHT, _COLORMAP_OFFSET
        )
        colors = cv2.applyColorMap(to_uint8(colormap_position), _INFERNO)
        # Shift only the local mean toward the colormap color, which preserves local contrast.
        if image is result.image:
            small_bgr = result.map_to_frame(result.content_image, get_size(saliency))
        else:
            small_bgr = image.to_resized_bgr(get_size(saliency))
        local_mean = cv2.blur(small_bgr, (7, 7))
        alpha = apply_linear_ramp(smoothed, 0.03, 0.45) * self.parameters.opacity
        bgr_delta = cv2.transform(cv2.subtract(colors, local_mean, dtype=cv2.CV_32F), _GAIN_MATRIX)
        return create_tint_overlay(image, bgr_delta * cv2.merge([alpha] * 3))
