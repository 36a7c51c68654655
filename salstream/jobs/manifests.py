"""Manifests: which bytes a job wrote, from which input and with which options.

A directory output contains its manifests, in `.salstream`, so they are moved and copied with it.
A file output has them in `.salstream` in its parent directory. Users share both kinds of directory,
so input paths, option values and the paths of files outside it are stored only as digests.

If a manifest is missing, unreadable or unwritable, its files are treated as the user's.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from salstream.errors import InputError
from salstream.jobs.fingerprints import Fingerprint, compute_digest, resolve_path, to_relative_name
from salstream.jobs.legacy_manifests import convert_legacy_manifest
from salstream.jobs.source_identity import SourceIdentity
from salstream.jobs.temporary_files import reserve_temporary_path

MANIFEST_FORMAT = 3
_MANIFEST_DIRECTORY = ".salstream"
_READ_ERRORS = (OSError, InputError, ValueError, LookupError, TypeError, AttributeError)


@dataclass
class Manifest:
    """The manifest of one job, input and start time at one output. All paths are real paths."""

    output: Path
    job: str
    source: SourceIdentity
    start_time: float | None = 0.0
    """The `start` option in seconds. None if a legacy manifest does not determine it."""
    is_directory: bool = False
    is_batch: bool = False
    """A batch replaces only the files that a batch wrote."""
    provenance: dict[str, Any] | None = None
    """Digests of the options, weights and input. None until the job has succeeded."""
    files: dict[Path, list[Fingerprint]] = field(default_factory=dict)
    """A file that is being replaced has both fingerprints, so it is verified after a crash."""
    owned_parts: set[Path] = field(default_factory=set)
    """The files that are deleted when a later run supersedes this one."""
    _stored_path: Path | None = None

    @classmethod
    def load_or_create(cls, job: str, source: Path, output: Path, start: float = 0.0) -> Self:
        """Return the stored manifest, or an empty one."""
        output = resolve_path(output)
        identity = SourceIdentity.from_path(source, output)
        for stored in cls.load_all(output):
            if (stored.job, stored.start_time) == (job, start) and identity.has_same_content(
                stored.source
            ):
                stored.source = identity
                return stored
        return cls(output, job, identity, start)

    @classmethod
    def load_all(cls, output: Path) -> Iterator[Self]:
        """Yield every readable manifest of `output`, in any format."""
        adjacent_directory = _get_adjacent_directory(output)
        for path in (
            *sorted((output / _MANIFEST_DIRECTORY).glob("*-*.json")),
            *sorted(adjacent_directory.glob("*.json")),
            adjacent_directory.with_suffix(".json"),  # format 1
        ):
            if stored := cls._read_file(path, output):
                yield stored

    def load_others(self) -> list[Self]:
        """Return the other manifests of the same output."""
        return [
            other for other in self.load_all(self.output) if other._stored_path != self._stored_path
        ]

    def find_renamed_manifests(self) -> Iterator[Self]:
        """Yield the format 2 manifests of sibling directories that `output` is a full copy of.

        That format is stored outside the directory under its name, so a rename orphans it.
        """
        for path in (self.output.parent / _MANIFEST_DIRECTORY).glob(f"*/{self.job}-*.json"):
            with suppress(*_READ_ERRORS):
                original = (
                    self.output.parent / Path(json.loads(path.read_bytes())["parts"][0]).parts[0]
                )
                stored = self._read_file(path, original)
                if original == self.output or not (stored and stored.owned_parts):
                    continue
                stored.files = {
                    self.output / file.relative_to(original): fingerprints
                    for file, fingerprints in stored.files.items()
                }
                stored.owned_parts = {
                    self.output / part.relative_to(original) for part in stored.owned_parts
                }
                stored.output = self.output
                if original.exists():  # it still needs its manifest
                    stored._stored_path = None
                if all(stored.verifies_file(part, trust_mtime=True) for part in stored.owned_parts):
                    yield stored

    def get_key(self, path: Path) -> Path:
        """Return the key of `path` in `files`: a digest if it is outside the base directory."""
        base = self._get_base_directory()
        if path.is_relative_to(base):
            return path
        return base / _MANIFEST_DIRECTORY / compute_digest(to_relative_name(path, base))

    def verifies_file(self, path: Path, *, trust_mtime: bool = False) -> bool:
        fingerprints = self.files.get(self.get_key(path), ())
        return any(
            fingerprint.matches_file(path, trust_mtime=trust_mtime) for fingerprint in fingerprints
        )

    def save_file(self) -> None:
        """Write the manifest atomically. An OSError is ignored."""
        path = self._get_path()
        with suppress(OSError), reserve_temporary_path(path.parent, path) as temporary_path:
            temporary_path.write_text(self._serialize_json())
            temporary_path.replace(path)
            if self._stored_path != path:
                self.delete_file()
            self._stored_path = path

    def write_into(self, staging_directory: Path) -> None:
        """Write the manifest into the directory that will be renamed to `output`."""
        path = staging_directory / self._get_path().relative_to(self.output)
        path.parent.mkdir(exist_ok=True)
        path.write_text(self._serialize_json())

    def migrate_format(self) -> None:
        """Rewrite a legacy manifest in the current format and location."""
        if self._stored_path == self._get_path():
            return
        for path, fingerprints in self.files.items():
            if any(
                fingerprint.sha256 is None for fingerprint in fingerprints
            ) and self.verifies_file(path):
                self.files[path] = [Fingerprint.from_file(path)]
        self.save_file()

    def release_files(self, paths: set[Path]) -> None:
        """Drop the entries for `paths`, which another run has written. Delete an empty manifest."""
        released = self.files.keys() & set(map(self.get_key, paths))
        self.files = {
            path: fingerprints for path, fingerprints in self.files.items() if path not in released
        }
        self.owned_parts -= released
        if not self.files:
            self.delete_file()
        elif released:
            self.provenance = None
            self.save_file()

    def delete_file(self) -> None:
        if self._stored_path:
            with suppress(OSError):
                self._stored_path.unlink()
                if self._stored_path.parent == _get_adjacent_directory(self.output):
                    self._stored_path.parent.rmdir()  # fails unless it is empty

    def _get_base_directory(self) -> Path:
        return self.output if self.is_directory else self.output.parent

    def _get_path(self) -> Path:
        name = f"{self.job}-{compute_digest((*self.source, self.start_time))}.json"
        if self.is_directory:
            return self.output / _MANIFEST_DIRECTORY / name
        return _get_adjacent_directory(self.output) / name

    def _serialize_json(self) -> str:
        base = self._get_base_directory()
        return json.dumps({
            "format": MANIFEST_FORMAT,
            "job": self.job,
            "source": self.source,
            "start": self.start_time,
            "batch": self.is_batch,
            "made_from": self.provenance,
            "files": {
                to_relative_name(file, base): fingerprints
                for file, fingerprints in self.files.items()
            },
            "parts": sorted(to_relative_name(file, base) for file in self.owned_parts),
        })  # fmt: skip

    @classmethod
    def _read_file(cls, path: Path, output: Path) -> Self | None:
        """Return the manifest stored at `path`, or None if it is unreadable or invalid."""
        with suppress(*_READ_ERRORS):
            stored = json.loads(path.read_bytes())
            is_directory = path.parent.parent == output
            base = output if is_directory else output.parent
            if stored["format"] in (1, 2) and not is_directory:
                stored = convert_legacy_manifest(stored, path, output)
                is_directory = bool(stored["parts"]) or output.is_dir()
            elif stored["format"] != MANIFEST_FORMAT:
                return None
            manifest = cls(
                output,
                stored["job"],
                SourceIdentity(*stored["source"]),
                stored["start"],
                is_directory,
                stored["batch"],
                stored["made_from"],
                _stored_path=path,
            )
            for name, fingerprints in stored["files"].items():
                key = manifest.get_key(Path(os.path.normpath(base / name)))
                manifest.files[key] = [Fingerprint(*fingerprint) for fingerprint in fingerprints]
            parts = {Path(os.path.normpath(base / name)) for name in stored["parts"]}
            manifest.owned_parts = {
                part for part in parts & set(manifest.files) if part.is_relative_to(output)
            }
            # `job` becomes part of a file name, and a manifest may come from another user.
            return manifest if manifest.job.isidentifier() else None
        return None


def list_verified_files(output: Path) -> set[Path]:
    """Return the files at or under the real path `output` that match a manifest."""
    if not any(os.path.isdir(base / _MANIFEST_DIRECTORY) for base in (output, output.parent)):
        return set()
    return {
        path
        for manifest in Manifest.load_all(output)
        for path in manifest.files
        if manifest.verifies_file(path, trust_mtime=True)
    }


def _get_adjacent_directory(output: Path) -> Path:
    """Return the manifest directory of a file output, or of any output in format 2."""
    return output.parent / _MANIFEST_DIRECTORY / compute_digest(output.name)
