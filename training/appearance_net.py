"""The network that finds subjects, people, faces and subjects' centres in one picture."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from training.canvas import COARSE
from training.encoders import FrozenEncoder, ScratchEncoder
from training.layers import Attention, conv, resize_like

_CENTRE_REACH = 6.0


class AppearanceNet(nn.Module):
    """Takes BGR bytes (N, H, W, 3).

    It gives the log-odds of subject and of person at full size, and on the coarse grid those of
    a face and the way to the subject's centre.
    """

    def __init__(self, encoder: ScratchEncoder | FrozenEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        quarter, eighth, sixteenth, last = encoder.widths
        self.top = nn.Sequential(conv(last, 96, 1), Attention(96), conv(96, 64))
        self.sides = nn.ModuleList(
            [conv(sixteenth, 64, 1), conv(eighth, 48, 1), conv(quarter, 24, 1)]
        )
        self.steps = nn.ModuleList(
            [
                nn.Sequential(Attention(64), conv(64, 64), conv(64, 48, 1)),
                nn.Sequential(conv(48, 48), conv(48, 24, 1)),
                conv(24, 24),
            ]
        )
        self.parts_head = nn.Conv2d(24, 5, 3, padding=1)
        self.outline_head = nn.Conv2d(24, COARSE**2, 1)
        self.early_head = nn.Conv2d(48, 2, 1)
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("spread", 255 * torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))

    def forward(self, picture: Tensor) -> tuple[Tensor, ...]:
        """While training, a rough pair of maps follows, for a loss close to the encoder."""
        rgb = picture.permute(0, 3, 1, 2)[:, [2, 1, 0]].float()
        rgb = (rgb - self.mean) / self.spread
        if self.training:
            rgb = rgb.contiguous(memory_format=torch.channels_last)
        *skips, last = self.encoder(rgb)
        levels = [self.top(last)]
        for skip, side, step in zip(reversed(skips), self.sides, self.steps, strict=True):
            levels.append(step(side(skip) + resize_like(levels[-1], skip)))
        rough, face, to_centre = self.parts_head(levels[-1]).contiguous().split([2, 1, 2], 1)
        # A person's outline is the subject's, so the two maps share their finest detail.
        outline = functional.pixel_shuffle(self.outline_head(levels[-1]), COARSE).contiguous()
        maps = functional.interpolate(rough, scale_factor=COARSE, mode="bilinear") + outline
        outputs = maps, face, _CENTRE_REACH * to_centre
        return (*outputs, self.early_head(levels[1])) if self.training else outputs
