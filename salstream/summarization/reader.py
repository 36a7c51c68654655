"""Reads a summary directory, including one from 0.1.0, which has no subjects or events."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from salstream.arrays import Array
from salstream.errors import InputError
from salstream.summarization.csv_reader import TableSchema, read_table
from salstream.summarization.summary import Event, Highlight, Keyframe, ScoredShot, Summary
from salstream.summarization.writer import FORMAT_VERSION, FRAME_COLUMNS, SUBJECT_COLUMNS

_FRAME_SCHEMA = TableSchema(
    FRAME_COLUMNS, nullable={"x", "y", "width", "height", "centroid_x", "centroid_y"}
)
_SUBJECT_SCHEMA = TableSchema(SUBJECT_COLUMNS)
_LEGACY_SUBJECT_SCORE = 0.2
"""In 0.2.0, a frame scores at least 0.3 if it has a row in `subjects.csv`, and else at most 0.1."""


def read_summary(path: Path) -> Summary:
    """Read the `summary.json` at `path`, and the other files in its directory."""
    directory = path.parent
    with _translate_parse_errors(path):
        metadata = json.loads(path.read_bytes())
        if (version := metadata["format_version"]) != FORMAT_VERSION:
            raise InputError(f"{path}: format_version {version!r} requires a newer salstream")
        frames = read_table(directory / "frames.csv", _FRAME_SCHEMA)
        _check_row_count(directory / "frames.csv", frames, metadata["frames"])
        return Summary(
            **{key: metadata[key] for key in ("source", "width", "height", "start", "end")},
            frames=frames,
            subjects=_read_subjects(directory / "subjects.csv", metadata, frames),
            shots=_parse_records(ScoredShot, metadata["shots"]),
            keyframes=[_read_keyframe(entry, directory) for entry in metadata["keyframes"]],
            events=_parse_records(Event, metadata.get("events", [])),
            highlights=_parse_records(Highlight, metadata["highlights"]),
        )


def _parse_records(record_type: Any, entries: list[dict[str, Any]]) -> list[Any]:
    return [record_type._make(entry[key] for key in record_type._fields) for entry in entries]


def _read_keyframe(entry: dict[str, Any], directory: Path) -> Keyframe:
    file = directory / "keyframes" / Path(entry["file"]).name
    jpeg = file.read_bytes() if file.is_file() else b""
    return Keyframe(entry["frame"], entry["time"], entry["shot"], entry["score"], jpeg)


def _read_subjects(
    path: Path, metadata: dict[str, Any], frames: dict[str, Array]
) -> dict[str, Array]:
    if "events" not in metadata:  # 0.1.0 wrote no subjects.csv
        columns = _SUBJECT_SCHEMA.create_columns()
        return {name: np.asarray(values) for name, values in columns.items()}
    subjects = read_table(path, _SUBJECT_SCHEMA)
    if "subject_rows" in metadata:
        _check_row_count(path, subjects, metadata["subject_rows"])
        return subjects
    expected_frames = frames["frame"][frames["score"] > _LEGACY_SUBJECT_SCORE]
    if (missing_frames := np.setdiff1d(expected_frames, subjects["frame"])).size:
        raise InputError(
            f"{path}: incomplete file: frame {missing_frames[0]} has no row, but its score in "
            "frames.csv implies a subject"
        )
    return subjects


def _check_row_count(path: Path, table: dict[str, Array], expected_count: int) -> None:
    if (row_count := len(table["frame"])) != expected_count:
        raise InputError(
            f"{path}: it has {row_count} rows, but summary.json specifies {expected_count}"
        )


@contextmanager
def _translate_parse_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"missing key {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path}: invalid summary file: {cause}") from error
