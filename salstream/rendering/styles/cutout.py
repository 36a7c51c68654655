"""Composites the subject over a transparent, solid-color or image background."""

from dataclasses import dataclass

import cv2

from salstream.frame import PlanarImage
from salstream.rendering.compositing import StyleParameters, apply_opacity
from salstream.rendering.matting import Matte
from salstream.results import Result


@dataclass
class CutoutStyle:
    parameters: StyleParameters

    def __call__(self, image: PlanarImage, result: Result) -> PlanarImage:
        matte = Matte(image, result)
        background, opacity = self.parameters.background, self.parameters.opacity
        if background is None:
            # Fill transparent pixels with foreground colors, so that a player that ignores alpha
            # does not reveal the original background.
            canvas = matte.composite_onto(
                matte.upscale_image(matte.foreground_colors), blend_edges=False
            )
            alpha = matte.get_alpha()
            canvas.alpha = cv2.convertScaleAbs(alpha, alpha=opacity, beta=255 * (1 - opacity))
            if image.alpha is not None:
                canvas.alpha = cv2.min(canvas.alpha, image.alpha)
            return canvas if opacity == 1 else apply_opacity(canvas, image, 0)
        if callable(background):
            canvas = background(image, result.time)
        else:
            canvas = image.allocate_like(image.size)
            for plane, value in zip(canvas.planes, image.convert_color(background), strict=True):
                plane[:] = value
        canvas.alpha = image.alpha if opacity < 1 else None
        return apply_opacity(matte.composite_onto(canvas), image, opacity)
