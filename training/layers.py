"""Building blocks that the networks share."""

from torch import Tensor, nn
from torch.nn import functional


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def resize_like(source: Tensor, target: Tensor) -> Tensor:
    return functional.interpolate(source, size=target.shape[2:], mode="bilinear")


class Residual(nn.Module):
    def __init__(self, width: int, depth: int = 2) -> None:
        super().__init__()
        self.body = nn.Sequential(*(conv(width, width) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.body(features)


class Attention(nn.Module):
    """Lets each place compare itself with the whole picture, as saliency must."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Conv2d(width, 64 + width, 1), nn.BatchNorm2d(64 + width))
        self.mix = conv(width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.project(features).flatten(2)
        query, key, value = tokens[:, :32], tokens[:, 32:64], tokens[:, 64:]
        weights = (key.transpose(1, 2) @ query * 32**-0.5).softmax(1)
        return features + self.mix((value @ weights).reshape(features.shape))
