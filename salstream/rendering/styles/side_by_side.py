"""Draws the input image on the left and the `heat` style on the right."""

import numpy as np

from salstream.frame import PlanarImage
from salstream.rendering.compositing import StyleParameters
from salstream.rendering.styles.heat import HeatStyle
from salstream.results import Result


class SideBySideStyle:
    def __init__(self, parameters: StyleParameters) -> None:
        self._heat = HeatStyle(parameters)

    def __call__(self, image: PlanarImage, result: Result) -> PlanarImage:
        heat_image = self._heat(image, result)
        canvas = image.allocate_like((2 * image.size[0], image.size[1]))
        for target, left, right in zip(canvas.planes, image.planes, heat_image.planes, strict=True):
            target[:, : left.shape[1]], target[:, -right.shape[1] :] = left, right
        if image.alpha is not None:
            canvas.alpha = np.tile(image.alpha, 2)
        return canvas
