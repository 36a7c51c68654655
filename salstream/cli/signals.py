"""Converts SIGINT and SIGTERM to exceptions, deferred while an import is in progress."""

import _thread
import signal
import time
from traceback import walk_stack
from types import FrameType


class Terminated(BaseException):
    """Raised on SIGTERM. It unwinds the stack like KeyboardInterrupt, removing temporary files."""


def install_signal_handlers() -> None:
    signal.signal(signal.SIGTERM, _handle_signal)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell may set SIG_IGN
        signal.signal(signal.SIGINT, _handle_signal)


def ignore_signals() -> None:
    """Ignore signals after the command ends: during shutdown they would only print a traceback."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)


def _handle_signal(signal_number: int, frame: FrameType | None) -> None:
    # An extension module that is interrupted during initialization aborts or raises ImportError.
    if any(
        stack_frame.f_code.co_filename.startswith("<frozen importlib")
        for stack_frame, _ in walk_stack(frame)
    ):
        _thread.start_new_thread(_resend_signal, (signal.Signals(signal_number),))
    else:
        raise KeyboardInterrupt if signal_number == signal.SIGINT else Terminated


def _resend_signal(signal_number: signal.Signals) -> None:
    time.sleep(0.02)
    _thread.interrupt_main(signal_number)
