"""Writes the `--features` file: per-frame input for a summarization model."""

from pathlib import Path

import numpy as np

from salstream.arrays import compute_size_for_area, get_size, resize_array, to_uint8
from salstream.geometry import Size
from salstream.results import Result
from salstream.summarization.frame_metrics import DESCRIPTOR_LENGTH, compute_color_descriptor
from salstream.summarization.frame_table import FrameTable


class FeatureCollector:
    """Collects a downscaled map and a color descriptor per frame, in under 1 kB per frame."""

    def __init__(self) -> None:
        self._maps, self._descriptors = bytearray(), bytearray()
        self._map_size: Size = (0, 0)

    def add_result(self, result: Result) -> None:
        if not self._maps:
            self._map_size = compute_size_for_area(get_size(result.small_map), 32 * 18)
        self._maps += resize_array(to_uint8(result.small_map), self._map_size).tobytes()
        self._descriptors += compute_color_descriptor(result).tobytes()

    def write_npz(self, path: Path, table: FrameTable) -> None:
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                frame=table.frame_indices.astype(int),
                time=table.times,
                shot=table.find_shots(np.arange(len(table))),
                score=table.scores.astype(float),
                maps=np.frombuffer(self._maps, np.uint8).reshape(-1, *self._map_size[::-1]),
                descriptors=np.frombuffer(self._descriptors, np.float32).reshape(
                    -1, DESCRIPTOR_LENGTH
                ),
            )
