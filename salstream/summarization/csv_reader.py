"""Parses and validates `frames.csv` and `subjects.csv`."""

import csv
import math
from array import array
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from salstream.arrays import Array
from salstream.errors import InputError


class TableSchema(NamedTuple):
    decimals: Mapping[str, int]
    """The number of decimals that each column is written with."""
    nullable: Set[str] = frozenset()
    """Columns whose empty cells are read as NaN."""

    def create_columns(self) -> dict[str, array[Any]]:
        """Return an empty buffer per column: int64 if it is integral and never NaN, or float64."""
        return {
            name: array("d" if decimals or name in self.nullable else "q")
            for name, decimals in self.decimals.items()
        }


def read_table(path: Path, schema: TableSchema) -> dict[str, Array]:
    """Return the columns of `schema`, or raise InputError with the number of the invalid line."""
    columns, last_line = schema.create_columns(), ""

    def read_lines() -> Iterator[str]:
        nonlocal last_line
        with path.open(newline="", encoding="utf-8-sig") as file:
            for line in file:
                last_line = line
                yield line

    reader = csv.reader(read_lines())
    rows = (row for row in reader if any(map(str.strip, row)))
    try:
        header = [name.strip() for name in next(rows, [])]
        indices = {name: _find_column(header, name) for name in columns}
        for row in rows:
            if len(row) != len(header):
                raise ValueError(f"expected {len(header)} cells, got {len(row)}")
            if not last_line.endswith(("\n", "\r")):
                _check_last_cell(row[-1], header[-1], schema)
            for name, values in columns.items():
                values.append(_parse_cell(row[indices[name]], name, schema))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: invalid summary file: expected UTF-8") from error
    except (ValueError, OverflowError, csv.Error) as error:
        raise InputError(
            f"{path}: invalid summary file: line {max(reader.line_num, 1)}: {error}"
        ) from error
    return {name: np.asarray(values) for name, values in columns.items()}


def _find_column(header: list[str], name: str) -> int:
    if name not in header:
        raise ValueError(f"the comma-separated header lacks {name!r}")
    if header.count(name) > 1:
        raise ValueError(f"the header repeats {name!r}")
    return header.index(name)


def _check_last_cell(cell: str, name: str, schema: TableSchema) -> None:
    """Without a line terminator, only the number of decimals shows that `cell` is complete."""
    if len(cell.partition(".")[2]) < schema.decimals.get(name, 0):
        raise ValueError(f"the file is truncated within {name}, at {cell!r}")


def _parse_cell(cell: str, name: str, schema: TableSchema) -> float:
    is_nullable, is_integral = name in schema.nullable, not schema.decimals[name]
    if is_nullable and cell.strip().lower() in ("", "nan"):
        return math.nan
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or (is_integral and not value.is_integer()):
        raise ValueError(f"{name} must be {'an integer' if is_integral else 'a number'}: {cell!r}")
    return int(value) if is_integral else value
