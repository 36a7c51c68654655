"""The two encoders. Each gives features at 1/4, 1/8, 1/16 and 1/32 of the picture's size."""

from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from training.layers import Residual, conv


class ScratchEncoder(nn.Module):
    """Dense convolutions: on a CPU they train several times faster than depthwise ones."""

    widths = (32, 48, 96, 128)

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            [
                nn.Sequential(conv(3, 16, stride=2), conv(16, 32, stride=2)),
                nn.Sequential(conv(32, 48, stride=2), Residual(48)),
                nn.Sequential(conv(48, 96, stride=2), Residual(96)),
                nn.Sequential(conv(96, 128, stride=2), Residual(128)),
            ]
        )

    def forward(self, picture: Tensor) -> list[Tensor]:
        pyramid = [picture]
        for stage in self.stages:
            pyramid.append(stage(pyramid[-1]))
        return pyramid[1:]


def _unit(
    inputs: int, outputs: int, kernel: int, stride: int = 1, *, norm: str = "bn", relu: bool = True
) -> nn.Sequential:
    groups = inputs if norm == "bn" and kernel > 1 else 1
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    layers["conv"] = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, 1, groups, False)
    layers[norm] = nn.BatchNorm2d(outputs)
    layers["act"] = nn.ReLU(inplace=True) if relu else nn.Identity()
    return nn.Sequential(layers)


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, hidden: int, start: int, middle: int) -> None:
        super().__init__()
        self.keeps_shape = inputs == outputs
        stride = 1 if self.keeps_shape else 2
        self.dw_start = _unit(inputs, inputs, start, relu=False) if start else nn.Identity()
        self.pw_exp = _unit(inputs, hidden, 1)
        self.dw_mid = _unit(hidden, hidden, middle, stride) if middle else nn.Identity()
        self.pw_proj = _unit(hidden, outputs, 1, relu=False)

    def forward(self, features: Tensor) -> Tensor:
        result = self.pw_proj(self.dw_mid(self.pw_exp(self.dw_start(features))))
        return result + features if self.keeps_shape else result


class FrozenEncoder(nn.Module):
    """MobileNetV4-conv-small (Qin et al. 2024), with the tensor names of the published file."""

    widths = (32, 64, 96, 960)

    def __init__(self, weights: Path) -> None:
        super().__init__()
        sixteenth = [(64, 96, 192, 5, 5), *[(96, 96, 192, 0, 3)] * 4, (96, 96, 384, 3, 0)]
        last = [(96, 128, 576, 3, 3), (128, 128, 512, 5, 5), (128, 128, 512, 0, 5)]
        last += [(128, 128, 384, 0, 5), *[(128, 128, 512, 0, 3)] * 2]
        self.conv_stem = nn.Conv2d(3, 32, 3, 2, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(32)
        self.blocks = nn.ModuleList(
            [
                nn.Sequential(_unit(32, 32, 3, 2, norm="bn1"), _unit(32, 32, 1, norm="bn1")),
                nn.Sequential(_unit(32, 96, 3, 2, norm="bn1"), _unit(96, 64, 1, norm="bn1")),
                nn.Sequential(*(_Bottleneck(*shape) for shape in sixteenth)),
                nn.Sequential(*(_Bottleneck(*shape) for shape in last)),
                nn.Sequential(_unit(128, 960, 1, norm="bn1")),
            ]
        )
        published = load_file(weights)
        self.load_state_dict({name: published[name] for name in self.state_dict()})
        self.requires_grad_(False)

    def train(self, mode: bool = True) -> FrozenEncoder:
        return super().train(False)

    def forward(self, picture: Tensor) -> list[Tensor]:
        pyramid = [torch.relu(self.bn1(self.conv_stem(picture)))]
        for block in self.blocks:
            pyramid.append(block(pyramid[-1]))
        return [pyramid[index] for index in (1, 2, 3, 5)]
