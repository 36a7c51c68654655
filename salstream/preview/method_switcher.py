"""Loads a new method in the background while the active method keeps processing frames."""

import logging
import threading
from collections.abc import Callable

from salstream.errors import SalstreamError
from salstream.frame import Frame
from salstream.preview.background_filter import (
    PERSON_AWARE_METHODS,
    AnalyzedFrame,
    LocalMotionDetector,
)
from salstream.preview.settings import MethodSettings

logger = logging.getLogger(__name__)
_JOIN_TIMEOUT_SECONDS = 1.0


class MethodSwitcher:
    def __init__(self, settings: MethodSettings) -> None:
        self.active_settings = self.target_settings = settings
        self.error = ""
        """Error message of the last failed change."""
        self._analyze_frame = _create_analyzer(settings)
        self._unexpected_error: Exception | None = None
        self._lock = threading.Lock()
        self._loader_threads: list[threading.Thread] = []

    def process_frame(self, frame: Frame) -> AnalyzedFrame:
        if self._unexpected_error:
            raise self._unexpected_error
        return self._analyze_frame(frame)

    def request_settings(self, settings: MethodSettings) -> None:
        with self._lock:
            self.target_settings, self.error = settings, ""
            if settings == self.active_settings:
                self.target_settings = self.active_settings
                return
            loader_thread = threading.Thread(
                target=self._load_method, args=[settings], name="method-loader", daemon=True
            )
            self._loader_threads = [
                *filter(threading.Thread.is_alive, self._loader_threads),
                loader_thread,
            ]
            loader_thread.start()

    def close(self) -> None:
        """Join the last loader thread with a timeout, because a download cannot be interrupted."""
        if self._loader_threads:
            self._loader_threads[-1].join(_JOIN_TIMEOUT_SECONDS)

    def _load_method(self, settings: MethodSettings) -> None:
        try:
            analyze_frame = _create_analyzer(settings)
        except SalstreamError as error:
            logger.warning("%s", error)
            with self._lock:
                if settings is self.target_settings:
                    self.target_settings, self.error = self.active_settings, str(error)
        except Exception as error:
            self._unexpected_error = error
        else:
            with self._lock:
                if settings is self.target_settings:
                    self.active_settings, self._analyze_frame = settings, analyze_frame


def _create_analyzer(settings: MethodSettings) -> Callable[[Frame], AnalyzedFrame]:
    estimator, motion_detector = settings.create_estimator(), LocalMotionDetector()

    def analyze_frame(frame: Frame) -> AnalyzedFrame:
        result = estimator.process_frame(frame)
        return AnalyzedFrame(
            result,
            None
            if settings.method in PERSON_AWARE_METHODS
            else motion_detector.update_mask(result),
        )

    return analyze_frame
