"""Resolves a source argument to a camera, a network stream or a file."""

import os
import threading
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Protocol

from salstream.frame import Frame
from salstream.geometry import Size
from salstream.media.capture.camera import Camera, find_first_camera
from salstream.media.capture.connection import ConnectionSettings
from salstream.media.capture.network import NetworkStream
from salstream.media.decoding.reader import VideoReader
from salstream.pipeline import FrameSource

SourceArg = int | str | os.PathLike[str]


class LiveSource(FrameSource, Protocol):
    name: str
    """Display name, without credentials."""
    is_mirrored: bool
    """Whether previews are flipped horizontally, as users expect of a webcam."""

    @property
    def status(self) -> str | None:
        """The reason that no frames are arriving, or None while they are."""


class RealtimeFileSource:
    """A video file that delivers its frames in real time, like a camera."""

    is_live = True
    is_mirrored = False
    status = None

    def __init__(self, path: Path, loop: bool) -> None:
        self._path, self._loop, self.name = path, loop, path.name

    def read_frames(self, stop: threading.Event) -> Generator[Frame]:
        start_time, end_time, frame_index = None, 0.0, 0
        while not stop.is_set():
            loop_offset = end_time
            with VideoReader(self._path, report_corruption=not self._loop) as reader:
                for frame in reader.read_frames(stop):
                    start_time, time = start_time or monotonic(), loop_offset + frame.time
                    if stop.wait(start_time + time - monotonic()):
                        return
                    yield replace(
                        frame, index=frame_index, time=time, arrival_time=start_time + time
                    )
                    end_time, frame_index = time + frame.duration, frame_index + 1
            if not self._loop:
                return


def get_source_path(source: SourceArg | None) -> Path | None:
    """Return the file path of `source`, or None for a camera or a URL."""
    if source is None or isinstance(source, int) or _parse_device(source) is not None:
        return None
    return None if "://" in os.fspath(source) else Path(source)


def open_live_source(
    source: SourceArg | None,
    size: Size | None,
    fps: float | None,
    loop: bool,
    connection: ConnectionSettings | None = None,
) -> LiveSource:
    connection = connection or ConnectionSettings()
    device = find_first_camera() if source is None else _parse_device(source)
    if device is not None:
        return Camera(device, size, fps, connection)
    path = get_source_path(source)
    return RealtimeFileSource(path, loop) if path else NetworkStream(str(source), connection)


def _parse_device(source: SourceArg) -> int | str | None:
    if isinstance(source, int) or (
        isinstance(source, str) and source.isdecimal() and not os.path.isfile(source)
    ):
        return int(source)
    path = os.fspath(source)
    with suppress(OSError, ValueError):  # missing file or invalid path
        if path.startswith(("/dev/video", "/dev/v4l/")) or Path(path).is_char_device():
            return path
    return None
