"""Darkens the background."""

import cv2

from salstream.frame import PlanarImage
from salstream.rendering.compositing import (
    CachedOverlayStyle,
    Overlay,
    apply_linear_ramp,
    create_darkening_overlay,
)
from salstream.results import Result


class SpotlightStyle(CachedOverlayStyle):
    def create_overlay(self, image: PlanarImage, result: Result) -> Overlay:
        saliency = cv2.GaussianBlur(result.small_map, (5, 5), 0)
        return create_darkening_overlay(
            image, apply_linear_ramp(saliency, 0.75, 0.1) * self.parameters.opacity
        )
