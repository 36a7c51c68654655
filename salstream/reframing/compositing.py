"""Scales crops of an image into the panels of an output frame."""

from collections.abc import Sequence

import cv2

from salstream.arrays import get_size, resize_array
from salstream.frame import PlanarImage
from salstream.geometry import Size, Xywh
from salstream.reframing.aspect_ratio import compute_largest_crop, has_same_aspect_ratio

# The background is downscaled to this side length before the Gaussian blur.
_BACKGROUND_SIDE_PIXELS = 96
_BACKGROUND_SIGMA_PIXELS = 4.0
_BACKGROUND_GAIN = 0.6


def compose_panels(image: PlanarImage, boxes: Sequence[Xywh], size: Size) -> PlanarImage:
    """Return an image of `size` with one panel per box, stacked from top to bottom.

    A crop whose aspect ratio differs from its panel's is centered over a blurred copy of itself.
    """
    crops = [image.crop_copy(*box[:2], box[2:]) for box in boxes]
    if len(crops) == 1 and crops[0].size == size:
        return crops[0]
    canvas = image.allocate_like(size)
    tops = [size[1] * index // len(crops) & ~1 for index in range(len(crops))]
    for crop, top, bottom in zip(crops, tops, [*tops[1:], size[1]], strict=True):
        if bottom > top:
            _draw_panel(canvas, (0, top, size[0], bottom - top), crop)
    return canvas


def _draw_panel(canvas: PlanarImage, panel: Xywh, crop: PlanarImage) -> None:
    if not has_same_aspect_ratio(crop.size, panel[2:]):
        _draw_blurred_background(canvas, panel, crop)
        panel = _fit_centered_box(panel, crop.size)
    for source, target in zip(crop.planes, canvas.get_plane_views(panel), strict=True):
        if target.shape[1] > source.shape[1]:
            cv2.resize(source, get_size(target), target, interpolation=cv2.INTER_CUBIC)
        else:
            target[:] = resize_array(source, get_size(target))


def _draw_blurred_background(canvas: PlanarImage, panel: Xywh, crop: PlanarImage) -> None:
    sources = crop.get_plane_views(_fit_centered_box((0, 0, *crop.size), panel[2:]))
    blur_size = compute_largest_crop((_BACKGROUND_SIDE_PIXELS, _BACKGROUND_SIDE_PIXELS), panel[2:])
    black_levels = canvas.convert_color((0, 0, 0))
    targets = canvas.get_plane_views(panel)
    for source, target, black_level in zip(sources, targets, black_levels, strict=True):
        downscaled = resize_array(source, blur_size)
        blurred = cv2.GaussianBlur(downscaled, (0, 0), _BACKGROUND_SIGMA_PIXELS)
        offset = black_level * (1 - _BACKGROUND_GAIN)
        dimmed = cv2.convertScaleAbs(blurred, None, _BACKGROUND_GAIN, offset)
        cv2.resize(dimmed, get_size(target), target)


def _fit_centered_box(bounds: Xywh, aspect_ratio: Size) -> Xywh:
    """Return the largest box of `aspect_ratio` centered in `bounds`, at even offsets."""
    x, y, max_width, max_height = bounds
    width, height = compute_largest_crop((max_width, max_height), aspect_ratio)
    return x + ((max_width - width) // 2 & ~1), y + ((max_height - height) // 2 & ~1), width, height
