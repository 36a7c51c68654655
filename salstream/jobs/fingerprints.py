"""File fingerprints for change detection, and the path normalization that manifests use."""

import hashlib
import os
import stat
from pathlib import Path
from typing import NamedTuple, Self


class Fingerprint(NamedTuple):
    size: int
    mtime_ns: int
    sha256: str | None
    """None in a format 1 manifest, which identifies files by size and mtime."""

    @classmethod
    def from_file(cls, path: Path) -> Self:
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, _compute_sha256(path))

    def matches_file(self, path: Path, *, trust_mtime: bool = False) -> bool:
        """Return True if `path` is a regular file with this fingerprint.

        With `trust_mtime`, an equal size and mtime suffice and the file is not hashed. Use that
        to skip an output, never to replace or delete one.
        """
        try:
            status = path.lstat()
            if not stat.S_ISREG(status.st_mode) or status.st_size != self.size:
                return False
            is_same_mtime = status.st_mtime_ns == self.mtime_ns
            if self.sha256 is None:
                return is_same_mtime
            return (trust_mtime and is_same_mtime) or _compute_sha256(path) == self.sha256
        except OSError:
            return False


def compute_digest(value: object) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of `ascii(value)`."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def resolve_path(path: Path) -> Path:
    """Return the canonical `path`. Symlinks to directories are resolved, those to files are not."""
    if os.path.isdir(path):
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def to_relative_name(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, with forward slashes.

    Relative names stay valid if inputs and outputs are moved or remounted together.
    """
    try:
        return Path(os.path.relpath(path, directory)).as_posix()
    except ValueError:  # `path` is on another Windows drive
        return path.as_posix()


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
