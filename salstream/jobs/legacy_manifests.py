"""Converts manifests of formats 1 and 2, which store plain paths and option values."""

from pathlib import Path
from typing import Any

from salstream.jobs.fingerprints import compute_digest
from salstream.jobs.manifest_format_1 import convert_format_1


def convert_legacy_manifest(stored: dict[str, Any], path: Path, output: Path) -> dict[str, Any]:
    """Return `stored` with the keys of format 3. File names stay relative to `output.parent`.

    Neither format identifies the weights, so `made_from` is None and a batch redoes the output.
    """
    if stored["format"] == 1:
        stored = convert_format_1(stored, path, output)
    return stored | {
        "source": (compute_digest(stored["source"]), None),
        "start": _infer_start(stored, output),
        "made_from": None,
    }


def _infer_start(stored: dict[str, Any], output: Path) -> float | None:
    """Return the `start` option in seconds, or None. Only completed batches stored options."""
    if stored["made_from"]:
        start = stored["made_from"]["recipe"].get("start", "None")
        return 0.0 if start == "None" else float(start)
    return 0.0 if f"{output.name}/00000.png" in stored["parts"] else None
