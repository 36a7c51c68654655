"""The encoders. Each maps a normalized RGB batch to features at strides 4, 8, 16 and 32."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from training.distillation.layers import AdaptedWeight, AttentionBlock, ResidualBlock, build_conv

MOBILENET_RANK, DINO_RANK = 32, 16
DINO_CHANNELS, DINO_HEAD_COUNT, DINO_PATCH_PIXELS, DINO_GRID_SIDE = 384, 6, 14, 37
DINO_OUTPUT_LAYERS = 2, 5, 8, 11


class ConvEncoder(nn.Module):
    """Dense convolutions, which reach a much higher int8 throughput than depthwise ones.

    Most parameters are at strides 16 and 32, where they cost the fewest operations.
    """

    def __init__(self, channels=(32, 64, 128, 192), depths=(1, 2, 1)) -> None:
        super().__init__()
        self.channels = channels
        stem = nn.Sequential(build_conv(3, 16, stride=2), build_conv(16, channels[0], stride=2))
        self.stages = nn.ModuleList([stem])
        for before, after, depth in zip(channels[:-1], channels[1:], depths, strict=True):
            blocks = (ResidualBlock(after) for _ in range(depth))
            self.stages.append(nn.Sequential(build_conv(before, after, stride=2), *blocks))

    def forward(self, image: Tensor) -> list[Tensor]:
        pyramid = [image]
        for stage in self.stages:
            pyramid.append(stage(pyramid[-1]))
        return pyramid[1:]


class AdaptedConv(nn.Module):
    """A pretrained convolution with an adapter, and a batch normalization that is retrained."""

    def __init__(
        self, tensors: dict[str, Tensor], name: str, norm_name: str, stride: int, relu: bool = True
    ) -> None:
        super().__init__()
        self.adapted = AdaptedWeight(tensors, f"{name}.weight", MOBILENET_RANK)
        channels, in_channels, kernel_size, _ = self.adapted.base.shape
        self.options = {"stride": stride, "padding": kernel_size // 2}
        self.options["groups"] = channels if in_channels == 1 else 1
        self.norm, self.relu = nn.BatchNorm2d(channels), relu
        self.norm.load_state_dict({k: tensors[f"{norm_name}.{k}"] for k in self.norm.state_dict()})

    def forward(self, features: Tensor) -> Tensor:
        features = self.norm(F.conv2d(features, self.adapted(), **self.options))
        return F.relu(features) if self.relu else features


class InvertedBottleneck(nn.Module):
    def __init__(self, tensors: dict[str, Tensor], name: str, stride: int) -> None:
        super().__init__()
        self.is_residual, self.body = stride == 1, nn.Sequential()
        for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj"):
            if f"{name}.{part}.conv.weight" in tensors:
                names = f"{name}.{part}.conv", f"{name}.{part}.bn"
                part_stride = stride if part == "dw_mid" else 1
                relu = part in ("pw_exp", "dw_mid")
                self.body.append(AdaptedConv(tensors, *names, part_stride, relu))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.body(features) if self.is_residual else self.body(features)


class MobileNetEncoder(nn.Module):
    """MobileNetV4-Conv-Small (Qin et al. 2024) without its last layer, from timm's `tensors`."""

    channels = 32, 64, 96, 128

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.stem = AdaptedConv(tensors, "conv_stem", "bn1", stride=2)
        self.stages = nn.ModuleList(nn.Sequential() for _ in self.channels)
        for stage_index, stage in enumerate(self.stages):
            for index in range(2 if stage_index < 2 else 6):
                name, stride = f"blocks.{stage_index}.{index}", 1 if index else 2
                stage.append(
                    AdaptedConv(tensors, f"{name}.conv", f"{name}.bn1", stride)
                    if stage_index < 2
                    else InvertedBottleneck(tensors, name, stride)
                )

    def forward(self, image: Tensor) -> list[Tensor]:
        pyramid = [self.stem(image)]
        for stage in self.stages:
            pyramid.append(stage(pyramid[-1]))
        return pyramid[1:]


class PretrainedTensor(nn.Module):
    """A frozen tensor, which checkpoints and exported graphs refer to by `source_name`."""

    def __init__(self, tensors: dict[str, Tensor], source_name: str) -> None:
        super().__init__()
        self.source_name = source_name
        self.register_buffer("base", tensors[source_name].float(), persistent=False)

    def forward(self) -> Tensor:
        return self.base


class AdaptedLinear(nn.Module):
    def __init__(self, tensors: dict[str, Tensor], name: str) -> None:
        super().__init__()
        self.adapted = AdaptedWeight(tensors, f"{name}.weight", DINO_RANK)
        self.bias = PretrainedTensor(tensors, f"{name}.bias")

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(tokens, self.adapted(), self.bias())


class PretrainedLayerNorm(nn.Module):
    def __init__(self, tensors: dict[str, Tensor], name: str) -> None:
        super().__init__()
        self.weight = PretrainedTensor(tensors, f"{name}.weight")
        self.bias = PretrainedTensor(tensors, f"{name}.bias")

    def forward(self, tokens: Tensor) -> Tensor:
        return F.layer_norm(tokens, (DINO_CHANNELS,), self.weight(), self.bias(), eps=1e-6)


class TransformerBlock(nn.Module):
    def __init__(self, tensors: dict[str, Tensor], name: str) -> None:
        super().__init__()
        self.norms = nn.ModuleList(PretrainedLayerNorm(tensors, f"{name}.norm{i}") for i in (1, 2))
        self.scales = nn.ModuleList(
            PretrainedTensor(tensors, f"{name}.layer_scale{i}.lambda1") for i in (1, 2)
        )
        self.projections = nn.ModuleList(
            AdaptedLinear(tensors, f"{name}.attention.attention.{part}")
            for part in ("query", "key", "value")
        )
        self.output = AdaptedLinear(tensors, f"{name}.attention.output.dense")
        self.mlp = nn.Sequential(
            AdaptedLinear(tensors, f"{name}.mlp.fc1"),
            nn.GELU(),
            AdaptedLinear(tensors, f"{name}.mlp.fc2"),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normalized = self.norms[0](tokens)
        head_shape = tokens.shape[0], -1, DINO_HEAD_COUNT, DINO_CHANNELS // DINO_HEAD_COUNT
        heads = [layer(normalized).view(head_shape).transpose(1, 2) for layer in self.projections]
        context = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens + self.scales[0]() * self.output(context)
        return tokens + self.scales[1]() * self.mlp(self.norms[1](tokens))


class DinoEncoder(nn.Module):
    """DINOv2-small (Oquab et al. 2024) with adapters, and a convolutional stem for fine detail.

    The transformer's input is scaled by 14/16, so that its tokens are at stride 16.
    """

    channels = 48, 96, 256, 256

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.patch_weight, self.patch_bias, self.class_token, self.positions = (
            PretrainedTensor(tensors, f"embeddings.{name}")
            for name in (
                "patch_embeddings.projection.weight",
                "patch_embeddings.projection.bias",
                "cls_token",
                "position_embeddings",
            )
        )
        self.blocks = nn.ModuleList(
            TransformerBlock(tensors, f"encoder.layer.{index}") for index in range(12)
        )
        self.norm = PretrainedLayerNorm(tensors, "layernorm")
        self.stem4 = nn.Sequential(build_conv(3, 16, stride=2), build_conv(16, 48, stride=2))
        self.stem8 = build_conv(48, 96, stride=2)
        self.merge = build_conv(len(DINO_OUTPUT_LAYERS) * DINO_CHANNELS, 256, 1)
        self.downsample = nn.Sequential(nn.AvgPool2d(3, 2, 1), AttentionBlock(256))

    def embed_patches(self, image: Tensor) -> Tensor:
        """Return (N, C, H / 16, W / 16) patch embeddings with their position embeddings."""
        image = F.interpolate(image, scale_factor=DINO_PATCH_PIXELS / 16, mode="bilinear")
        patches = F.conv2d(image, self.patch_weight(), self.patch_bias(), DINO_PATCH_PIXELS)
        grid = self.positions()[:, 1:].view(1, DINO_GRID_SIDE, DINO_GRID_SIDE, DINO_CHANNELS)
        return patches + F.interpolate(grid.permute(0, 3, 1, 2), patches.shape[2:], mode="bilinear")

    def extract_token_maps(self, image: Tensor) -> list[Tensor]:
        """Return the normalized tokens of `DINO_OUTPUT_LAYERS`, each (N, C, H / 16, W / 16)."""
        patches = self.embed_patches(image).permute(0, 2, 3, 1)
        class_token = (self.class_token() + self.positions()[:, :1]).expand(image.shape[0], -1, -1)
        tokens, maps = torch.cat([class_token, patches.flatten(1, 2)], 1), []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in DINO_OUTPUT_LAYERS:
                maps.append(self.norm(tokens[:, 1:]).reshape(patches.shape).permute(0, 3, 1, 2))
        return maps

    def forward(self, image: Tensor) -> list[Tensor]:
        stride4 = self.stem4(image)
        stride16 = self.merge(torch.cat(self.extract_token_maps(image), 1))
        return [stride4, self.stem8(stride4), stride16, self.downsample(stride16)]
