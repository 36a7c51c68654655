"""Exclusive access to a recording, which is written directly to its final path."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from zlib import crc32

from salstream.errors import OutputError, describe_error


@contextmanager
def lock_recording(path: Path, overwrite: bool) -> Iterator[None]:
    """Reserve `path` for this run without changing the content of an existing file.

    A file that this function created is removed on exit if it is still empty.
    """
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_hold_lock_file(path))
            if _create_recording_file(path, overwrite):
                stack.callback(_remove_empty_file, path)
        except OSError as error:
            raise OutputError(f"{path}: can't be written: {describe_error(error)}") from error
        yield


@contextmanager
def _hold_lock_file(path: Path) -> Iterator[None]:
    """Lock a file beside `path`. The operating system releases the lock if the process is killed.

    The recording itself is not locked, because Windows would then reject FFmpeg's writes.
    """
    from filelock import lock_descriptor  # lazy, to keep it out of the startup time

    # A checksum fits any file name limit; case folding covers case-insensitive file systems.
    checksum = crc32(os.fsencode(path.name.casefold()))
    lock_path = path.with_name(f".salstream-recording-{checksum:08x}.lock")
    with lock_path.open("ab") as lock_file:
        is_locked = lock_descriptor(lock_file.fileno(), blocking=False)
        try:  # the previous holder may have removed the file since it was opened
            is_locked &= os.path.samestat(os.fstat(lock_file.fileno()), lock_path.stat())
        except FileNotFoundError:
            is_locked = False
        if not is_locked:
            raise OutputError(f"{path}: another run is recording to it")
        try:
            yield
        finally:
            if sys.platform == "win32":
                lock_file.close()  # Windows cannot remove an open file
            with suppress(OSError):
                lock_path.unlink()


def _create_recording_file(path: Path, overwrite: bool) -> bool:
    """Return True if `path` was created, or False if it is an existing writable file."""
    if overwrite and (path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1)):
        path.unlink()  # writing through a link would overwrite a file with another name
    try:
        path.touch(exist_ok=False)
        return True
    except FileExistsError:
        if not overwrite:
            raise OutputError(f"{path}: already exists; use --overwrite to replace it") from None
    if not path.is_file():
        raise OutputError(f"{path}: exists, and is not a file")
    path.open("r+b").close()  # report a read-only file before capture starts
    return False


def _remove_empty_file(path: Path) -> None:
    with suppress(OSError):
        if not path.stat().st_size:
            path.unlink()
