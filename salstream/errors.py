"""The exception hierarchy. Each message is one line that names the file and the cause."""

import importlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType, ModuleType


class SalstreamError(Exception):
    """Base class of all expected errors. Any other exception indicates a bug.

    The message is one line that names the file or option and the cause. For errors raised by a job
    function, `str(error)` shows command-line flags as Python keyword arguments.
    """

    _keywords: Mapping[str, str] = MappingProxyType({})

    def set_keyword_names(self, keywords: Mapping[str, str]) -> None:
        """Make `str(self)` show the `--flags` in the message as `keyword=value`.

        Parameters
        ----------
        keywords : mapping of str to str
            Maps each keyword name to the text shown after `=`. A `--no-` flag is shown as
            `keyword=False`. Flags that are not in the mapping are unchanged.
        """
        self._keywords = keywords

    def format_for_cli(self) -> str:
        """Return the message with options shown as `--flags`."""
        return super().__str__()

    def __str__(self) -> str:
        return re.sub(
            r"(?<!\S)--(no-)?([a-z][a-z-]*)(?![\w./])", self._format_keyword, self.format_for_cli()
        )

    def _format_keyword(self, flag: re.Match[str]) -> str:
        name = flag[2].replace("-", "_")
        if name not in self._keywords:
            return flag[0]
        return f"{name}={'False' if flag[1] else self._keywords[name]}"


class OptionError(SalstreamError, ValueError):
    """An argument or option is invalid, independent of the input's content. Also a `ValueError`."""


class KeywordError(OptionError, TypeError):
    """A call has an unknown argument or lacks a required one. Also a `TypeError`."""


class InputError(SalstreamError):
    """An input file, camera or network stream cannot be opened or read."""


class DamagedInputError(InputError):
    """Part of the input is corrupt and cannot be decoded.

    Raised after the output has been written from the decodable frames, or after a stream has
    yielded its last valid frame.
    """


class OutputError(SalstreamError):
    """An output cannot be written, or writing it is refused to protect an existing file."""


class SetupError(SalstreamError):
    """A required package, model file or display is missing or unusable."""


class BatchError(SalstreamError):
    """Some inputs of a batch failed. All other inputs were processed.

    The message has a summary line, followed by one line per failed input.

    Attributes
    ----------
    failures : dict of Path to str
        The error message of each failed input.
    outputs : list of Path
        The output paths of the successful inputs.
    """

    def __init__(self, failures: dict[Path, str], outputs: list[Path]) -> None:
        super().__init__(failures, outputs)
        self.failures, self.outputs = failures, outputs

    def format_for_cli(self) -> str:
        total = len(self.failures) + len(self.outputs)
        return "\n".join(
            [f"{len(self.failures)} of {total} files failed:", *self.failures.values()]
        )


@contextmanager
def translate_os_errors(inputs: Sequence[str | os.PathLike[str]]) -> Iterator[None]:
    """Convert an `OSError` that names a file to `InputError` or `OutputError`.

    It becomes an `InputError` if the file is one of `inputs` or inside one of them.
    """
    try:
        yield
    except OSError as error:
        if not isinstance(error.filename, str | os.PathLike):
            raise  # no filename: it may come from a caller's callback, so it is not converted
        path = Path(error.filename)
        if any(path.is_relative_to(source) for source in inputs):
            raise InputError(f"{path}: {describe_error(error)}") from error
        raise OutputError(f"{path}: can't be written: {describe_error(error)}") from error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise `SetupError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{error.name} is not installed: in the salstream directory, "
            f"run uv sync --extra {extra}, or pip install '.[{extra}]'"
        ) from error


def load_opencv() -> None:
    """Import `cv2`, or raise `SetupError` with installation instructions."""
    # With hardware transforms enabled, setting each camera property takes seconds on Windows.
    os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise SetupError(
            f"OpenCV can't be loaded ({describe_error(error)}): install libgl1 and libglib2.0-0, "
            "or replace opencv-python with opencv-python-headless"
        ) from None


def describe_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, without its errno and filename."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text[0].lower() + text[1:].splitlines()[0] if len(text) > 1 else text
