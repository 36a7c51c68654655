"""Writes a trained network as an ONNX graph that holds no pretrained tensor."""

import io
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from training.distillation.encoders import AdaptedConv, PretrainedTensor
from training.distillation.layers import AdaptedWeight
from training.distillation.model import SegmentationNetwork
from training.distillation.quantization import MAX_WEIGHT_LEVEL, quantize_graph

INPUT_NAME, OUTPUT_NAMES = "image", ("masks", "coarse")
OUTPUT_PLANES = (
    "subject person face animal vehicle gaze offset_x offset_y log_width log_height centerness"
)


class InferenceWrapper(nn.Module):
    """Takes uint8 BGR (1, H, W, 3), and returns the planes of `Prediction` in two tensors."""

    def __init__(self, network: SegmentationNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        rgb = image.permute(0, 3, 1, 2)[:, [2, 1, 0]].float() / 255
        masks, *coarse, _ = self.network(rgb)
        return masks, torch.cat(coarse, 1)


class MergedWeight(nn.Module):
    """An adapted weight, times `gain` for each output channel, as one tensor for tracing."""

    def __init__(self, adapted: AdaptedWeight, gain: Tensor) -> None:
        super().__init__()
        self.source_name, self.gain = adapted.source_name, gain.numpy()
        self.up, self.down = adapted.up.numpy(force=True), adapted.down.numpy(force=True)
        self.base = nn.Parameter(adapted() * gain)

    def forward(self) -> Tensor:
        return self.base


@torch.no_grad()
def merge_adapters(network: nn.Module) -> None:
    """Replace each adapter by a `MergedWeight`, with its batch normalization folded in."""
    for module in list(network.modules()):
        if isinstance(module, AdaptedConv):
            norm = module.norm
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            module.options["bias"] = module.bias = nn.Parameter(
                norm.bias - gain * norm.running_mean
            )
            module.adapted = MergedWeight(module.adapted, gain.view(-1, 1, 1, 1))
            module.norm = nn.Identity()
        elif isinstance(getattr(module, "adapted", None), AdaptedWeight):
            module.adapted = MergedWeight(module.adapted, torch.ones(1, 1))
        elif isinstance(module, PretrainedTensor):
            module.base = nn.Parameter(module.base)


def trace_graph(wrapper: InferenceWrapper) -> onnx.ModelProto:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            wrapper.eval(),
            (torch.zeros(1, 144, 256, 3, dtype=torch.uint8),),
            buffer := io.BytesIO(),
            input_names=[INPUT_NAME],
            output_names=list(OUTPUT_NAMES),
            dynamic_axes={INPUT_NAME: [1, 2]} | {name: [2, 3] for name in OUTPUT_NAMES},
            opset_version=20,
            do_constant_folding=False,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


class GraphEditor:
    """Replaces initializers by subgraphs, which ONNX Runtime folds when it loads the graph."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._graph, self._nodes, self._external = graph, [], []

    def add_node(
        self, operator: str, *inputs: str | np.ndarray, name: str = "", **attributes
    ) -> str:
        name = name or f"weight_{len(self._nodes)}"
        input_names = [
            value if isinstance(value, str) else f"{name}.{index}"
            for index, value in enumerate(inputs)
        ]
        pairs = zip(input_names, inputs, strict=True)
        self.tensors |= {key: value for key, value in pairs if not isinstance(value, str)}
        self._nodes.append(helper.make_node(operator, input_names, [name], **attributes))
        return name

    def add_external_tensor(self, source_name: str, shape: tuple[int, ...]) -> str:
        tensor = TensorProto(name=source_name, dims=shape, data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="encoder")
        self._external.append(tensor)
        return source_name

    def replace_pretrained_tensor(self, name: str, module: MergedWeight | PretrainedTensor) -> None:
        """Compute the tensor `name`, or its quantized form, from the user's copy of the encoder."""
        is_quantized = f"{name}_quantized" in self.tensors
        target = f"{name}_quantized" if is_quantized else name
        shape = self.tensors.pop(target).shape
        value = self.add_external_tensor(module.source_name, shape)
        if isinstance(module, MergedWeight):
            update = self.add_node("MatMul", module.up, module.down)
            value = self.add_node("Add", value, self.add_node("Reshape", update, np.array(shape)))
            scale = self.tensors[f"{name}_scale"].reshape(module.gain.shape) if is_quantized else 1
            value = self.add_node("Mul", value, module.gain / scale)
        if is_quantized:
            limits = (np.array(sign * MAX_WEIGHT_LEVEL, np.float32) for sign in (-1, 1))
            value = self.add_node("Clip", self.add_node("Round", value), *limits)
        data_type = TensorProto.INT8 if is_quantized else TensorProto.FLOAT
        self.add_node("Cast", value, name=target, to=data_type)

    def apply_changes(self) -> None:
        """Write the changes to the graph. Matrices that float16 holds exactly are stored so."""
        nodes, self._nodes = [*self._nodes, *self._graph.node], []
        for name, value in list(self.tensors.items()):
            if (
                value.dtype == np.float32
                and value.size > 1000
                and (np.float16(value) == value).all()
            ):
                self.add_node(
                    "Cast", np.float16(self.tensors.pop(name)), name=name, to=TensorProto.FLOAT
                )
        initializers = [
            numpy_helper.from_array(value, name) for name, value in self.tensors.items()
        ]
        for field, values in (
            ("node", self._nodes + nodes),
            ("initializer", initializers + self._external),
        ):
            self._graph.ClearField(field)
            getattr(self._graph, field).extend(values)


def export_network(
    network: SegmentationNetwork,
    path: Path,
    calibration_images: Iterable[np.ndarray] | None,
) -> None:
    """Write `network`, which is modified, to `path`: in int8 if there are `calibration_images`."""
    wrapper = InferenceWrapper(network.cpu().to(memory_format=torch.contiguous_format).eval())
    merge_adapters(wrapper)
    model = trace_graph(wrapper)
    if calibration_images is not None:
        with tempfile.TemporaryDirectory() as directory:
            model = quantize_graph(model, calibration_images, Path(directory) / "graph.onnx")
    editor = GraphEditor(model.graph)
    for name, module in wrapper.named_modules():
        if isinstance(module, MergedWeight | PretrainedTensor):
            editor.replace_pretrained_tensor(f"{name}.base", module)
    editor.apply_changes()
    for node in model.graph.node:
        node.doc_string = ""  # It holds a stack trace, with local paths.
    model.graph.ClearField("value_info")
    helper.set_model_props(model, {"outputs": OUTPUT_PLANES})
    path.write_bytes(model.SerializeToString())
