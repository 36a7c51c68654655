"""Writes the networks as ONNX graphs."""

import io
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from salstream.methods.components.fusion_prior import blank_memory
from salstream.models.schema import SCHEMA, Facts, Look, Planes
from training.appearance_net import AppearanceNet
from training.encoders import FrozenEncoder
from training.fusion_net import FusionNet


class _Looking(nn.Module):
    """Gives the appearance network's outputs as the fields of a `Look`."""

    def __init__(self, network: AppearanceNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, picture: Tensor) -> tuple[Tensor, ...]:
        maps, face, to_centre = self.network(picture)
        (subject, person), (x, y) = maps.unbind(1), to_centre.unbind(1)
        return tuple(Look(subject, person, face[:, 0], to_centre_x=x, to_centre_y=y))


def export_appearance(network: AppearanceNet, path: Path) -> None:
    picture = torch.zeros(1, 128, 224, 3, dtype=torch.uint8)
    model = _traced(_Looking(network), {"picture": picture}, Look._fields, {"picture": [1, 2]})
    if isinstance(network.encoder, FrozenEncoder):
        # The encoder is not ours to ship: leave only its tensors' names, for the user's copy.
        for tensor in model.graph.initializer:
            if tensor.name.startswith("network.encoder."):
                onnx.external_data_helper.set_external_data(tensor, "encoder")
                tensor.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())


def export_fusion(network: FusionNet, path: Path) -> None:
    trail, scene = (torch.from_numpy(part[None]) for part in blank_memory((112, 64)))
    inputs = {
        "planes": torch.zeros(1, len(Planes._fields), 64, 112),
        "facts": torch.zeros(1, len(Facts._fields)),
        "trail": trail,
        "scene": scene,
    }
    free = {name: [2, 3] for name in ("planes", "trail", "scene")}
    path.write_bytes(_traced(network, inputs, ("new_trail", "new_scene"), free).SerializeToString())


def _traced(
    network: nn.Module,
    inputs: dict[str, Tensor],
    outputs: tuple[str, ...],
    free: dict[str, list[int]],
) -> onnx.ModelProto:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval().to(memory_format=torch.contiguous_format),
            tuple(inputs.values()),
            buffer,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=free,
            opset_version=17,
            do_constant_folding=False,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    for node in model.graph.node:
        node.doc_string = ""  # stack traces, with the paths of the machine that trained
    onnx.helper.set_model_props(model, {"schema": SCHEMA})
    return model
