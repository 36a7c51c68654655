"""Atomic output: the only module that moves files to their output paths.

It enforces the ownership rule. A file is replaced only with --overwrite, or if a batch manifest
verifies its content. A file is deleted only if a manifest verifies it. An input is never modified.
"""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from salstream.errors import OptionError, OutputError, describe_error
from salstream.jobs.fingerprints import Fingerprint, resolve_path
from salstream.jobs.manifests import Manifest
from salstream.jobs.temporary_files import reserve_temporary_path

_MAX_REPORTED_NAMES = 5
_logger = logging.getLogger(__name__)


class OutputTransaction:
    """The outputs of one run. They are committed only if the `with` block raises no exception."""

    def __init__(
        self,
        path: Path,
        inputs: Iterable[Path],
        overwrite: bool,
        manifest: Manifest | None = None,
        *,
        is_batch: bool = False,
    ) -> None:
        """`path` is the main output. Without `manifest`, no file is verified or recorded."""
        self.path, self._overwrite, self._manifest, self._is_batch = (
            path,
            overwrite,
            manifest,
            is_batch,
        )
        self._input_file_ids: set[tuple[int, int]] = set()
        self.protect_inputs(inputs)
        self._temporary_paths = ExitStack()
        self._staged_files: dict[Path, Path] = {}
        self._staging_directory: Path | None = None
        self._other_manifests = manifest.load_others() if manifest else []
        self._part_pattern: str | None = None
        self._keep_other_ranges = False
        self._reserved_keys: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        with _translate_write_errors(self.path), self._temporary_paths:
            if isinstance(error, OSError):
                raise error
            if error is None:
                self._commit_outputs()

    def protect_inputs(self, inputs: Iterable[Path]) -> None:
        """Prevent `inputs` from being replaced or deleted under any name, including links."""
        self._input_file_ids.update(_get_file_id(path) for path in inputs if os.path.exists(path))

    def check_replaceable(self, path: Path) -> None:
        """Raise OutputError unless a file may be written to `path`.

        The commit repeats this check. Call it directly to fail early.
        """
        if not os.path.lexists(path):
            return
        if self._is_input(path):
            raise OutputError(
                f"{path}: this is the input, which is never replaced; choose another output"
            )
        if os.path.exists(path) and not os.path.isfile(path):
            raise OutputError(f"{path}: exists, and is not a file")
        if self._overwrite or self._is_batch_output(resolve_path(path)):
            return
        raise OutputError(f"{path}: already exists; use --overwrite to replace it")

    def stage_file(self, path: str | os.PathLike[str]) -> Path:
        """Return the temporary file that the commit moves to `path`, a main or extra output."""
        path = Path(path)
        with _translate_write_errors(path):
            self._reserve_output_path(path)
            self.check_replaceable(path)
            with suppress(FileNotFoundError, NotADirectoryError):
                path.lstat()  # fail before processing if the name is too long
            temporary_path = self._temporary_paths.enter_context(
                reserve_temporary_path(path.parent, path)
            )
            temporary_path.touch()
        self._staged_files[path] = temporary_path
        return temporary_path

    def stage_directory(
        self,
        names: Iterable[str] = (),
        *,
        part_pattern: str | None = None,
        keep_other_ranges: bool = False,
    ) -> Path:
        """Return the staging directory for the main output. The user's files are preserved.

        `names` are the file names known in advance, to fail early. With `part_pattern`, a regular
        expression for the names that vary between runs, this run supersedes the job's earlier runs
        and deletes their remaining files. `keep_other_ranges` exempts runs on the same input with
        another start time.
        """
        self._reserve_output_path(self.path)
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise OutputError(f"{self.path}: exists, and is not a directory")
        for name in names:
            self._check_not_reserved(self.path / name)
            self.check_replaceable(self.path / name)
        self._part_pattern, self._keep_other_ranges = part_pattern, keep_other_ranges
        if self._manifest:
            self._manifest.is_directory = True
            self._check_superseded(self._manifest, self._find_superseded(self._manifest))
        parent_directory = self.path if self.path.is_dir() else self.path.parent
        self._staging_directory = self._temporary_paths.enter_context(
            reserve_temporary_path(parent_directory, self.path)
        )
        self._staging_directory.mkdir()
        return self._staging_directory

    def _reserve_output_path(self, path: Path) -> None:
        self._check_not_reserved(path)
        self._reserved_keys.add(get_path_key(path))

    def _check_not_reserved(self, path: Path) -> None:
        if get_path_key(path) in self._reserved_keys:
            raise OptionError(f"{path}: two outputs have this path; each needs a distinct one")

    def _is_input(self, path: Path) -> bool:
        return os.path.exists(path) and _get_file_id(path) in self._input_file_ids

    def _is_batch_output(self, path: Path) -> bool:
        """Return True if this run is a batch, and a batch wrote `path` from the same input."""
        current = self._manifest
        if not (self._is_batch and current):
            return False
        return any(
            manifest.is_batch
            and manifest.job == current.job
            and manifest.source.is_same_input(current.source)
            and manifest.verifies_file(path)
            for manifest in (current, *self._other_manifests)
        )

    def _find_superseded(self, current: Manifest) -> list[Manifest]:
        """Return the manifests whose files this run replaces or deletes, `current` first."""
        if not self._part_pattern:
            return []
        others = self._other_manifests
        if self._overwrite and not (current.files or others) and self.path.is_dir():
            others = list(current.find_renamed_manifests())
            self._other_manifests = others
        others = [other for other in others if other.job == current.job]
        if self._keep_other_ranges:  # a manifest without parts lists independent files
            others = [
                other
                for other in others
                if other.owned_parts
                and (
                    other.start_time == current.start_time
                    or not other.source.has_same_content(current.source)
                )
            ]
        return [current, *others]

    def _check_superseded(self, current: Manifest, superseded: list[Manifest]) -> None:
        for manifest in () if self._overwrite else superseded:
            for part in sorted(manifest.owned_parts):
                path = self.path / part.relative_to(manifest.output)
                if not manifest.source.is_same_input(current.source) and manifest.verifies_file(
                    part
                ):
                    raise OutputError(
                        f"{path}: already exists, from another input; use --overwrite to delete "
                        "that input's outputs, or choose another directory"
                    )
                self.check_replaceable(path)

    def _commit_outputs(self) -> None:
        directory_files = self._list_directory_files()
        moves = directory_files | self._staged_files
        for temporary_path in self._staged_files.values():
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        # Only batches and later runs into the same directory read a manifest.
        manifest = self._manifest if self._is_batch or self._staging_directory else None
        fingerprints = (
            {resolve_path(path): Fingerprint.from_file(moves[path]) for path in moves}
            if manifest
            else {}
        )
        if manifest:
            self._other_manifests = manifest.load_others()  # a concurrent run may have added one
        for path in moves:
            self.check_replaceable(path)
        if not manifest:
            self._move_files(directory_files, None)
            return
        superseded = self._find_superseded(manifest)
        self._check_superseded(manifest, superseded)
        for other in self._other_manifests:
            other.migrate_format()  # format 1 verifies the directory as a whole, so before any move
        self._add_pending_files(
            manifest, fingerprints, set(map(resolve_path, directory_files)) if superseded else set()
        )
        self._move_files(directory_files, manifest)
        for superseded_manifest in superseded:
            self._remove_stale_files(manifest, superseded_manifest, set(fingerprints))
        for other in self._other_manifests:
            other.release_files(set(fingerprints))
        manifest.files |= {
            manifest.get_key(path): [fingerprint] for path, fingerprint in fingerprints.items()
        }
        manifest.save_file()
        self._warn_about_unlisted_files(manifest)

    def _list_directory_files(self) -> dict[Path, Path]:
        """Map the output path of each file in the staging directory to its temporary path."""
        if not self._staging_directory:
            return {}
        written = sorted(path for path in self._staging_directory.rglob("*") if path.is_file())
        directory_files = {
            self.path / path.relative_to(self._staging_directory): path for path in written
        }
        for path in directory_files if self._staged_files else ():
            self._check_not_reserved(path)
        return directory_files

    def _add_pending_files(
        self, manifest: Manifest, fingerprints: dict[Path, Fingerprint], parts: set[Path]
    ) -> None:
        manifest.provenance, manifest.is_batch = None, self._is_batch
        manifest.owned_parts |= parts
        for path, fingerprint in fingerprints.items():
            manifest.files.setdefault(manifest.get_key(path), []).append(fingerprint)

    def _move_files(self, directory_files: dict[Path, Path], manifest: Manifest | None) -> None:
        """Move the staged files. `manifest` is saved first, so a killed run can be repeated."""
        moves = directory_files | self._staged_files
        if self._staging_directory and not self.path.exists():
            with suppress(OSError):  # a concurrent run created the directory first
                if manifest:
                    manifest.write_into(self._staging_directory)
                self._staging_directory.rename(self.path)
                moves = self._staged_files
        if manifest:
            manifest.save_file()
        for path, temporary_path in moves.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.replace(path)

    def _remove_stale_files(
        self, current: Manifest, superseded: Manifest, written: set[Path]
    ) -> None:
        """Delete the unmodified files of `superseded` that this run has not `written`.

        With `overwrite`, this includes another input's extra outputs in the output directory.
        """
        include_extra_outputs = self._overwrite and not superseded.source.has_same_content(
            current.source
        )
        for path in (
            set(superseded.files if include_extra_outputs else superseded.owned_parts) - written
        ):
            # The resolved path differs if a subdirectory is a symlink, which may point outside.
            if (
                superseded.verifies_file(path)
                and resolve_path(path) == path
                and not self._is_input(path)
            ):
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    path.parent.rmdir()  # fails unless the directory is empty
            del superseded.files[path]
        superseded.owned_parts &= written
        if superseded is not current:
            superseded.provenance = None
            superseded.save_file()

    def _warn_about_unlisted_files(self, current: Manifest) -> None:
        """Report files that --overwrite left because they were edited or lost their manifest."""
        if not (self._overwrite and self._part_pattern):
            return
        listed = {path for manifest in (current, *self._other_manifests) for path in manifest.files}
        names = sorted(
            name
            for path in {*current.output.glob("*"), *current.output.glob("*/*")} - listed
            if re.fullmatch(self._part_pattern, name := path.relative_to(current.output).as_posix())
        )
        if names:
            _logger.warning(
                "%s: not deleted, because no manifest verifies them as outputs: %s%s",
                self.path,
                ", ".join(names[:_MAX_REPORTED_NAMES]),
                f", ... ({len(names)} files)" if len(names) > _MAX_REPORTED_NAMES else "",
            )


def check_replaceable(paths: Iterable[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    """Apply the ownership rule to `paths`, which the caller writes without a temporary file."""
    for path in paths:
        OutputTransaction(path, inputs, overwrite).check_replaceable(path)


@contextmanager
def stage_single_file(output: Path, inputs: Sequence[Path], overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `output` if the block raises no exception."""
    with OutputTransaction(output, inputs, overwrite) as outputs:
        yield outputs.stage_file(output)


def get_path_key(path: Path) -> str:
    """Return a key that is equal for paths of the same file on macOS and Windows filesystems."""
    return unicodedata.normalize("NFC", str(resolve_path(path))).casefold()


@contextmanager
def _translate_write_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"{output}: can't be written: {describe_error(error)}") from error


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
