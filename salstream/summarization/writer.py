"""Writes the data files of a summary: `frames.csv`, `subjects.csv` and `summary.json`."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from salstream.arrays import Array
from salstream.media.time_ranges import TimeRange
from salstream.summarization.builder import SummaryData
from salstream.summarization.frame_table import FrameTable

FORMAT_VERSION = 1
"""Incremented when a key or a column is removed or changes type, but not when one is added."""
FRAME_COLUMNS = {
    "frame": 0, "time": 6, "shot": 0, "score": 4, "x": 0, "y": 0, "width": 0, "height": 0,
    "centroid_x": 1, "centroid_y": 1, "area": 5, "motion": 5,
}  # fmt: skip
"""Maps each column name to its number of decimals."""
SUBJECT_COLUMNS = {
    "frame": 0, "time": 6, "id": 0, "x": 0, "y": 0, "width": 0, "height": 0, "score": 4,
}  # fmt: skip


def write_summary_files(directory: Path, summary: dict[str, Any], data: SummaryData) -> None:
    _write_table(directory / "frames.csv", FRAME_COLUMNS, _iter_frame_blocks(data.table))
    row_count = _write_table(directory / "subjects.csv", SUBJECT_COLUMNS, data.subject_rows)
    summary = summary | {"subject_rows": row_count}
    (directory / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")


def _iter_frame_blocks(table: FrameTable) -> Iterator[dict[str, Array]]:
    for block in table.metrics.iter_blocks():
        rows = table.find_rows(block["frame"])
        columns = {name: block[name] for name in block.dtype.names or ()}
        yield columns | {"shot": table.find_shots(rows), "score": table.scores[rows]}


def _write_table(
    path: Path, columns: dict[str, int], blocks: Iterable[Array | Mapping[str, Array]]
) -> int:
    """Return the number of rows written, without the header."""
    row_count = 0
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for block in blocks:
            cells = (
                [
                    "" if math.isnan(value) else f"{value:.{decimals}f}"
                    for value in block[name].tolist()
                ]
                for name, decimals in columns.items()
            )
            writer.writerows(zip(*cells, strict=True))
            row_count += len(block["frame"])
    return row_count


def build_summary_json(
    source: Path, data: SummaryData, highlights: list[TimeRange]
) -> dict[str, Any]:
    """Return the content of `summary.json`."""
    table = data.table

    def serialize_times(time_range: TimeRange) -> dict[str, float]:
        return {"start": round(time_range[0], 6), "end": round(time_range[1], 6)}

    def serialize_range(rows: slice) -> dict[str, Any]:
        first, last = table.frame_indices[[rows.start, rows.stop - 1]].tolist()
        return {
            "start_frame": first,
            "end_frame": last + 1,
            **serialize_times(table.get_time_range(rows)),
        }

    def compute_mean_score(rows: slice) -> float:
        return round(float(table.scores[rows].mean(dtype=np.float64)), 4)

    def serialize_keyframe(frame_index: int) -> dict[str, Any]:
        row = int(table.find_rows(frame_index))
        return {
            "frame": frame_index,
            "time": round(float(table.times[row]), 6),
            "file": f"keyframes/{frame_index:05d}.jpg",
            "shot": int(table.find_shots(row)),
            "score": compute_mean_score(slice(row, row + 1)),
        }

    return {
        "format_version": FORMAT_VERSION,
        "source": source.name,
        "width": data.frame_size[0],
        "height": data.frame_size[1],
        "frames": len(table),
        **serialize_times((table.start, table.end)),
        "shots": [
            serialize_range(rows) | {"score": compute_mean_score(rows)} for rows in table.shots
        ],
        "keyframes": [serialize_keyframe(candidate.frame_index) for candidate in data.keyframes],
        "highlights": [serialize_times(time_range) for time_range in highlights],
        "events": [
            serialize_range(event.rows) | {"subjects": sorted(event.subject_ids)}
            for event in data.events
        ],
    }
