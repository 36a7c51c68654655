"""Alpha matting with color decontamination, so that soft edges contain no background color."""

from functools import cached_property

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from salstream.arrays import Array, compute_size_for_area, get_size, resize_array, to_uint8
from salstream.frame import PlanarImage
from salstream.geometry import Size
from salstream.results import Result

_GRID_AREA_PIXELS = 160 * 90  # the resolution of the foreground and background color estimates
_GRID_UPSCALE_FACTOR = 3
# Alpha is clamped to 0 and 1 beyond these levels. A low alpha would leak the background, and each
# semitransparent pixel adds processing time.
_TRANSPARENT_LEVEL, _OPAQUE_LEVEL = 12, 243
_ALPHA_LUT = np.interp(np.arange(256), (_TRANSPARENT_LEVEL, _OPAQUE_LEVEL), (0, 1)).astype(
    np.float32
)
_SMALL_KERNEL_CELLS, _LARGE_KERNEL_CELLS = 5, 31


def has_subject(result: Result) -> bool:
    """Return True if `result` has a subject. Without one, the matte is entirely transparent."""
    return result.box is not None


class Matte:
    """The per-pixel alpha of the subject in an image, with foreground and background colors."""

    def __init__(self, image: PlanarImage, result: Result) -> None:
        self._image, self._result = image, result
        self._resized_levels: dict[Size, Array] = {}
        self._grid_size = compute_size_for_area(image.size, _GRID_AREA_PIXELS)

    def get_alpha(self) -> Array:
        return cv2.LUT(self._levels, to_uint8(_ALPHA_LUT))

    def _get_resized_levels(self, size: Size) -> Array:
        if size not in self._resized_levels:
            self._resized_levels[size] = resize_array(self._levels, size)
        return self._resized_levels[size]

    @cached_property
    def _levels(self) -> Array:
        size, alpha = self._image.size, self._image.alpha
        if not has_subject(self._result):
            return np.zeros(size[::-1], np.uint8)
        levels = self._result.get_uint8_map(size)
        return levels if alpha is None else cv2.min(levels, alpha)

    @cached_property
    def foreground_colors(self) -> Array:
        """A low-resolution BGR image of the foreground colors, extrapolated over the background."""
        return self._extrapolate_colors(self._grid_alpha)

    @cached_property
    def background_colors(self) -> Array:
        """A low-resolution BGR image of the background colors, extrapolated over the foreground."""
        return self._extrapolate_colors(1 - self._grid_alpha)

    def blur_background(self, radius: float) -> Array:
        """Return a blurred, low-resolution BGR background that contains no foreground color.

        `radius` is the Gaussian sigma, as a fraction of the image diagonal.
        """
        filled = cv2.copyTo(
            self._grid_colors,
            (self._compute_purity(1 - self._grid_alpha) > 0.5).view(np.uint8),
            self.background_colors.copy(),
        )
        return cv2.GaussianBlur(filled, (0, 0), radius * float(np.hypot(*self._grid_size)))

    def upscale_image(self, small_bgr: Array) -> PlanarImage:
        """Convert `small_bgr` to the size and pixel format of the matte's image."""
        canvas = self._image.allocate_like(self._image.size)
        for plane, layer in zip(canvas.planes, self._convert_to_planes(small_bgr), strict=True):
            cv2.resize(layer, get_size(plane), plane)
        return canvas

    def composite_onto(self, canvas: PlanarImage, *, blend_edges: bool = True) -> PlanarImage:
        """Draw the foreground onto `canvas` in place.

        If `blend_edges` is False, edge pixels get the unblended foreground color, for use with a
        separate alpha channel.
        """
        edges: dict[Size, _EdgePixels] = {}
        # Upscale the color grids, or large semitransparent regions would show block artifacts.
        fine_size = (
            _GRID_UPSCALE_FACTOR * self._grid_size[0],
            _GRID_UPSCALE_FACTOR * self._grid_size[1],
        )
        for target, source, foreground, background in zip(
            canvas.planes,
            self._image.planes,
            [
                cv2.resize(plane, fine_size)
                for plane in self._convert_to_planes(self.foreground_colors)
            ],
            [
                cv2.resize(plane, fine_size)
                for plane in self._convert_to_planes(self.background_colors)
            ],
            strict=True,
        ):
            size = get_size(target)
            if size not in edges:
                edges[size] = _EdgePixels(self._get_resized_levels(size), fine_size)
            edge = edges[size]
            alpha = edge.alpha
            local_foreground = foreground.take(edge.cell_indices).astype(np.float32)
            local_background = background.take(edge.cell_indices)
            # `expected` is the composite of the local colors. The residual is image detail, which
            # is assigned to the foreground in proportion to alpha.
            expected = alpha * local_foreground + edge.inverse_alpha * local_background
            color = local_foreground + alpha * (edge.read_values(source) - expected)
            if blend_edges:
                color = alpha * color + edge.inverse_alpha * edge.read_values(target)
            cv2.copyTo(source, edge.opaque_mask, target)
            edge.write_values(target, (color + 0.5).clip(0, 255).astype(np.uint8))
        return canvas

    @cached_property
    def _grid_alpha(self) -> Array:
        levels = self._get_resized_levels(get_size(self._image.planes[-1]))
        return cv2.LUT(resize_array(levels, self._grid_size), _ALPHA_LUT)

    @cached_property
    def _grid_colors(self) -> Array:
        if self._image is self._result.image:
            return resize_array(self._result.small_image, self._grid_size)
        return self._image.to_resized_bgr(self._grid_size)

    def _compute_purity(self, alpha: Array) -> Array:
        """Return a weight near 1 where `alpha` is 1 in a cell's entire 3x3 neighborhood."""
        return cv2.pow(cv2.erode(alpha, np.ones((3, 3), np.uint8)), 8)

    def _extrapolate_colors(self, alpha: Array) -> Array:
        # Mixed cells have a small weight, so that thin structures also get a color estimate.
        weight = self._compute_purity(alpha) + 1e-4 * cv2.pow(alpha, 4) + 1e-9
        sums = cv2.cvtColor(self._grid_colors, cv2.COLOR_BGR2BGRA).astype(np.float32)
        sums *= cv2.merge([weight] * 4)
        local_sums, wide_sums = (
            cv2.blur(sums, (side, side)) for side in (_SMALL_KERNEL_CELLS, _LARGE_KERNEL_CELLS)
        )
        total = cv2.add(
            cv2.scaleAdd(wide_sums, 1e-3, local_sums), np.multiply(cv2.mean(sums), 1e-6)
        )
        *colors, weights = cv2.split(total)
        return cv2.merge(
            [cv2.divide(color, weights, scale=255, dtype=cv2.CV_8U) for color in colors]
        )

    def _convert_to_planes(self, small_bgr: Array) -> list[Array]:
        return list(cv2.split(self._image.convert_from_bgr(small_bgr)))


class _EdgePixels:
    """The semitransparent pixels of a matte, with indexed access to them in a plane."""

    def __init__(self, levels: Array, grid_size: Size) -> None:
        width, height = get_size(levels)
        self.opaque_mask = cv2.threshold(levels, _OPAQUE_LEVEL - 1, 1, cv2.THRESH_BINARY)[1]
        visible_mask = cv2.threshold(levels, _TRANSPARENT_LEVEL, 1, cv2.THRESH_BINARY)[1]
        indices = np.flatnonzero(
            cv2.subtract(visible_mask, self.opaque_mask, visible_mask).view(bool)
        )
        self._rows = indices // width
        self._columns = indices - self._rows * width
        self._indices_by_stride = {width: indices}
        self.alpha = _ALPHA_LUT.take(levels.take(indices))
        self.inverse_alpha = 1 - self.alpha
        row_cells = np.arange(height) * grid_size[1] // height * grid_size[0]
        column_cells = np.arange(width) * grid_size[0] // width
        self.cell_indices = row_cells.take(self._rows) + column_cells.take(self._columns)

    def read_values(self, plane: Array) -> Array:
        flat_plane, indices = self._flatten_plane(plane)
        return flat_plane.take(indices)

    def write_values(self, plane: Array, values: Array) -> None:
        flat_plane, indices = self._flatten_plane(plane)
        flat_plane[indices] = values

    def _flatten_plane(self, plane: Array) -> tuple[Array, Array]:
        """Return a 1-D view of `plane`, including row padding, and the pixels' indices in it.

        One flat index is much faster than separate row and column indices.
        """
        (width, height), stride = get_size(plane), plane.strides[0]
        if stride not in self._indices_by_stride:
            self._indices_by_stride[stride] = self._rows * stride + self._columns
        flat_plane = as_strided(plane, (stride * (height - 1) + width,), (1,))
        return flat_plane, self._indices_by_stride[stride]
