"""Spools rows to disk, so that memory use does not grow with the video's length."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from salstream.arrays import Array

BLOCK_ROWS = 4096


class RowSpool:
    """Stores rows of the structured `row_dtype` in `file`, which the caller opens and closes."""

    def __init__(self, file: IO[bytes], row_dtype: np.dtype[Any]) -> None:
        self._file, self._row_dtype, self._row_count = file, row_dtype, 0

    def __len__(self) -> int:
        return self._row_count

    def append_row(self, row: tuple[float, ...]) -> None:
        """Append `row`. All rows must be appended before the first read."""
        self._file.write(np.array(tuple(row), self._row_dtype).tobytes())
        self._row_count += 1

    def append_rows(self, rows: Array) -> None:
        self._file.write(rows.tobytes())
        self._row_count += len(rows)

    def read_rows(self, start: int, stop: int) -> Array:
        self._file.seek(start * self._row_dtype.itemsize)
        data = self._file.read((stop - start) * self._row_dtype.itemsize)
        return np.frombuffer(data, self._row_dtype)

    def iter_blocks(self) -> Iterator[Array]:
        for start in range(0, self._row_count, BLOCK_ROWS):
            yield self.read_rows(start, start + BLOCK_ROWS)

    def read_column(self, name: str) -> Array:
        values = np.empty(self._row_count, self._row_dtype[name])
        for block_index, block in enumerate(self.iter_blocks()):
            values[block_index * BLOCK_ROWS :][: len(block)] = block[name]
        return values
