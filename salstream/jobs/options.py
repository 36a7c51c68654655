"""Declares each option once, for both the Python functions and the command line."""

import math
import os
import re
import reprlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import Field, dataclass, field, fields
from inspect import formatannotation, get_annotations
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np

from salstream.errors import OptionError
from salstream.estimator import Estimator
from salstream.jobs.progress import Progress
from salstream.media.capture.connection import ConnectionSettings
from salstream.media.capture.sources import LiveSource, SourceArg, open_live_source
from salstream.media.decoding.background import BackgroundArg, validate_background
from salstream.media.encoding.encoder import PRESETS, EncoderSettings
from salstream.media.encoding.formats import CONTAINER_FORMATS
from salstream.media.time_ranges import TimeRanges
from salstream.methods.protocol import MethodFactory
from salstream.methods.registry import DEFAULT_METHOD, METHOD_NAMES
from salstream.rendering import STYLE_OPACITIES, StyleArg, validate_styles

_MAX_TIMEOUT_SECONDS = 24 * 3600

PathArg = str | PathLike[str]
TimeArg = float | str
"""Seconds, or a string such as "12.5s" or "00:00:12.5"."""


def define_option(
    default: Any, help: str, parse: Callable[[Any], Any] | None = None, metavar: str | None = None
) -> Any:
    """Return the dataclass field of an option.

    `parse` validates a value and returns its normalized form. The message of its ValueError
    describes the expected value, and completes the sentence "<option> must be ...".
    """
    return field(default=default, metadata={"help": help, "parse": parse, "metavar": metavar})


def define_choice(
    default: str, help: str, names: Collection[str], *, or_callable: bool = False
) -> Any:
    """Return the field of an option that accepts one of `names`, or a callable if `or_callable`."""

    def validate_choice(value: Any) -> Any:
        if not (value in names if isinstance(value, str) else or_callable and callable(value)):
            raise ValueError(f"one of {', '.join(names)}")
        return value

    return define_option(default, f"{help} One of: {', '.join(names)}.", validate_choice, "NAME")


def create_range_validator(minimum: float, maximum: float) -> Callable[[float], float]:
    """Return a `parse` function that accepts numbers from `minimum` to `maximum`, inclusive."""

    def validate_range(value: float) -> float:
        if not (isinstance(value, int | float) and minimum <= value <= maximum):
            raise ValueError(f"a number from {minimum:g} to {maximum:g}")
        return value

    return validate_range


def parse_seconds(value: TimeArg) -> float:
    """Convert a number, or a string such as "12.5s" or "00:00:12.5", to seconds."""
    text = f"{value:f}" if isinstance(value, int | float) else str(value).strip()
    match = re.fullmatch(r"(?:(?:(\d+):)?(\d+):)?(\d+\.?\d*|\.\d+)s?", text)
    if not match:
        raise ValueError("a time such as 12.5, 12.5s or 00:00:12.5")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return 3600 * hours + 60 * minutes + seconds


def create_pair_parser(separators: str, example: str) -> Callable[[str], str]:
    """Return a function that normalizes two positive numbers joined by a separator to "A:B"."""

    def parse_pair(value: str) -> str:
        match = re.fullmatch(rf"\s*(\d+\.?\d*)\s*[{separators}]\s*(\d+\.?\d*)\s*", str(value))
        if not match or not all(float(part) for part in match.groups()):
            raise ValueError(f"like {example}")
        return ":".join(match.groups())

    return parse_pair


def _format_value(value: object) -> str:
    """Return a one-line repr of `value`. Values other than strings and paths are truncated."""
    return (
        repr(value) if isinstance(value, str | PathLike) else " ".join(reprlib.repr(value).split())
    )


def validate_path(name: str, value: Any) -> PathArg:
    text = os.fspath(value) if isinstance(value, str | PathLike) else None
    if not isinstance(text, str) or "\0" in text:
        raise OptionError(f"{name} must be a path, not {_format_value(value)}")
    return value


def validate_source(value: Any) -> SourceArg:
    """Return `value` as a camera index, or as a path or URL. Raise OptionError otherwise."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    return validate_path("source", value)


def list_option_fields(options: Any) -> list[Field[Any]]:
    """Return the fields of the class `options` in MRO order, so the most specific are first."""
    annotations_by_class = [get_annotations(cls) for cls in options.__mro__]
    return sorted(
        fields(options),
        key=lambda field: next(
            i for i, names in enumerate(annotations_by_class) if field.name in names
        ),
    )


def _coerce_value(option_field: Field[Any], value: Any) -> Any:
    """Convert `value` to the type of `option_field`, such as a NumPy scalar or 2.0 to an int."""
    allowed_types = set(get_args(option_field.type) or [option_field.type]) - {type(None)}
    if isinstance(value, np.generic):
        value = value.item()
    if allowed_types == {bool}:
        if value not in (True, False):
            raise ValueError("True or False")
        return bool(value)
    if allowed_types == {int}:
        if isinstance(value, bool) or not isinstance(value, Real) or value % 1:
            raise ValueError("an integer")
        return int(float(value))
    if allowed_types == {str} and not isinstance(value, str):
        raise ValueError("a string")
    if PathLike[str] in allowed_types and allowed_types <= set(get_args(PathArg)):
        return validate_path(option_field.name, value)
    return float(value) if isinstance(value, Real) and not isinstance(value, int) else value


@dataclass(frozen=True, kw_only=True)
class Options:
    quiet: bool = define_option(False, "Hide progress. Errors are still shown.")

    def __post_init__(self) -> None:
        for option_field in fields(self):
            value, parse = getattr(self, option_field.name), option_field.metadata["parse"]
            if value is None and option_field.default is None:
                continue
            try:
                coerced_value = _coerce_value(option_field, value)
                object.__setattr__(
                    self, option_field.name, parse(coerced_value) if parse else coerced_value
                )
            except OptionError:
                raise
            except ValueError as error:
                raise OptionError(
                    f"{option_field.name} must be {error}, not {_format_value(value)}"
                ) from None
            except TypeError, LookupError, AttributeError:
                type_name = formatannotation(option_field.type)
                raise OptionError(
                    f"{option_field.name} must be {type_name}, not {_format_value(value)}"
                ) from None


def _validate_callback(value: Any) -> Any:
    if not callable(value):
        raise ValueError("a function of one argument, such as print")
    return value


@dataclass(frozen=True, kw_only=True)
class ProgressOptions(Options):
    progress: Callable[[Progress], object] | None = define_option(
        None,
        "Called with a Progress after each frame, or periodically for batches and chunks.",
        _validate_callback,
    )

    def report_progress(self, progress: Progress) -> None:
        if self.progress and not self.quiet:
            self.progress(progress)


@dataclass(frozen=True, kw_only=True)
class EvidenceOptions(Options):
    motion: bool = define_option(True, "Use motion relative to the camera motion as evidence.")
    temporal: bool = define_option(True, "Reuse the previous posterior as a prior.")
    model_dir: PathArg | None = define_option(
        None,
        "Load the encoder of the semantic method from this directory instead of downloading it.",
        lambda path: str(Path(path).absolute()),
        "DIR",
    )


@dataclass(frozen=True, kw_only=True)
class MethodOptions(EvidenceOptions):
    method: str | MethodFactory = define_choice(
        DEFAULT_METHOD, "The saliency method.", METHOD_NAMES, or_callable=True
    )

    def get_estimator_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("method", "motion", "temporal", "model_dir")}

    def create_estimator(self) -> Estimator:
        return Estimator(**self.get_estimator_settings())


@dataclass(frozen=True, kw_only=True)
class TimeRangeOptions(Options):
    start: TimeArg | None = define_option(
        None, "Start at this time: 12.5, 12.5s or 00:00:12.5.", parse_seconds, "T"
    )
    end: TimeArg | None = define_option(None, "Stop before this time.", parse_seconds, "T")

    def __post_init__(self) -> None:
        super().__post_init__()
        [(start, end)] = self.get_time_ranges().ranges
        if end <= start:
            raise OptionError(f"end ({end:g} s) must be after start ({start:g} s)")

    def get_time_ranges(self) -> TimeRanges:
        return TimeRanges(
            [(float(self.start or 0), math.inf if self.end is None else float(self.end))]
        )


def _parse_styles(value: StyleArg | Sequence[StyleArg]) -> StyleArg | tuple[StyleArg, ...]:
    first, *others = validate_styles(value)
    return (first, *others) if others else first


@dataclass(frozen=True, kw_only=True)
class StyleOptions(Options):
    style: StyleArg | Sequence[StyleArg] = define_option(
        "heat",
        f"The rendering style: {', '.join(STYLE_OPACITIES)}. Combine several as in blur,box.",
        _parse_styles,
        "NAME",
    )
    opacity: float | None = define_option(
        None,
        "The style's opacity, from 0 to 1. The default depends on the style.",
        create_range_validator(0, 1),
        "0..1",
    )


@dataclass(frozen=True, kw_only=True)
class BackgroundOptions(StyleOptions):
    background: BackgroundArg | None = define_option(
        None,
        "Replace the background with a color, an image or a looping video.",
        validate_background,
        "COLOR|FILE",
    )


@dataclass(frozen=True, kw_only=True)
class EncodingOptions(Options):
    crf: int = define_option(
        EncoderSettings.crf,
        "Video quality, from 1 (best, largest) to 51.",
        create_range_validator(0, 51),
        "N",
    )
    preset: str = define_choice(EncoderSettings.preset, "The encoder's speed preset.", PRESETS)

    def get_encoder_settings(self, *, is_live: bool = False) -> EncoderSettings:
        return EncoderSettings(self.crf, self.preset, is_live)


@dataclass(frozen=True, kw_only=True)
class RunOptions(ProgressOptions):
    """Options that control how a job is executed. None of them affects its result."""

    overwrite: bool = define_option(False, "Replace existing outputs.")
    jobs: int | None = define_option(
        None,
        "Files, or chunks of a long video, to process in parallel. Default: one per core.",
        create_range_validator(1, 1024),
        "N",
    )
    scheduler: str | None = define_option(
        None, "Run on the Dask cluster at this address.", None, "ADDRESS"
    )


@dataclass(frozen=True, kw_only=True)
class FileOptions(RunOptions, TimeRangeOptions, MethodOptions):
    """The options common to all jobs on files."""

    def get_extra_outputs(self, output: Path, *, is_batch: bool) -> dict[str, Path]:
        """Return extra output paths by option name. With `is_batch`, they are unique per input."""
        return {}

    def get_extra_inputs(self) -> list[Path]:
        """Return extra input files. They are never replaced, and a change invalidates a batch."""
        return []


@dataclass(frozen=True, kw_only=True)
class VideoOutputOptions(FileOptions, EncodingOptions):
    format: str = define_choice(
        "mp4",
        "The container format of output videos that have no explicit file name.",
        [suffix[1:] for suffix in CONTAINER_FORMATS],
    )


def _parse_size(value: str | tuple[int, int]) -> str:
    return create_pair_parser(":x×", "1280x720")(
        value if isinstance(value, str) else f"{value[0]}x{value[1]}"
    )


def _parse_timeout(value: TimeArg) -> float:
    if not 0 < (timeout_seconds := parse_seconds(value)) <= _MAX_TIMEOUT_SECONDS:
        raise ValueError("a duration above 0 and at most 24 hours")
    return timeout_seconds


@dataclass(frozen=True, kw_only=True)
class ConnectionOptions(Options):
    insecure: bool = define_option(False, "Skip TLS certificate verification.")
    ca_file: PathArg | None = define_option(
        None, "Trust only the certificates in this PEM file.", os.fspath, "FILE"
    )
    timeout: TimeArg | None = define_option(
        None, "The source timeout. Default: 5 s to open, 3 s to read.", _parse_timeout, "T"
    )

    def get_connection_settings(self) -> ConnectionSettings:
        return ConnectionSettings(
            self.insecure,
            os.fspath(self.ca_file) if self.ca_file else None,
            float(self.timeout) if self.timeout else None,
        )


@dataclass(frozen=True, kw_only=True)
class SourceOptions(ConnectionOptions, MethodOptions):
    size: str | tuple[int, int] | None = define_option(
        None, "Request this frame size from the camera.", _parse_size, "WxH"
    )
    fps: float | None = define_option(
        None, "Request this frame rate from the camera.", create_range_validator(0.1, 1000), "N"
    )
    loop: bool = define_option(False, "Play a file in a loop.")

    def open_source(self, source: SourceArg | None) -> LiveSource:
        width, height = (round(float(side)) for side in str(self.size or "0:0").split(":"))
        size = (width, height) if self.size else None
        return open_live_source(source, size, self.fps, self.loop, self.get_connection_settings())
