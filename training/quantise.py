"""Makes a graph work in 8-bit integers, which is faster on any CPU, and much faster on new ones."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from salstream.models.onnx_session import onnxruntime  # noqa: F401  # first, to turn telemetry off

# isort: split
from onnxruntime import quantization


class _Pictures(quantization.CalibrationDataReader):
    def __init__(self, pictures: Iterable[np.ndarray]) -> None:
        self._feeds = ({"picture": picture[None]} for picture in pictures)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantise(path: Path, pictures: Iterable[np.ndarray]) -> None:
    """In place. The range of each layer's values is measured on `pictures`."""
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    nodes = onnx.load(path).graph.node
    first = next(node for node in nodes if node.op_type == "Conv")
    # The first layer has too few channels to gain, and the heads' rounding would show in the map.
    heads = next(index for index, node in enumerate(nodes) if "_head" in node.name)
    quantization.quantize_static(
        path,
        path,
        _Pictures(pictures),
        op_types_to_quantize=["Conv", "Add", "Relu", "Resize"],
        nodes_to_exclude=[node.name for node in (first, *nodes[heads:])],
        per_channel=True,
        reduce_range=True,  # with 8-bit weights, CPUs without VNNI overflow
        activation_type=quantization.QuantType.QUInt8,
    )
