"""Identifies an input in a manifest without storing its path or name."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from salstream.errors import InputError
from salstream.jobs.fingerprints import compute_digest, to_relative_name
from salstream.media.images import list_images

_SAMPLE_COUNT = 8
_BLOCK_BYTES = 16 << 10


class SourceIdentity(NamedTuple):
    path_digest: str
    """Digest of the path relative to the output's parent. Invariant to edits of the input."""
    content_digest: str | None
    """Invariant to moves. None in formats 1 and 2, and for an input that is not a regular file."""

    @classmethod
    def from_path(cls, source: Path, output: Path) -> Self:
        relative_path = to_relative_name(Path(os.path.realpath(source)), output.parent)
        try:
            return cls(compute_digest(relative_path), _compute_content_digest(source))
        except OSError, InputError:  # the job reports the error when it opens `source`
            return cls(compute_digest(relative_path), None)

    def has_same_content(self, other: Self) -> bool:
        """Compare content digests, or path digests if either content digest is unknown."""
        if self.content_digest and other.content_digest:
            return self.content_digest == other.content_digest
        return self.path_digest == other.path_digest

    def is_same_input(self, other: Self) -> bool:
        """Return True if `other` is this input, possibly after an edit or a move."""
        return self.path_digest == other.path_digest or self.has_same_content(other)


def _compute_content_digest(source: Path) -> str | None:
    """Hash sizes and sampled blocks, so that the cost is independent of the video's length."""
    if not source.is_dir():
        return _hash_sampled_blocks(source) if source.is_file() else None
    images = [path for path in list_images(source) if path.is_file()]
    sizes = [(path.name, path.stat().st_size) for path in images]
    return compute_digest((sizes, [_hash_sampled_blocks(path) for path in _sample_evenly(images)]))


def _hash_sampled_blocks(path: Path) -> str:
    size, checksum = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        for offset in _sample_evenly(range(0, size, _BLOCK_BYTES)):
            file.seek(offset)
            checksum.update(file.read(_BLOCK_BYTES))
    return compute_digest((size, checksum.hexdigest()))


def _sample_evenly[Item](items: Sequence[Item]) -> Sequence[Item]:
    """Return up to `_SAMPLE_COUNT` items, including the first and the last."""
    if len(items) <= _SAMPLE_COUNT:
        return items
    return [items[i * (len(items) - 1) // (_SAMPLE_COUNT - 1)] for i in range(_SAMPLE_COUNT)]
