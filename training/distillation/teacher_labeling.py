"""Fills in the labels that the datasets lack with the teacher's predictions."""

import numpy as np
import torch
from torch import Tensor

from training.distillation.instance_labeling import PERSON_SOURCES
from training.distillation.layers import normalize_rgb
from training.distillation.model import FEATURE_CHANNELS, SegmentationNetwork
from training.distillation.optimization import use_mixed_precision
from training.distillation.training_set import (
    COARSE_SIDE,
    FEATURE_SIDE,
    FINE_SIDE,
    PERSON,
    SUBJECT,
    Coarse,
    Flag,
    TrainingSet,
    resize_batch,
)

LABELING_PIXELS = 416 * 320
PCA_IMAGE_COUNT = 600
FEATURE_LEVELS_PER_DEVIATION = 12


def extract_features(teacher: SegmentationNetwork, rgb: Tensor) -> Tensor:
    with use_mixed_precision(rgb.device):
        return teacher.encoder.extract_token_maps(normalize_rgb(rgb))[-1].float()


def fit_projection(teacher: SegmentationNetwork, dataset: TrainingSet) -> tuple[Tensor, Tensor]:
    """Return the mean and the PCA basis of the encoder's last layer, scaled for int8 storage."""
    indices = np.arange(0, len(dataset.fine), max(len(dataset.fine) // PCA_IMAGE_COUNT, 1))
    batches = dataset.iterate_images(indices, 32, LABELING_PIXELS)
    tokens = torch.cat(
        [extract_features(teacher, rgb).permute(0, 2, 3, 1).flatten(0, 2) for _, rgb in batches]
    )
    variances, basis = torch.linalg.eigh(torch.cov(tokens.T).cpu())
    scale = FEATURE_LEVELS_PER_DEVIATION / variances[-FEATURE_CHANNELS:].mean().sqrt()
    return tokens.mean(0), (scale * basis[:, -FEATURE_CHANNELS:]).to(dataset.device)


def convert_to_levels(logits: Tensor, side: int) -> Tensor:
    return 255 * resize_batch(logits, (side, side)).sigmoid()


@torch.no_grad()
def label_with_teacher(teacher: SegmentationNetwork, dataset: TrainingSet) -> None:
    """Label `dataset` in place. A dataset's own subject, face and gaze labels are kept."""
    remaining = dataset.find_indices(Flag.IS_TEACHER_LABELED, False)
    if not len(remaining):
        return
    mean, basis = fit_projection(teacher.eval(), dataset)
    batch_size = 128 if dataset.device.type == "cuda" else 8
    for batch, rgb in dataset.iterate_images(remaining, batch_size, LABELING_PIXELS):
        with use_mixed_precision(dataset.device):
            prediction, mirrored = teacher(rgb), teacher(rgb.flip(3))
        masks, parts, gaze = (
            convert_to_levels((logits + mirrored_logits.flip(3)) / 2, side)
            for logits, mirrored_logits, side in zip(
                prediction, mirrored, (FINE_SIDE, COARSE_SIDE, COARSE_SIDE), strict=False
            )
        )
        fine, coarse = dataset.fine[batch].float(), dataset.coarse[batch].float()
        has_subject, has_faces, has_gaze = dataset.flags[batch, :3, None, None].unbind(1)
        fine[:, SUBJECT] = fine[:, SUBJECT].where(has_subject, masks[:, 0])
        coarse[:, Coarse.FACE] = coarse[:, Coarse.FACE].where(has_faces, parts[:, 0])
        coarse[:, Coarse.GAZE] = coarse[:, Coarse.GAZE].where(has_gaze, gaze[:, 0])
        # SAM's masks are sharper, and the teacher's have fewer gross errors, so they are averaged.
        certainty = coarse[:, Coarse.CERTAINTY, None] / 255
        classes = slice(Coarse.ANIMAL, Coarse.VEHICLE + 1)
        coarse[:, classes] = parts[:, 1:].lerp(coarse[:, classes], certainty / 2)
        person_weight = resize_batch(certainty, (FINE_SIDE, FINE_SIDE))[:, 0] / 2
        person_weight[np.isin(dataset.sources[batch], PERSON_SOURCES)] *= 2
        fine[:, PERSON] = masks[:, 1].lerp(fine[:, PERSON], person_weight)
        coarse[:, Coarse.CERTAINTY] = 255
        features = (extract_features(teacher, rgb).permute(0, 2, 3, 1) - mean) @ basis
        features = resize_batch(features.permute(0, 3, 1, 2), (FEATURE_SIDE, FEATURE_SIDE))
        dataset.features[batch] = features.round().clamp(-127, 127).to(torch.int8)
        dataset.fine[batch], dataset.coarse[batch] = fine.round().byte(), coarse.round().byte()
        dataset.flags[batch] = True
