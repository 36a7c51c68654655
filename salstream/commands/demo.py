"""Annotates the sample clip that is bundled with the package."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from salstream.commands.annotate import annotate
from salstream.jobs.options import (
    MethodOptions,
    PathArg,
    ProgressOptions,
    StyleOptions,
    define_option,
)
from salstream.jobs.public_api import create_public_function

SAMPLE_VIDEO_PATH = Path(__file__).parents[1] / "demo.mp4"


@dataclass(frozen=True, kw_only=True)
class DemoOptions(StyleOptions, MethodOptions, ProgressOptions):
    overwrite: bool = define_option(False, "Replace an existing output.")


class _DemoFunction[**P](Protocol):
    __name__: str

    def __call__(
        self, output: PathArg | None = None, *args: P.args, **options: P.kwargs
    ) -> Path: ...


def _accept_demo_options[**P](
    options: Callable[P, DemoOptions],
) -> Callable[[Callable[..., Path]], _DemoFunction[P]]:
    return lambda function: create_public_function(function, options, is_last_optional=True)


@_accept_demo_options(DemoOptions)
def demo(output: PathArg | None, options: DemoOptions) -> Path:
    """Annotate a bundled sample clip and write it to ./demo.saliency.mp4.

    Parameters
    ----------
    output : str or path, optional
        The output file or directory. The default is the working directory.

    Returns
    -------
    output : Path
        The path of the output video.

    Raises
    ------
    OptionError
        If an option or the output extension is invalid.
    OutputError
        If the output cannot be written, or exists and `overwrite` is False.

    Examples
    --------
    >>> salstream.demo(style="spotlight")
    """
    output_path = annotate(SAMPLE_VIDEO_PATH, output or Path(), **vars(options))
    assert isinstance(output_path, Path)
    return output_path
