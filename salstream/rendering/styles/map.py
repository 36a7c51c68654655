"""Draws the saliency map in grayscale."""

from dataclasses import dataclass

import cv2

from salstream.frame import PlanarImage
from salstream.rendering.compositing import StyleParameters, apply_opacity
from salstream.results import Result


@dataclass
class MapStyle:
    parameters: StyleParameters

    def __call__(self, image: PlanarImage, result: Result) -> PlanarImage:
        canvas, levels = image.allocate_like(image.size), result.get_uint8_map()
        level_range = image.convert_color((0, 0, 0)), image.convert_color((255, 255, 255))
        for plane, black, white in zip(canvas.planes, *level_range, strict=True):
            if black == white:  # a chroma plane, which is constant for gray
                plane[:] = black
            else:
                cv2.convertScaleAbs(levels, plane, (white - black) / 255, black)
        return apply_opacity(canvas, image, self.parameters.opacity)
