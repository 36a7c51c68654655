"""Building blocks that the networks share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

KEY_CHANNELS = 32


def build_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, *, relu: bool = True
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True) if relu else nn.Identity(),
    )


def normalize_rgb(rgb: Tensor) -> Tensor:
    """Map RGB in [0, 1] to zero mean and unit variance by ImageNet's statistics."""
    mean = torch.tensor([0.485, 0.456, 0.406], device=rgb.device).view(1, 3, 1, 1)
    deviation = torch.tensor([0.229, 0.224, 0.225], device=rgb.device).view(1, 3, 1, 1)
    return (rgb - mean) / deviation


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_conv(channels, channels), build_conv(channels, channels, relu=False)
        )
        nn.init.constant_(self.body[1][1].weight, 0.3)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.body(features))


class AttentionBlock(nn.Module):
    """Single-head self-attention and a pointwise MLP. Saliency is relative to the whole image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.projection = build_conv(channels, 2 * KEY_CHANNELS + channels // 2, 1, relu=False)
        self.output = build_conv(channels // 2, channels, 1, relu=False)
        self.mlp = nn.Sequential(
            build_conv(channels, 2 * channels, 1), build_conv(2 * channels, channels, 1, relu=False)
        )
        self._splits = [KEY_CHANNELS, KEY_CHANNELS, channels // 2]
        for block in (self.output, self.mlp[1]):
            nn.init.constant_(block[1].weight, 0.3)

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.projection(features).permute(0, 2, 3, 1)
        query, key, value = tokens.flatten(1, 2).split(self._splits, 2)
        weights = (query @ key.transpose(1, 2) / math.sqrt(KEY_CHANNELS)).softmax(2)
        context = (weights @ value).reshape(-1, tokens.shape[1], tokens.shape[2], self._splits[2])
        features = features + self.output(context.permute(0, 3, 1, 2))
        return F.relu(features + self.mlp(features))


class AdaptedWeight(nn.Module):
    """A frozen pretrained tensor plus a trained low-rank update (LoRA; Hu et al. 2022).

    Checkpoints and exported graphs hold only the update, and refer to the tensor by `source_name`.
    """

    def __init__(self, tensors: dict[str, Tensor], source_name: str, rank: int) -> None:
        super().__init__()
        self.source_name = source_name
        self.register_buffer("base", tensors[source_name].float(), persistent=False)
        row_count, column_count = self.base.flatten(1).shape
        rank = min(rank, row_count, column_count)
        self.up = nn.Parameter(torch.zeros(row_count, rank))
        self.down = nn.Parameter(torch.randn(rank, column_count) / math.sqrt(column_count))

    def forward(self) -> Tensor:
        with torch.autocast(self.base.device.type, enabled=False):
            return self.base + (self.up @ self.down).view(self.base.shape)
