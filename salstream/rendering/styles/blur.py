"""Blurs the background."""

from dataclasses import dataclass

from salstream.frame import PlanarImage
from salstream.rendering.compositing import StyleParameters, apply_opacity
from salstream.rendering.matting import Matte
from salstream.results import Result

_MIN_RADIUS_FRACTION, _MAX_RADIUS_FRACTION = 0.004, 0.04  # of the image diagonal


@dataclass
class BlurStyle:
    parameters: StyleParameters

    def __call__(self, image: PlanarImage, result: Result) -> PlanarImage:
        matte = Matte(image, result)
        radius_ratio = _MAX_RADIUS_FRACTION / _MIN_RADIUS_FRACTION
        radius = _MIN_RADIUS_FRACTION * radius_ratio**self.parameters.blur_strength
        canvas = matte.composite_onto(matte.upscale_image(matte.blur_background(radius)))
        canvas.alpha = image.alpha
        return apply_opacity(canvas, image, self.parameters.opacity)
