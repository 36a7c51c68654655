"""The segmentation network: one decoder design on each method's encoder."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from training.distillation.encoders import ConvEncoder, DinoEncoder, MobileNetEncoder
from training.distillation.layers import AttentionBlock, ResidualBlock, build_conv, normalize_rgb

COARSE_STRIDE = 4
FEATURE_CHANNELS = 64
OFFSET_SCALE_CELLS = 6.0


class Prediction(NamedTuple):
    """`masks` has the input's size, `features` 1/16 of it, and the others 1/4 (one cell)."""

    masks: Tensor
    """Logits (N, 2, H, W) of a salient subject and of any person."""
    parts: Tensor
    """Logits (N, 3, h, w) of a face, an animal and a vehicle."""
    gaze: Tensor
    """Logits (N, 1, h, w) of the fixation density over its maximum."""
    offsets: Tensor
    """(N, 2, h, w): x and y to the center of the bounding box of the cell's instance, in cells."""
    log_sizes: Tensor
    """(N, 2, h, w): the natural logarithm of that box's width and height in cells."""
    centerness: Tensor
    """Logits (N, 1, h, w) of a Gaussian around that center, within the instance."""
    features: Tensor
    """The prediction of the teacher's encoder features, which only distillation uses."""


class SegmentationNetwork(nn.Module):
    """Takes RGB (N, 3, H, W) in [0, 1], with H and W multiples of 16.

    `widths` are the decoder's channels at strides 4, 8 and 16. `depth` is the number of residual
    blocks at strides 8 and 16.
    """

    def __init__(self, encoder: nn.Module, widths: tuple[int, int, int], depth: int) -> None:
        super().__init__()
        self.encoder = encoder
        width4, width8, width16 = widths
        *skip_channels, top_channels = encoder.channels
        self.top = nn.Sequential(AttentionBlock(top_channels), build_conv(top_channels, width16, 1))
        self.laterals = nn.ModuleList(
            build_conv(*pair, 1) for pair in zip(skip_channels[::-1], widths[::-1], strict=True)
        )
        blocks16, blocks8 = (
            [ResidualBlock(width) for _ in range(depth)] or [build_conv(width, width)]
            for width in (width16, width8)
        )
        self.stages = nn.ModuleList(
            [
                nn.Sequential(AttentionBlock(width16), *blocks16),
                nn.Sequential(*blocks8),
                build_conv(width4, width4),
            ]
        )
        self.reductions = nn.ModuleList(
            [nn.Identity(), build_conv(width16, width8, 1), build_conv(width8, width4, 1)]
        )
        self.coarse_head = nn.Conv2d(width4, 11, 1)
        self.detail_head = nn.Conv2d(width4, 2 * COARSE_STRIDE**2, 1)
        self.feature_head = nn.Conv2d(width16, FEATURE_CHANNELS, 1)
        nn.init.zeros_(self.detail_head.weight)
        nn.init.zeros_(self.detail_head.bias)

    def forward(self, rgb: Tensor) -> Prediction:
        *skips, top = self.encoder(normalize_rgb(rgb))
        levels = [self.top(top)]
        for skip, lateral, reduction, stage in zip(
            skips[::-1], self.laterals, self.reductions, self.stages, strict=True
        ):
            upsampled = F.interpolate(reduction(levels[-1]), skip.shape[2:], mode="bilinear")
            levels.append(stage(lateral(skip) + upsampled))
        coarse = self.coarse_head(levels[-1]).float().contiguous()
        masks, parts, gaze, offsets, log_sizes, centerness = coarse.split([2, 3, 1, 2, 2, 1], 1)
        detail = F.pixel_shuffle(self.detail_head(levels[-1]).contiguous(), COARSE_STRIDE)
        masks = F.interpolate(masks, scale_factor=COARSE_STRIDE, mode="bilinear") + detail
        features = self.feature_head(levels[1])
        return Prediction(
            masks, parts, gaze, OFFSET_SCALE_CELLS * offsets, log_sizes, centerness, features
        )


def build_network(method: str, encoder_tensors: dict[str, Tensor]) -> SegmentationNetwork:
    """Return the untrained network of `method`, on the tensors of its pretrained encoder."""
    match method:
        case "fused":
            return SegmentationNetwork(ConvEncoder(), (32, 48, 96), depth=0)
        case "semantic":
            return SegmentationNetwork(MobileNetEncoder(encoder_tensors), (32, 64, 128), depth=1)
        case "precise":
            return SegmentationNetwork(DinoEncoder(encoder_tensors), (48, 96, 192), depth=1)
    raise ValueError(f"method has no network: {method!r}")
