"""Static int8 quantization of a convolutional graph."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from salstream.models.onnx_session import onnxruntime  # noqa: F401  # It disables telemetry.

# isort: split
from onnxruntime import quantization

MAX_WEIGHT_LEVEL = 64
"""Weights have 7 bits: with 8, the int8 kernels overflow on CPUs without VNNI."""


class CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, input_name: str, images: Iterable[np.ndarray]) -> None:
        self._feeds = ({input_name: image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantize_graph(
    model: onnx.ModelProto, images: Iterable[np.ndarray], scratch_path: Path
) -> onnx.ModelProto:
    """Return `model` in int8, with the range of each activation measured on the BGR `images`."""
    onnx.save(model, scratch_path)
    quantization.quant_pre_process(scratch_path, scratch_path, skip_symbolic_shape=True)
    nodes = list(onnx.load(scratch_path).graph.node)
    # The first layer has too few channels to gain, and the heads' rounding would show in the map.
    first_conv = next(index for index, node in enumerate(nodes) if node.op_type == "Conv")
    first_head = next(index for index, node in enumerate(nodes) if "_head" in node.name)
    quantization.quantize_static(
        scratch_path,
        scratch_path,
        CalibrationReader(model.graph.input[0].name, images),
        op_types_to_quantize=["Conv", "Add", "Relu", "Resize"],
        nodes_to_exclude=[node.name for node in (*nodes[: first_conv + 1], *nodes[first_head:])],
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    return onnx.load(scratch_path)
