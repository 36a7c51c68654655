"""Identifies settings changes that may reveal the background and so require confirmation."""

from enum import IntEnum

from salstream.preview.background_filter import PERSON_AWARE_METHODS
from salstream.preview.settings import MethodSettings, StyleSettings
from salstream.rendering import hides_background, validate_styles
from salstream.rendering.compositing import Background

_MIN_CONCEALING_BLUR = 0.25  # background objects are recognizable below this strength


class _Concealment(IntEnum):
    NONE = 0
    PARTIAL = 1
    FULL = 2


def is_revealing_style(
    current: StyleSettings, requested: StyleSettings, background: Background | None
) -> bool:
    """Return True if `requested` may show more of the background than `current`.

    The effect of a custom style is unknown, so leaving one counts as revealing, and entering one
    conceals nothing.
    """
    current_stack = validate_styles(current.style)
    if any(map(callable, current_stack)) and current_stack != validate_styles(requested.style):
        return _get_concealment(requested, background) < _Concealment.FULL
    return _get_concealment(requested, background) < _get_concealment(current, background)


def is_revealing_method(
    current: MethodSettings,
    requested: MethodSettings,
    style: StyleSettings,
    background: Background | None,
) -> bool:
    """Return True if the background is hidden and `requested` replaces a person-aware method."""
    return (
        hides_background(background, style.style)
        and current.method in PERSON_AWARE_METHODS
        and requested.method not in PERSON_AWARE_METHODS
    )


def _get_concealment(settings: StyleSettings, background: Background | None) -> _Concealment:
    stack = validate_styles(settings.style)
    if background is not None and stack[0] != "cutout":  # the renderer prepends an opaque cutout
        return _Concealment.FULL
    replaces_background = "cutout" in stack or "map" in stack
    if not (replaces_background or "blur" in stack):
        return _Concealment.NONE
    if settings.opacity in (None, 1) and (
        replaces_background or settings.blur >= _MIN_CONCEALING_BLUR
    ):
        return _Concealment.FULL
    return _Concealment.PARTIAL
