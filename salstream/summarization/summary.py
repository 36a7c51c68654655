"""The in-memory summary that `analyse` and `load_summary` return."""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2

from salstream.arrays import Array
from salstream.errors import InputError
from salstream.summarization.thumbnails import decode_jpeg, downscale_to_fit, draw_contact_sheet

_MAX_TILE_SIDE_PIXELS = 320


class ScoredShot(NamedTuple):
    """A shot and its importance score.

    Attributes
    ----------
    start_frame, end_frame : int
        The range of frame indices. `end_frame` is exclusive.
    start, end : float
        The time range, in seconds.
    score : float
        The mean score of the shot's frames, in [0, 1].
    """

    start_frame: int
    end_frame: int
    start: float
    end: float
    score: float


class Event(NamedTuple):
    """The interval from the first subject's arrival to the last subject's departure.

    Attributes
    ----------
    start_frame, end_frame : int
        The range of frame indices. `end_frame` is exclusive.
    start, end : float
        The time range, in seconds.
    subjects : list of int
        The IDs of the event's subjects, as in ``Summary.subjects["id"]``.
    """

    start_frame: int
    end_frame: int
    start: float
    end: float
    subjects: list[int]


class Highlight(NamedTuple):
    """A segment of the highlight video.

    Attributes
    ----------
    start, end : float
        The time range in the source video, in seconds.
    """

    start: float
    end: float


@dataclass(frozen=True)
class Keyframe:
    """A representative frame of the video.

    Attributes
    ----------
    frame : int
        The frame index.
    time : float
        The frame's time, in seconds.
    shot : int
        The index in ``Summary.shots``.
    score : float
        The frame's importance score, in [0, 1].
    jpeg : bytes
        The content of the JPEG file. Empty if the file was deleted from the summary directory.
    """

    frame: int
    time: float
    shot: int
    score: float
    jpeg: bytes = field(repr=False)

    @property
    def image(self) -> Array:
        """The decoded frame at full size: a (height, width, 3) BGR ndarray of uint8.

        Raises
        ------
        InputError
            If the JPEG file was missing or cannot be decoded.
        """
        if (image := decode_jpeg(self.jpeg)) is None:
            raise InputError(f"keyframes/{self.frame:05d}.jpg: the file is missing or corrupt")
        return image

    def _repr_jpeg_(self) -> bytes | None:
        return self.jpeg or None


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """The shots, subjects, events and keyframes of a video.

    Times are in seconds, and coordinates are in pixels.

    Attributes
    ----------
    source : str
        The file name of the video.
    width, height : int
        The frame size.
    start, end : float
        The analyzed time range.
    frames : dict of str to (N,) ndarray
        The columns of ``frames.csv``, with one element per frame: ``frame``, ``time``, ``shot``,
        ``score``, ``x``, ``y``, ``width``, ``height``, ``centroid_x``, ``centroid_y``, ``area``
        and ``motion``. ``score`` and ``area`` are in [0, 1]. The box and the centroid are NaN if
        nothing is salient.
    subjects : dict of str to (M,) ndarray
        The columns of ``subjects.csv``, with one element per subject per frame: ``frame``,
        ``time``, ``id``, ``x``, ``y``, ``width``, ``height`` and ``score``.
    shots : list of ScoredShot
        The shots, in time order.
    keyframes : list of Keyframe
        The keyframes, in time order.
    events : list of Event
        The events, in time order.
    highlights : list of Highlight
        The segments of the highlight video. Empty if none was written.
    """

    source: str
    width: int
    height: int
    start: float
    end: float
    frames: dict[str, Array]
    subjects: dict[str, Array]
    shots: list[ScoredShot]
    keyframes: list[Keyframe]
    events: list[Event]
    highlights: list[Highlight]

    def __repr__(self) -> str:
        return (
            f"Summary({self.source!r}, {self.start:g} to {self.end:g} s, "
            f"frames={len(self.frames['frame'])}, shots={len(self.shots)}, "
            f"events={len(self.events)}, keyframes={len(self.keyframes)})"
        )

    def _repr_png_(self) -> bytes:
        """Return a PNG for notebooks: a chart of the scores and events, above the keyframes."""
        images = ((keyframe.time, decode_jpeg(keyframe.jpeg)) for keyframe in self.keyframes)
        sheet = draw_contact_sheet(
            [
                (time, downscale_to_fit(image, _MAX_TILE_SIDE_PIXELS))
                for time, image in images
                if image is not None
            ],
            self.frames["time"],
            self.frames["score"],
            self.end,
            [(event.start, event.end) for event in self.events],
        )
        return cv2.imencode(".png", sheet)[1].tobytes()
