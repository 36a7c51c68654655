"""Exposes the threaded pipeline as a Python iterator."""

from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from salstream.errors import OptionError
from salstream.jobs.options import (
    SourceOptions,
    TimeRangeOptions,
    create_range_validator,
    define_option,
    validate_source,
)
from salstream.jobs.public_api import accept_options, translate_errors
from salstream.jobs.sampling import FrameSampler, create_sampled_pipeline
from salstream.media.capture.sources import SourceArg, get_source_path
from salstream.media.decoding.packet_times import read_frame_times
from salstream.media.decoding.reader import VideoReader
from salstream.media.time_ranges import TIME_TOLERANCE_SECONDS
from salstream.results import Result


@dataclass(frozen=True, kw_only=True)
class StreamOptions(SourceOptions, TimeRangeOptions):
    fps: float | None = define_option(
        None,
        "Yield about this many results per second, each with its source frame index.",
        create_range_validator(1e-3, 1e3),
    )
    realtime: bool = define_option(
        False, "Read a file at its native frame rate, dropping frames like a live source."
    )


class Stream(Generator[Result]):
    """An iterator of results. For a file it supports `len`, so tqdm can show the remaining time."""

    def __init__(self, source: SourceArg, options: StreamOptions) -> None:
        self._path = None if options.loop or options.realtime else get_source_path(source)
        if not self._path and not options.get_time_ranges().is_unbounded:
            raise OptionError("start and end apply to files, not to live sources")
        self._options = options
        # The generator must not reference `self`: a reference cycle would delay its finalization,
        # so the threads would keep running after the caller's loop exits.
        self._results = _generate_results(source, self._path, options)

    def send(self, value: None) -> Result:
        return next(self._results)

    def throw(self, *exc_info: Any) -> Result:
        return self._results.throw(*exc_info)

    def close(self) -> None:
        """Stop the pipeline threads."""
        self._results.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return self._length

    @cached_property
    def _length(self) -> int:
        if not self._path:
            raise TypeError("a live source has no length")
        [(start, end)] = self._options.get_time_ranges().ranges
        sampler = FrameSampler(self._options.fps)
        with translate_errors(stream, [self._path]):
            times = read_frame_times(self._path)
            return sum(
                sampler.accepts_time(time)
                for time in times
                if start <= time + TIME_TOLERANCE_SECONDS < end
            )


@accept_options(StreamOptions)
def stream(source: SourceArg, options: StreamOptions) -> Stream:
    """Yield a result for each frame of a file, a camera or a network stream.

    No frame of a file is dropped. A live source drops frames when the caller is slower than the
    frame rate. Exiting the loop stops the pipeline threads.

    Parameters
    ----------
    source : str, path or int
        A video file, a stream URL, a camera index or a camera device path.

    Returns
    -------
    results : iterator of Result
        It has ``close()`` and is a context manager. For a file, it supports ``len``.

    Raises
    ------
    OptionError
        If an option is invalid, or `start` or `end` is given for a live source.
    InputError
        During iteration, if `source` cannot be opened.
    DamagedInputError
        After the last decodable frame of a corrupt file.

    Examples
    --------
    >>> for result in salstream.stream("clip.mp4", fps=2):
    ...     print(result.index, result.box)
    """
    return Stream(validate_source(source), options)


def _generate_results(
    source: SourceArg, path: Path | None, options: StreamOptions
) -> Generator[Result]:
    with (
        translate_errors(stream, [path]),
        VideoReader(path, options.get_time_ranges()) if path else nullcontext() as reader,
        create_sampled_pipeline(
            reader or options.open_source(source), options.create_estimator(), options.fps
        ) as pipeline,
    ):
        yield from pipeline
