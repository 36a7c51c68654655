"""Composites low-resolution layers directly onto the planes of an image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from salstream.arrays import Array, get_size, to_uint8
from salstream.frame import PlanarImage
from salstream.results import Result, ResultCache

type BgrColor = tuple[int, int, int]
ACCENT_COLOR: BgrColor = (60, 220, 255)
DARK_COLOR: BgrColor = (20, 20, 20)
DEFAULT_BLUR_STRENGTH = 0.5
type Background = BgrColor | Callable[[PlanarImage, float], PlanarImage]
"""A color, or a function of (template, time) that returns a new image in the template's format."""
type Renderer = Callable[[Result], PlanarImage]
"""Renders the results of a single video, so it may be stateful."""
type Style = Callable[[PlanarImage, Result], PlanarImage]
"""One style of a stack. It returns a new image and must not modify the input image."""
type Overlay = Callable[[PlanarImage], PlanarImage]
"""Applies precomputed full-resolution layers to a copy of any image of the same type and size."""


@dataclass(frozen=True)
class StyleParameters:
    opacity: float
    background: Background | None = None
    """The background of `cutout`. None produces an alpha channel."""
    blur_strength: float = DEFAULT_BLUR_STRENGTH
    """The strength of the `blur` style, in [0, 1]."""


def apply_linear_ramp(values: Array, low: float, high: float) -> Array:
    """Map `low` to 0 and `high` to 1 linearly, clipping the result to [0, 1]."""
    return np.asarray(np.clip((values - low) * (1 / (high - low)), 0, 1), np.float32)


def apply_opacity(canvas: PlanarImage, original: PlanarImage, opacity: float) -> PlanarImage:
    """Blend `canvas` in place with `original`, which has the weight 1 - `opacity`."""
    if opacity < 1:
        for plane, original_plane in zip(canvas.planes, original.planes, strict=True):
            cv2.addWeighted(plane, opacity, original_plane, 1 - opacity, 0, plane)
    return canvas


def create_darkening_overlay(template: PlanarImage, darkness: Array) -> Overlay:
    """Return an overlay that blends toward black by the low-resolution `darkness`, in [0, 1]."""
    alpha_layer = to_uint8(darkness)
    sizes = list(map(get_size, template.planes))
    gains = {size: cv2.resize(~alpha_layer, size) for size in set(sizes)}
    plane_formats = list(zip(sizes, template.convert_color((0, 0, 0)), strict=True))
    black_offsets = {
        (size, black_level): cv2.resize(
            cv2.convertScaleAbs(alpha_layer, alpha=black_level / 255), size
        )
        for size, black_level in set(plane_formats)
        if black_level
    }

    def apply_darkening(image: PlanarImage) -> PlanarImage:
        canvas = image.copy()
        for plane, (size, black_level) in zip(canvas.planes, plane_formats, strict=True):
            cv2.multiply(plane, gains[size], plane, 1 / 255)
            if black_level:
                cv2.add(plane, black_offsets[size, black_level], plane)
        return canvas

    return apply_darkening


def create_tint_overlay(template: PlanarImage, bgr_delta: Array) -> Overlay:
    """Return an overlay that adds the signed, low-resolution `bgr_delta` to an image.

    Unlike alpha blending with a color, addition preserves the contrast of fine detail.
    """
    biased_delta = cv2.convertScaleAbs(bgr_delta.clip(-127, 127), beta=128)
    neutral = np.full(3, 128, np.uint8)
    x, y, width, height = cv2.boundingRect(
        cv2.bitwise_not(cv2.inRange(biased_delta, neutral, neutral))
    )
    if not width:
        return PlanarImage.copy
    # Upscale only the nonzero region, with a 1-pixel margin for the interpolation.
    extent = np.array(get_size(biased_delta) * 2)
    edges = np.array([x - 1, y - 1, x + width + 1, y + height + 1]).clip(0, extent)
    layers = cv2.split(
        template.convert_from_bgr(biased_delta[edges[1] : edges[3], edges[0] : edges[2]])
    )
    patches = []
    for plane_index, neutral_level in enumerate(template.convert_color((128, 128, 128))):
        scaled = edges * (get_size(template.planes[plane_index]) * 2) / extent
        left, top, right, bottom = np.rint(scaled).astype(int).tolist()
        if left < right and top < bottom:
            layer = cv2.resize(layers[plane_index], (right - left, bottom - top))
            # An unsigned addition and subtraction are faster than one signed addition.
            truncated: Array = cv2.threshold(layer, neutral_level, 0, cv2.THRESH_TRUNC)[1]
            increment = cv2.subtract(layer, truncated, layer)
            decrement = np.subtract(neutral_level, truncated, out=truncated)
            patches.append((plane_index, np.s_[top:bottom, left:right], increment, decrement))

    def apply_tint(image: PlanarImage) -> PlanarImage:
        canvas = image.copy()
        for plane_index, window, increment, decrement in patches:
            target = canvas.planes[plane_index][window]
            cv2.subtract(cv2.add(target, increment, target), decrement, target)
        return canvas

    return apply_tint


@dataclass
class CachedOverlayStyle(ABC):
    """A style whose overlay is recomputed only when the saliency map changes."""

    parameters: StyleParameters
    _cache: ResultCache[Overlay] = field(default_factory=ResultCache, init=False)

    @abstractmethod
    def create_overlay(self, image: PlanarImage, result: Result) -> Overlay: ...

    def __call__(self, image: PlanarImage, result: Result) -> PlanarImage:
        image_format = type(image), image.size
        return self._cache.get_or_compute(
            result, lambda: self.create_overlay(image, result), image_format
        )(image)


def compute_line_width(image: PlanarImage) -> float:
    return max(float(np.hypot(*image.size)) / 420, 2)


def draw_polylines(canvas: PlanarImage, contours: Sequence[Array], color: BgrColor) -> None:
    """Draw closed `contours` in `color`, with a dark border for contrast on any background."""
    width = compute_line_width(canvas)
    for plane, border_value, line_value in zip(
        canvas.planes, canvas.convert_color(DARK_COLOR), canvas.convert_color(color), strict=True
    ):
        scale = plane.shape[1] / canvas.size[0]
        points = [np.rint(16 * (contour * scale - 0.5)).astype(np.int32) for contour in contours]
        for value, thickness in ((border_value, 1.7 * width), (line_value, width)):
            cv2.polylines(
                plane, points, True, value, max(round(thickness * scale), 1), cv2.LINE_AA, 4
            )
