"""Finds the videos and images in a directory, and records why other media files are skipped."""

import mimetypes
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from salstream.errors import describe_error
from salstream.jobs.fingerprints import resolve_path
from salstream.jobs.manifest_format_1 import SUMMARY_FILE_PATTERN
from salstream.jobs.manifests import list_verified_files
from salstream.media.images import is_image_path, sort_naturally

VIDEO_SUFFIXES = frozenset({
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".ts", ".mts", ".m2ts", ".mpg",
    ".mpeg", ".vob", ".wmv", ".asf", ".flv", ".3gp", ".3g2", ".ogv", ".mxf", ".dv", ".y4m",
    ".ivf", ".h264", ".264", ".h265", ".hevc", ".m2v", ".m2t", ".f4v", ".qt", ".divx", ".rm",
    ".rmvb", ".mjpeg", ".nut",
})  # fmt: skip
_OUTPUT_STEM_SUFFIXES = (".saliency", ".reframed")
_INCLUDE_HINT = "pass it as an input to include it"


@dataclass
class DiscoveredInputs:
    videos: list[Path] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)
    """The reason for each path. Hidden files and outputs that a manifest verifies are omitted."""
    unreadable: dict[Path, str] = field(default_factory=dict)


def discover_inputs(directory: Path, output: Path | None) -> DiscoveredInputs:
    """Search `directory` recursively, excluding `output` and the outputs of earlier runs."""
    inputs, real_root = DiscoveredInputs(), resolve_path(directory)
    real_output = resolve_path(output) if output else None
    verified_outputs = list_verified_files(real_root)

    def record_unreadable(error: OSError) -> None:
        inputs.unreadable[Path(error.filename)] = f"{error.filename}: {describe_error(error)}"

    for root, subdirectories, file_names in os.walk(directory, onerror=record_unreadable):
        current = Path(root)
        real_current = real_root / current.relative_to(directory)
        is_inside_output = bool(
            real_output
            and real_current.is_relative_to(real_output)
            and not real_root.is_relative_to(real_output)
        )
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in subdirectories:
            verified_outputs |= list_verified_files(real_current / name)
            if os.path.islink(current / name):
                inputs.skipped[current / name] = f"it is a symlink to a directory; {_INCLUDE_HINT}"
        for path in (current / name for name in file_names if not name.startswith(".")):
            real_path = real_current / path.name
            if not (path.suffix.lower() in VIDEO_SUFFIXES or is_image_path(path)):
                if (mimetypes.guess_type(f"_{path.suffix}")[0] or "")[:6] in ("video/", "image/"):
                    inputs.skipped[path] = "directories are not searched for this format"
            elif real_path in verified_outputs or real_path in list_verified_files(real_path):
                continue
            elif is_inside_output:
                inputs.skipped[path] = f"it is in the output directory; {_INCLUDE_HINT}"
            elif _has_output_name(path):
                inputs.skipped[path] = f"it is named like an output; {_INCLUDE_HINT}"
            else:
                (inputs.images if is_image_path(path) else inputs.videos).append(path)
    inputs.videos, inputs.images = sort_naturally(inputs.videos), sort_naturally(inputs.images)
    return inputs


def _has_output_name(path: Path) -> bool:
    """Return True if `path` has the name of an output.

    A single run into a file writes no manifest, and a copy may omit hidden directories.
    """
    return path.stem.endswith(_OUTPUT_STEM_SUFFIXES) or any(
        re.fullmatch(SUMMARY_FILE_PATTERN, path.relative_to(directory).as_posix())
        and os.path.exists(directory / "summary.json")
        for directory in path.parents[:2]
    )
