"""Overlay styles, which render a result as an image.

To add a style, write its module in `styles/` and add it to `STYLE_OPACITIES`.
"""

from collections.abc import Sequence
from importlib import import_module
from numbers import Real
from typing import Any

from salstream.arrays import Array
from salstream.errors import OptionError
from salstream.frame import PlanarImage
from salstream.rendering.compositing import (
    DEFAULT_BLUR_STRENGTH,
    Background,
    BgrColor,
    Renderer,
    Style,
    StyleParameters,
)
from salstream.rendering.custom_style import CustomStyle, StyleFunction
from salstream.results import Result

STYLE_OPACITIES = {
    "heat": 0.6,
    "spotlight": 0.75,
    "outline": 1.0,
    "box": 1.0,
    "blur": 1.0,
    "side-by-side": 0.6,
    "map": 1.0,
    "cutout": 1.0,
}
"""Default opacity by style name.

The name determines the class: `side-by-side` is `SideBySideStyle` in `styles/side_by_side.py`.
"""

CHROMA_KEY_GREEN: BgrColor = (64, 177, 0)
StyleArg = str | StyleFunction


def draw(
    result: Result, *styles: StyleArg | Sequence[StyleArg], opacity: float | None = None
) -> Array:
    """Draw one or more styles on a copy of a result's frame.

    Parameters
    ----------
    result : Result
        A result from `stream` or `Estimator.update`. It is not modified.
    *styles : str, callable, or list of str or callable
        The styles, applied from left to right. The default is "heat". A callable is called as
        ``style(image, result)`` with the (height, width, 3) uint8 BGR output of the preceding
        styles. It returns an array of the same shape and dtype, or None if it drew in place.
    opacity : float, optional
        The opacity of the named styles, in [0, 1]. Each style has its own default.

    Returns
    -------
    image : (height, width, 3) ndarray of uint8
        The BGR image. With "side-by-side", its width is twice the frame width.

    Raises
    ------
    TypeError
        If `result` is not a `Result`.
    OptionError
        If `opacity` is outside [0, 1], a style name is unknown, "side-by-side" is not the last
        style, or a callable returns the wrong shape or dtype.

    Examples
    --------
    >>> image = salstream.draw(result, "blur", "box")
    """
    if not isinstance(result, Result):
        raise TypeError(f"expected a Result, got {type(result).__name__}")
    if opacity is not None and not (isinstance(opacity, Real) and 0 <= opacity <= 1):
        raise OptionError(f"opacity must be a number from 0 to 1, not {opacity!r}")
    stack = [style for argument in styles for style in validate_styles(argument)]
    return create_renderer(stack or "heat", opacity)(result).to_bgr()


def create_renderer(
    styles: StyleArg | Sequence[StyleArg],
    opacity: float | None = None,
    key_color: BgrColor | None = CHROMA_KEY_GREEN,
    *,
    background: Background | None = None,
    blur_strength: float = DEFAULT_BLUR_STRENGTH,
) -> Renderer:
    """Return a function that applies `styles` in order to each result of one video.

    `background` replaces the original background before any style is drawn. Without it, `cutout`
    fills the background with `key_color`, or writes an alpha channel if `key_color` is None.
    """
    stack = validate_styles(styles)
    style_objects = [
        _create_style(
            style, opacity, key_color if background is None else background, blur_strength
        )
        for style in stack
    ]
    if background is not None and stack[0] != "cutout":
        style_objects.insert(0, _create_style("cutout", 1.0, background, blur_strength))

    def render_result(result: Result) -> PlanarImage:
        image = result.image
        for apply_style in style_objects:
            image = apply_style(image, result)
        return image

    return render_result


def validate_styles(styles: StyleArg | Sequence[StyleArg]) -> list[StyleArg]:
    """Return a style, a sequence of styles or comma-separated names as a validated list."""
    arguments: list[Any] = list(styles) if isinstance(styles, list | tuple) and styles else [styles]
    stack: list[Any] = []
    for style in arguments:
        stack += map(str.strip, style.split(",")) if isinstance(style, str) else [style]
    for style in stack:
        if not (callable(style) or (isinstance(style, str) and style in STYLE_OPACITIES)):
            raise OptionError(f"style must be one of {', '.join(STYLE_OPACITIES)}, not {style!r}")
    if "side-by-side" in stack[:-1]:
        raise OptionError("side-by-side changes the image size, so it must be the last style")
    return stack


def hides_background(background: object, styles: StyleArg | Sequence[StyleArg]) -> bool:
    return background is not None or any(
        style in ("blur", "cutout") for style in validate_styles(styles)
    )


def resolve_default_style[T](background: object, style: T) -> T | str:
    """Return "cutout" instead of the default "heat" if `background` is set, otherwise `style`."""
    return "cutout" if background is not None and style == "heat" else style


def _create_style(
    style: StyleArg, opacity: float | None, background: Background | None, blur_strength: float
) -> Style:
    if callable(style):
        return CustomStyle(style)
    module = import_module(f"{__name__}.styles.{style.replace('-', '_')}")
    parameters = StyleParameters(
        STYLE_OPACITIES[style] if opacity is None else opacity, background, blur_strength
    )
    instance: Style = getattr(module, style.title().replace("-", "") + "Style")(parameters)
    return instance
