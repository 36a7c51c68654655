"""Reserves temporary paths for outputs, and removes those that killed runs left behind."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

_TEMPORARY_NAME_PATTERN = re.compile(r"\.salstream-([0-9a-f]{8})-[0-9a-f]{8}\.partial")
# For a staging directory inside its output directory, which may be renamed after a crash.
_INTERNAL_TAG = "00000000"


@contextmanager
def reserve_temporary_path(directory: Path, output: Path) -> Iterator[Path]:
    """Yield an unused path in `directory` for `output`, and remove it when the block exits.

    A locked `.lock` file next to it marks it as in use for other runs, and is removed with it.
    """
    directory.mkdir(parents=True, exist_ok=True)
    tag = _INTERNAL_TAG if directory == output else _compute_output_tag(output)
    path = directory / f".salstream-{tag}-{secrets.token_hex(4)}.partial"
    try:
        with path.with_suffix(".lock").open("xb") as lock_file:
            with suppress(OSError):  # without filesystem locks, `_is_abandoned` is False too
                _try_lock(lock_file)
            yield path
    finally:
        _remove_temporary_path(path)


def remove_abandoned_files(outputs: Iterable[Path]) -> None:
    """Remove the temporary files that killed runs left for these outputs."""
    tags_by_directory: dict[Path, set[str]] = {}
    for output in outputs:
        for directory in (output.parent, output):
            tags_by_directory.setdefault(directory, set()).add(_compute_output_tag(output))
        tags_by_directory[output].add(_INTERNAL_TAG)
    for directory, tags in tags_by_directory.items():
        with suppress(OSError):
            for name in os.listdir(directory):
                match = _TEMPORARY_NAME_PATTERN.fullmatch(name)
                if match and match[1] in tags and _is_abandoned(directory / name):
                    _remove_temporary_path(directory / name)


def _is_abandoned(temporary_path: Path) -> bool:
    """Return True if the lock file of `temporary_path` is missing or not locked."""
    try:
        with temporary_path.with_suffix(".lock").open("rb+") as lock_file:
            return _try_lock(lock_file)
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _try_lock(lock_file: BinaryIO) -> bool:
    """Return True if the lock was acquired. Closing the file or process exit releases it.

    Unlike `FileLock`, `lock_descriptor` never creates a file, so probing a lock leaves none behind.
    """
    from filelock import lock_descriptor  # deferred: only runs that write files need it

    return lock_descriptor(lock_file.fileno(), blocking=False)


def _compute_output_tag(output: Path) -> str:
    """Return the 8 hexadecimal digits that associate a temporary name with `output`."""
    return f"{crc32(os.fsencode(output.absolute().name)):08x}"


def _remove_temporary_path(temporary_path: Path) -> None:
    shutil.rmtree(temporary_path, ignore_errors=True)
    for path in (temporary_path, temporary_path.with_suffix(".lock")):
        with suppress(OSError):
            path.unlink()
