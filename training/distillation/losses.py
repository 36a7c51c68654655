"""The training loss of the segmentation network's outputs."""

import torch
from torch import Tensor
from torch.nn import functional as F

from training.distillation.model import COARSE_STRIDE, Prediction
from training.distillation.sampling import INSTANCE_ID_COUNT, Batch

BOUNDARY_WEIGHT = 16.0
PART_WEIGHT, GAZE_WEIGHT, INSTANCE_WEIGHT = 0.25, 1.0, 0.15


def compute_mask_loss(logits: Tensor, target: Tensor, weights: Tensor, boundary=0.0) -> Tensor:
    """Return the cross entropy, with extra weight at the `boundary`, plus the soft IoU loss."""
    probability = logits.sigmoid()
    intersection = (probability * target * weights).sum((2, 3))
    union = ((probability + target) * weights).sum((2, 3)) - intersection
    smoothing = 0.003 * target.shape[2] * target.shape[3]
    cross_entropy = F.binary_cross_entropy_with_logits(logits, target, weights * (1 + boundary))
    return cross_entropy + (1 - (intersection + smoothing) / (union + smoothing)).mean()


def compute_instance_targets(instances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each cell's offset to its instance's box center, that box's size, and a weight.

    The weight is the inverse square root of the instance's area, and 0 for the background.
    """
    count, height, width = instances.shape
    ranges = (torch.arange(n, device=instances.device).float() for n in (height, width))
    y, x = torch.meshgrid(*ranges, indexing="ij")
    values = torch.stack([x, y, -x, -y]).flatten(1).expand(count, -1, -1)
    ids = instances.flatten(1)[:, None]
    extremes = values.new_full((count, 4, INSTANCE_ID_COUNT), -1e4)
    extremes = extremes.scatter_reduce(2, ids.expand_as(values), values, "amax")
    high, negative_low = extremes.gather(2, ids.expand_as(values)).chunk(2, 1)
    areas = values.new_zeros(count, 1, INSTANCE_ID_COUNT).scatter_add(2, ids, (ids >= 0).float())
    offsets = (high - negative_low) / 2 - values[:, :2]
    targets = offsets, high + negative_low + 1, areas.gather(2, ids).rsqrt() * (ids > 0)
    return tuple(target.unflatten(2, (height, width)) for target in targets)


def compute_instance_loss(prediction: Prediction, batch: Batch) -> Tensor:
    offsets, sizes, weights = compute_instance_targets(batch.instances)
    offset_error = (prediction.offsets - offsets).abs() / (sizes / 4 + 2)
    size_error = (prediction.log_sizes - sizes.log()).abs()
    box_error = ((offset_error + size_error).mean(1, keepdim=True) * weights).sum()
    centerness = (-8 * (offsets / sizes).square().sum(1, keepdim=True)).exp() * (weights > 0)
    center_weights = batch.mask_weights[:, 1:] * (1 + 20 * weights)
    return box_error / (weights.sum() + 1) + 2 * F.binary_cross_entropy_with_logits(
        prediction.centerness, centerness, center_weights
    )


def compute_loss(prediction: Prediction, batch: Batch, feature_weight: Tensor) -> Tensor:
    """Return the total loss. `feature_weight` scales the distillation of the teacher's features."""
    coverage = F.avg_pool2d(batch.masks, COARSE_STRIDE)
    coverage = F.avg_pool2d(coverage, 3, 1, 1, count_include_pad=False)
    boundary, weights = (
        F.interpolate(planes, scale_factor=COARSE_STRIDE)
        for planes in (BOUNDARY_WEIGHT * coverage * (1 - coverage), batch.mask_weights)
    )
    gaze_loss = F.binary_cross_entropy_with_logits(prediction.gaze, batch.gaze, batch.gaze_weights)
    similarity = F.cosine_similarity(prediction.features.float(), batch.features, eps=1e-3)
    return (
        compute_mask_loss(prediction.masks, batch.masks, weights, boundary)
        + PART_WEIGHT * compute_mask_loss(prediction.parts, batch.parts, batch.part_weights)
        + GAZE_WEIGHT * gaze_loss / (batch.gaze_weights.mean() + 0.02)
        + INSTANCE_WEIGHT * compute_instance_loss(prediction, batch)
        + feature_weight * (1 - similarity.mean())
    )
