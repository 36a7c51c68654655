"""The progress value that jobs pass to their callback."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    """The progress of a job, as passed to its `progress` callback.

    Attributes
    ----------
    label : str
        The name of the current work. A job that reads its input twice has one label per pass.
    done : float
        Seconds of video processed. Equal to `items` if the input is not a video.
    total : float or None
        The final value of `done`. An estimate or None if the file does not store its duration.
    items : int
        The number of frames or files processed, from which a rate can be computed.
    unit : str
        The unit of `items`, such as "frames" or "files".
    """

    label: str
    done: float
    total: float | None
    items: int
    unit: str = "frames"


ProgressCallback = Callable[[Progress], None]
