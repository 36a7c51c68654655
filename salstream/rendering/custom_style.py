"""Adapts a user function of a BGR image and a result to the `Style` interface."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from salstream.arrays import Array
from salstream.errors import OptionError
from salstream.frame import BgrImage, PlanarImage
from salstream.results import Result

StyleFunction = Callable[[Array, Result], Array | None]


@dataclass
class CustomStyle:
    function: StyleFunction

    def __call__(self, image: PlanarImage, result: Result) -> PlanarImage:
        bgr = image.to_bgr().copy()  # the function may modify it in place
        output = self.function(bgr, result)
        output = bgr if output is None else output
        is_array = isinstance(output, np.ndarray)
        if not is_array or (output.dtype, output.shape) != (bgr.dtype, bgr.shape):
            actual = (
                f"{output.dtype} of shape {output.shape}" if is_array else type(output).__name__
            )
            raise OptionError(
                f"a style must return a uint8 array of shape {bgr.shape}, not {actual}"
            )
        # Copy the array: the function may reuse it while this frame is in the encoder queue.
        owned_output = output if output is bgr else output.copy()
        return BgrImage(owned_output, image.alpha, image.icc_profile)
