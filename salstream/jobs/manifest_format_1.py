"""Converts format 1 manifests, which store one digest of all files in an output."""

import os
import re
from pathlib import Path
from typing import Any

from salstream.jobs.fingerprints import Fingerprint, compute_digest
from salstream.media.images import is_image_path, list_images

SUMMARY_FILE_PATTERN = (
    r"frames\.csv|summary\.json|report\.html|highlights\.(mp4|otio)|keyframes/\d+\.jpg"
)
_FRAME_FILE_PATTERN = r"\d{5,}\.png"
_HEAD_BYTES = 512


def convert_format_1(stored: dict[str, Any], manifest_path: Path, output: Path) -> dict[str, Any]:
    """Return the manifest in format 2, with only the files that it verifies."""
    recipe, output_digests = stored["recipe"], stored["output"]
    files: dict[str, Fingerprint] = {}
    parts: list[str] = []
    if output_digests and output.is_dir():
        files, parts = _verify_directory(
            output, output.parent / stored["source"], recipe, output_digests
        )
    elif output_digests and output.is_file():
        files = _verify_file_and_track(output, manifest_path, recipe, output_digests)
    return {
        "job": recipe["job"],
        "source": stored["source"],
        "batch": True,
        "made_from": {"recipe": recipe, "input": stored["input"]} if files else None,
        "files": {name: [fingerprint] for name, fingerprint in files.items()},
        "parts": parts,
    }


def _verify_directory(
    output: Path, source: Path, recipe: dict[str, str], output_digests: dict[str, Any]
) -> tuple[dict[str, Fingerprint], list[str]]:
    """Return the verified files of the directory `output`, and the names of its parts.

    The stored digest includes the user's files, so the job's files are selected by name.
    """
    part_pattern, extra_names = (
        SUMMARY_FILE_PATTERN if recipe["job"] == "summarize" else _FRAME_FILE_PATTERN,
        set(),
    )
    if recipe.get("features", "None") != "None":
        extra_names = {Path(recipe["features"]).name}
    elif is_image_path(source) or (source.is_dir() and recipe.get("fps") == "None"):
        image_paths = list_images(source) if source.is_dir() else [source]
        part_pattern, extra_names = (
            "",
            {f"{name}.png" for path in image_paths for name in (path.stem, path.name)},
        )
    names = [path.relative_to(output).as_posix() for path in sorted(output.rglob("*"))]
    all_files = {
        name: _read_fingerprint(output / name)
        for name in names
        if "/." not in f"/{name}" and (output / name).is_file()
    }
    job_files = {
        name: fingerprint
        for name, fingerprint in all_files.items()
        if name in extra_names or re.fullmatch(part_pattern, name)
    }
    if output_digests["files"] not in (
        _compute_files_digest(all_files),
        _compute_files_digest(job_files),
    ):
        return {}, []
    files = {f"{output.name}/{name}": fingerprint for name, fingerprint in job_files.items()}
    return files, [f"{output.name}/{name}" for name in job_files if name not in extra_names]


def _verify_file_and_track(
    output: Path, manifest_path: Path, recipe: dict[str, str], output_digests: dict[str, Any]
) -> dict[str, Fingerprint]:
    """Return the fingerprints of `output` and its `--track` file, if they are unmodified."""
    fingerprint = _read_fingerprint(output)
    with output.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if (output_digests["files"], output_digests["head"]) != (
        _compute_files_digest({".": fingerprint}),
        compute_digest(head),
    ):
        return {}
    files = {output.name: fingerprint}
    track_path = output.with_name(f"{output.stem}.{Path(recipe.get('track', 'None')).name}")
    if recipe.get("track", "None") != "None" and track_path.is_file():
        # Format 1 has no digest of this file. It is unmodified unless newer than the manifest.
        status = track_path.stat()
        if max(status.st_mtime_ns, status.st_ctime_ns) <= manifest_path.stat().st_mtime_ns:
            files[track_path.name] = _read_fingerprint(track_path)
    return files


def _read_fingerprint(path: Path) -> Fingerprint:
    status = os.stat(path)
    return Fingerprint(status.st_size, status.st_mtime_ns, None)


def _compute_files_digest(fingerprints: dict[str, Fingerprint]) -> str:
    return compute_digest(
        [
            (name, fingerprint.size, fingerprint.mtime_ns)
            for name, fingerprint in fingerprints.items()
        ]
    )
