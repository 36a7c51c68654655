"""The command-line interface: parses arguments, runs one command, prints progress and errors."""

import gc
import os
import sys
from typing import NoReturn

from salstream.cli.signals import Terminated, ignore_signals, install_signal_handlers
from salstream.errors import OptionError, SalstreamError


def main() -> None:
    install_signal_handlers()
    # No array is large enough to benefit from BLAS threads, which busy-wait during NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        try:
            _run_app()
        finally:
            ignore_signals()
            gc.freeze()  # skips the garbage collection of all loaded objects at exit
    except SalstreamError as error:
        _exit_with_message(error.format_for_cli(), 2 if isinstance(error, OptionError) else 1)
    except MemoryError:
        _exit_with_message("out of memory", 1)
    except KeyboardInterrupt:
        _exit_with_message("interrupted", 130)
    except Terminated:
        _exit_with_message("terminated", 143)


def _run_app() -> None:
    from salstream.cli.console import configure_console

    with configure_console():
        from salstream.cli.app import app

        app(prog_name="salstream")


def _exit_with_message(message: str, status: int) -> NoReturn:
    from salstream.cli.console import print_message

    print_message(message)
    sys.exit(status)
