"""Augmentations of a composited batch: held objects, and the defects of cameras."""

import torch
from torch import Tensor
from torch.nn import functional as F

from training.distillation.model import COARSE_STRIDE
from training.distillation.training_set import PERSON, SUBJECT

MIN_HOLDER_FRACTION = 0.08


def draw_uniform(images: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """Return one random value for each image and channel, shaped (N, channels, 1, 1)."""
    return images.new_empty(len(images), channels, 1, 1).uniform_(low, high)


def add_held_objects(fine: Tensor, faces: Tensor) -> None:
    """Draw a sheet or a book before each large salient person's torso, as subject, in place."""
    height, width = fine.shape[2:]
    holder = F.avg_pool2d(fine[:, SUBJECT:].amin(1, keepdim=True), COARSE_STRIDE)
    fraction = holder.mean((2, 3), keepdim=True)
    is_below_face = 1 - faces.flip(2).cummax(2).values.flip(2)
    scores = F.avg_pool2d(holder * is_below_face, 7, 1, 3) + 0.2 * torch.rand_like(holder)
    best_score, cell = scores.flatten(1).max(1)
    center_y, center_x = (
        (COARSE_STRIDE * index)[:, None, None, None]
        for index in (cell // holder.shape[3], cell % holder.shape[3])
    )
    dx = torch.arange(width, device=fine.device) - center_x
    dy = torch.arange(height, device=fine.device)[:, None] - center_y
    angle, shear = draw_uniform(fine, -0.6, 0.6), draw_uniform(fine, -0.3, 0.3)
    u = dx * angle.cos() + dy * angle.sin()
    v = dy * angle.cos() - dx * angle.sin() + shear * u
    half_side = (fraction * height * width).sqrt() * draw_uniform(fine, 0.1, 0.28)
    distance = torch.minimum(
        half_side - u.abs(), half_side * draw_uniform(fine, 0.6, 1.3) - v.abs()
    )
    is_held = (fraction > MIN_HOLDER_FRACTION) & (best_score[:, None, None, None] > 0.9)
    alpha = (distance + 0.5).clamp(0, 1) * is_held
    paper = draw_uniform(fine, 0.7, 1) * draw_uniform(fine, 0.94, 1, 3) + 0.04 * u / (half_side + 1)
    color = paper.lerp(fine[:, :3].roll(1, 0), draw_uniform(fine, 0, 1) ** 3)
    fine[:, :3].lerp_(color, alpha)
    fine[:, SUBJECT, None].lerp_(torch.ones_like(alpha), alpha)
    fine[:, PERSON, None].mul_(1 - alpha)


def distort_photometry(rgb: Tensor) -> Tensor:
    """Randomize saturation, gamma, exposure, white balance, blur and noise of RGB in [0, 1]."""
    saturation = draw_uniform(rgb, 0.5, 1.4) * (draw_uniform(rgb, 0, 1) > 0.07)
    rgb = rgb.mean(1, keepdim=True).lerp(rgb, saturation).clamp_(1e-3, 1)
    gain = (0.25 - 1.3 * draw_uniform(rgb, 0, 1) ** 2).exp() * draw_uniform(rgb, 0.88, 1.12, 3)
    rgb = rgb.pow_(draw_uniform(rgb, -0.4, 0.4).exp()).mul_(gain)
    rgb += draw_uniform(rgb, -0.03, 0.08)
    for start, (rows, columns) in enumerate(((3, 3), (1, 5), (5, 1))):
        part = rgb[start::8]
        padding = rows // 2, columns // 2
        blurred = F.avg_pool2d(part, (rows, columns), 1, padding, count_include_pad=False)
        part.lerp_(blurred, draw_uniform(part, 0.2, 1))
    rgb.addcmul_(torch.randn_like(rgb), 0.05 * draw_uniform(rgb, 0, 1) ** 4)
    return rgb.clamp_(0, 1).contiguous(memory_format=torch.channels_last)
