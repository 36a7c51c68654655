"""Real-time video saliency on a CPU.

Public names are imported on first access, so `import salstream` is fast and does not load OpenCV.
"""

import sys
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from salstream import errors
from salstream.errors import (
    BatchError,
    DamagedInputError,
    InputError,
    OptionError,
    OutputError,
    SalstreamError,
    SetupError,
)

if TYPE_CHECKING:
    from salstream.commands.analyse import analyse
    from salstream.commands.annotate import annotate
    from salstream.commands.demo import demo
    from salstream.commands.evaluate import evaluate
    from salstream.commands.live import live
    from salstream.commands.load_summary import load_summary
    from salstream.commands.maps import maps
    from salstream.commands.reframe import reframe
    from salstream.commands.shots import shots
    from salstream.commands.stream import stream
    from salstream.commands.summarize import summarize
    from salstream.estimator import Estimator, saliency
    from salstream.jobs.progress import Progress
    from salstream.media.capture.camera import cameras
    from salstream.methods.protocol import Method, View
    from salstream.rendering import draw
    from salstream.results import Result, Subject
    from salstream.summarization.summary import Summary

__version__ = "0.3.0"
__all__ = [
    "BatchError", "DamagedInputError", "Estimator", "InputError", "Method", "OptionError",
    "OutputError", "Progress", "Result", "SalstreamError", "SetupError", "Subject", "Summary",
    "View", "analyse", "annotate", "cameras", "demo", "draw", "evaluate", "live", "load_summary",
    "maps", "reframe", "saliency", "shots", "stream", "summarize",
]  # fmt: skip
_DEFINING_MODULES = {
    "Estimator": "estimator",
    "saliency": "estimator",
    "Method": "methods.protocol",
    "View": "methods.protocol",
    "Result": "results",
    "Subject": "results",
    "Summary": "summarization.summary",
    "draw": "rendering",
    "Progress": "jobs.progress",
    "cameras": "media.capture.camera",
}


class _OpenCvPreloader:
    """Import hook that loads OpenCV before any import of PyAV.

    Measured on Linux under Xvfb with av 19.2.0 and opencv-python 5.1.0: after `import av, cv2`,
    showing a window blocks (killed after 30 s); after `import cv2, av` it returns. A hook keeps
    `import salstream` lazy and also covers a program's own `import av` that follows it.
    """

    @staticmethod
    def find_spec(name: str, *arguments: object) -> None:
        if name == "av":
            with suppress(SetupError):
                errors.load_opencv()


if sys.platform == "linux":
    sys.meta_path.insert(0, _OpenCvPreloader())


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # a type checker would otherwise accept any misspelled name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'salstream' has no attribute {name!r}")
        errors.load_opencv()
        globals()[name] = getattr(
            import_module(f"salstream.{_DEFINING_MODULES.get(name, f'commands.{name}')}"), name
        )
        return globals()[name]
