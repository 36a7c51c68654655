"""Prints messages to stderr and handles a closed or full stdout or stderr."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from salstream.errors import OutputError, describe_error


def print_message(message: str) -> None:
    for line in message.split("\n"):
        # Escape control characters, so that a file name cannot inject terminal escape sequences.
        escaped = (
            char if char.isprintable() or (char.isspace() and char > " ") else repr(char)[1:-1]
            for char in line
        )
        with suppress(OSError):
            print("salstream:", "".join(escaped), file=sys.stderr)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def configure_console() -> Iterator[None]:
    """Route log records to stderr and convert stdout write failures to `OutputError`.

    Public functions never raise OSError, so one that is caught here comes from printing.
    """
    # Reserve the descriptor of a closed stream. Otherwise an output file could be opened with that
    # descriptor and receive the printed text.
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    logging.getLogger("salstream").addHandler(_StderrHandler())
    # Dask logs a traceback for a lost scheduler connection, which the batch reports itself.
    logging.getLogger("distributed.client").addFilter(lambda record: False)
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        # Redirect stdout, because Python flushes it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader closed the pipe early, as `head` does
            sys.exit(1)
        raise OutputError(f"standard output: can't be written: {describe_error(error)}") from error
