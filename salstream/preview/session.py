"""The state of a live run, shared by the window and the web page."""

import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple, Protocol

from salstream.errors import OptionError
from salstream.frame import Frame, PlanarImage
from salstream.media.capture.sources import LiveSource
from salstream.methods.registry import METHOD_NAMES
from salstream.preview.background_filter import AnalyzedFrame
from salstream.preview.method_switcher import MethodSwitcher
from salstream.preview.privacy import is_revealing_method, is_revealing_style
from salstream.preview.settings import MethodSettings, StyleSettings
from salstream.rendering import STYLE_OPACITIES, create_renderer, hides_background, validate_styles
from salstream.rendering.compositing import Background, Renderer

KEY_BINDINGS = {
    "s": "style", "m": "method", "o": "motion", "t": "temporal", " ": "pause", "p": "snapshot",
    "h": "help", "?": "help", "q": "quit", "\x1b": "quit", "y": "reveal",
}  # fmt: skip
_NOTICE_SECONDS = 5.0
_CONFIRMATION_DELAY_SECONDS = 0.7  # longer than typing "easy" or "my" into the wrong window
_CONFIRMATION_TIMEOUT_SECONDS = 10.0


class _PendingChange(NamedTuple):
    """A change that may reveal the background. The action "reveal" applies it."""

    action: str
    value: str
    request_time: float

    @property
    def is_confirmable(self) -> bool:
        return monotonic() - self.request_time >= _CONFIRMATION_DELAY_SECONDS


class RenderedFrame(NamedTuple):
    analyzed_frame: AnalyzedFrame
    image: PlanarImage
    """The frame with its overlay, not mirrored."""
    style: StyleSettings

    @property
    def frame(self) -> Frame:
        return self.analyzed_frame.result.pipeline_frame


class LiveOutput(Protocol):
    """The window, the web page, the recording or the virtual camera."""

    def show_frame(self, rendered: RenderedFrame | None) -> None:
        """Output `rendered`, which is None if no frame arrived within the poll interval."""


class LiveSession:
    """Settings objects are immutable and replaced atomically, so any thread may read them."""

    def __init__(
        self,
        source: LiveSource,
        method: MethodSettings,
        style: StyleSettings,
        background: Background | None = None,
    ) -> None:
        self.source, self.style, self._background = source, style, background
        self.method_switcher, self._method_cursor = (
            MethodSwitcher(method),
            _get_choice_name(method.method),
        )
        self._style_choices = _list_choices(STYLE_OPACITIES, _format_style(style), style.style)
        self._method_choices = _list_choices(
            METHOD_NAMES, _get_choice_name(method.method), method.method
        )
        self._pending_change: _PendingChange | None = None
        self._cached_renderer: tuple[StyleSettings, Renderer] | None = None
        self._render_lock = threading.Lock()
        self.is_paused = self.is_help_visible = self.is_finished = False
        self.latest_frame: RenderedFrame | None = None
        self.displayed_frame: RenderedFrame | None = None
        """The frame in the window and the web page: the latest one, unless paused."""
        self.dropped_frame_count = 0
        self._display_times: deque[float] = deque(maxlen=30)
        self._latency = 0.0
        self._notice = "", 0.0

    def process_frame(self, frame: Frame) -> AnalyzedFrame:
        return self.method_switcher.process_frame(frame)

    def render_frame(self, analyzed: AnalyzedFrame) -> RenderedFrame:
        with self._render_lock:  # styles are stateful, and `accept_frame` runs on another thread
            style = self.style
            if self._cached_renderer is None or self._cached_renderer[0] is not style:
                renderer = create_renderer(
                    style.style,
                    style.opacity,
                    background=self._background,
                    blur_strength=style.blur,
                )
                self._cached_renderer = style, renderer
            is_background_hidden = hides_background(self._background, style.style)
            result = analyzed.remove_static_subjects() if is_background_hidden else analyzed.result
            return RenderedFrame(analyzed, self._cached_renderer[1](result), style)

    def accept_frame(self, rendered: RenderedFrame | None) -> None:
        """Update the displayed frame. During a pause or stall, re-render it on a style change."""
        self.latest_frame = rendered or self.latest_frame
        if rendered and (not self.is_paused or self.displayed_frame is None):
            self.displayed_frame = rendered
        elif self.displayed_frame and self.displayed_frame.style is not self.style:
            self.displayed_frame = self.render_frame(self.displayed_frame.analyzed_frame)

    def record_frame_timing(self, rendered: RenderedFrame) -> None:
        """Update the frame rate and latency statistics. Call after `rendered` is displayed."""
        self._display_times.append(monotonic())
        self._latency += 0.2 * (monotonic() - rendered.frame.arrival_time - self._latency)

    def apply_action(self, action: str, value: str | None = None) -> None:
        """Apply a user action. "style" and "method" without `value` select the next choice.

        A change that may reveal the background stays pending until the action "reveal". Any other
        action except "dismiss" cancels it.
        """
        method, pending = self.method_switcher.target_settings, self._get_pending_change()
        if action != "dismiss" and (action != "reveal" or (pending and pending.is_confirmable)):
            self._pending_change = None
        try:
            if action in ("style", "method"):
                self._change_setting(action, value or self._get_next_choice(action, pending))
            elif action == "blur":
                self._change_setting(action, value or "")
            elif action == "reveal" and pending and pending.is_confirmable:
                self._change_setting(pending.action, pending.value, is_confirmed=True)
            elif action in ("motion", "temporal"):
                self.method_switcher.request_settings(
                    replace(method, **{action: not getattr(method, action)})
                )
        except OptionError as error:
            self.show_notice(str(error))
        if action == "dismiss":
            self.method_switcher.error = ""
        self.is_paused ^= action == "pause"
        self.is_help_visible ^= action == "help"
        self.is_finished |= action == "quit"

    def _get_pending_change(self) -> _PendingChange | None:
        pending = self._pending_change
        if pending and monotonic() - pending.request_time < _CONFIRMATION_TIMEOUT_SECONDS:
            return pending
        return None

    def _get_next_choice(self, action: str, pending: _PendingChange | None) -> str:
        """Return the choice after the pending one, or after the current one if none is pending."""
        if action == "style":
            names, current = list(self._style_choices), _format_style(self.style)
        else:
            names, current = list(self._method_choices), self._method_cursor
        if pending and pending.action == action:
            current = pending.value
        return names[(names.index(current) + 1) % len(names) if current in names else 0]

    def _change_setting(self, action: str, value: str, *, is_confirmed: bool = False) -> None:
        if action == "method":
            current = self.method_switcher.target_settings
            method = replace(current, method=self._method_choices.get(value, value))
            is_revealing = is_revealing_method(current, method, self.style, self._background)
            if is_confirmed or not is_revealing:
                self._method_cursor = value  # the next step skips a method that fails to load
                self.method_switcher.request_settings(method)
                return
        else:
            setting = (
                _parse_number(value) if action == "blur" else self._style_choices.get(value, value)
            )
            style = replace(self.style, **{action: setting})
            if is_confirmed or not is_revealing_style(self.style, style, self._background):
                self.style = style
                return
        self._pending_change = _PendingChange(action, value, monotonic())

    def show_notice(self, text: str) -> None:
        self._notice = text, monotonic() + _NOTICE_SECONDS

    def get_state(self) -> dict[str, Any]:
        now, times, method = (
            monotonic(),
            list(self._display_times),
            self.method_switcher.target_settings,
        )
        is_streaming = len(times) > 1 and now - times[-1] < 1
        pending = self._get_pending_change()
        return {
            "source": self.source.name,
            "mirrored": self.source.is_mirrored,
            "style": _format_style(self.style),
            "choices": {"style": list(self._style_choices), "method": list(self._method_choices)},
            "warning": (
                f"{pending.action.title()} {pending.value} may reveal the background."
                if pending
                else ""
            ),
            "confirmable": bool(pending and pending.is_confirmable),
            "blur": self.style.blur,
            "method": _get_choice_name(method.method),
            "motion": method.motion,
            "temporal": method.temporal,
            "pause": self.is_paused,
            "fps": round((len(times) - 1) / (times[-1] - times[0] + 1e-6)) if is_streaming else 0,
            "latency": round(1000 * self._latency),
            "dropped": self.dropped_frame_count,
            "notice": self._get_notice(),
            "error": self.method_switcher.error,
        }

    def _get_notice(self) -> str:
        target_method, active_method = (
            self.method_switcher.target_settings.method,
            self.method_switcher.active_settings.method,
        )
        if status := self.source.status:
            return status
        if target_method != active_method:
            return (
                f"loading {_get_choice_name(target_method)}; "
                f"{_get_choice_name(active_method)} is still active"
            )
        if monotonic() < self._notice[1]:
            return self._notice[0]
        return "paused" if self.is_paused else ""


def _list_choices(names: Iterable[str], initial_name: str, initial: object) -> dict[str, Any]:
    """Map each menu entry to its setting. An initial stack or custom function comes first."""
    choices = {name: name for name in names}
    return dict(choices) if initial_name in choices else {initial_name: initial, **choices}


def _format_style(settings: StyleSettings) -> str:
    return ",".join(map(_get_choice_name, validate_styles(settings.style)))


def _get_choice_name(choice: object) -> str:
    """Return the name of a built-in style or method, or "custom" for a callable."""
    return choice if isinstance(choice, str) else "custom"


def _parse_number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        raise OptionError(f"expected a number, not {text!r}") from None
