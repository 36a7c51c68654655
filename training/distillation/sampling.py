"""Training batches: random crops of the training set, with other subjects composited over them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.distillation.augmentation import add_held_objects, distort_photometry
from training.distillation.instance_labeling import MAX_INSTANCE_COUNT, PERSON_SOURCES
from training.distillation.model import COARSE_STRIDE
from training.distillation.training_set import FINE_SIDE, PERSON, SUBJECT, Coarse, Flag, TrainingSet

SOURCE_WEIGHTS = {
    "portraits": 1.8,
    "duts": 1.2,
    "ecssd": 1.5,
    "sod": 1.5,
    "pets": 0.4,
    "rooms": 0.6,
    "gaze": 0.8,
    "coco": 0.9,
}
"""The relative sampling probability of an image of each dataset. The default is 1."""
PASTE_FRACTIONS = 0.24, 0.11, 0.05
"""The fraction of a batch that gets each pasted layer."""
DISTRACTOR_FRACTION, HELD_OBJECT_FRACTION, CLOSE_UP_PROBABILITY = 0.1, 0.1, 0.2
MAX_ZOOM = 3.0
IDS_PER_TILE = MAX_INSTANCE_COUNT + 1
IDS_PER_LAYER = 4 * IDS_PER_TILE
INSTANCE_ID_COUNT = IDS_PER_LAYER * (len(PASTE_FRACTIONS) + 1)


class Batch(NamedTuple):
    """Values are in [0, 1]. Weights are 0 where the label is unknown."""

    rgb: Tensor
    masks: Tensor
    mask_weights: Tensor
    parts: Tensor
    part_weights: Tensor
    gaze: Tensor
    gaze_weights: Tensor
    instances: Tensor
    """Integer ids (N, h, w) below `INSTANCE_ID_COUNT`; 0 is the background."""
    features: Tensor


class Layer(NamedTuple):
    fine: Tensor
    coarse: Tensor
    """The channels of `Coarse` before `INSTANCE`, then the weight of the face label."""
    instances: Tensor
    features: Tensor


def create_grid(transforms: Tensor, height: int, width: int) -> Tensor:
    """Return `F.affine_grid` of (N, 2, 3) `transforms`, without its slow matrix product."""
    y, x = ((2 * torch.arange(n, device=transforms.device) + 1) / n - 1 for n in (height, width))
    along_x, along_y, origin = transforms[:, None, None].unbind(4)
    return (along_x * x[:, None] + origin) + along_y * y[:, None, None]


class BatchSampler:
    def __init__(self, dataset: TrainingSet, seed: int) -> None:
        self._dataset, self._rng = dataset, np.random.default_rng(seed)
        is_training = ~dataset.is_validation
        weights = is_training * np.array([SOURCE_WEIGHTS.get(name, 1) for name in dataset.sources])
        self._cumulative_weights = np.cumsum(weights) / weights.sum()
        subject = dataset.fine[:, SUBJECT, 1::3, 1::3] > 127
        area = subject[:, ::4, ::4].float().mean((1, 2)).cpu().numpy()
        top, bottom = subject[:, [0, -1]].any(2).T.cpu().numpy()
        side = subject[:, :, [0, -1]].float().mean(1).amax(1).cpu().numpy()
        is_person = np.isin(dataset.sources, PERSON_SOURCES)
        is_pastable = is_training & (is_person | (dataset.sources == "duts")) & (area > 0.05) & ~top
        self._whole_subjects = np.flatnonzero(is_pastable & ~bottom & (side == 0))
        self._upper_bodies = np.flatnonzero(is_pastable & is_person & bottom & (side < 0.15))
        self._rooms = np.flatnonzero(dataset.sources == "rooms")
        self._scenes = np.flatnonzero(np.isin(dataset.sources, ("rooms", "mot")))

    def sample_batch(self, count: int, size: tuple[int, int]) -> Batch:
        """Return `count` samples of `size` (width, height), whose sides are multiples of 16."""
        rng, paste_counts = self._rng, [max(int(f * count), 1) for f in PASTE_FRACTIONS]
        indices = np.searchsorted(self._cumulative_weights, rng.random(count) * (1 - 1e-9))
        is_pasted = np.arange(count) < paste_counts[0]
        is_scene = is_pasted & (rng.random(count) < 0.55)
        indices[is_scene] = rng.choice(self._scenes, is_scene.sum())
        base, is_close_up = self._sample_crops(indices, size)
        self._paste_distractors(base, max(int(DISTRACTOR_FRACTION * count), 1), size)
        for number, paste_count in enumerate(paste_counts, 1):
            self._paste_subjects(base, paste_count, number, size)
        held = slice(-max(int(HELD_OBJECT_FRACTION * count), 1), None)
        add_held_objects(base.fine[held], base.coarse[held, Coarse.FACE, None])
        flags = self._dataset.flags[self._upload(indices)][:, :, None, None, None].float()
        certainty = base.coarse[:, Coarse.CERTAINTY, None]
        has_no_person = F.avg_pool2d(base.fine[:, PERSON, None], COARSE_STRIDE) < 0.1
        face_weights = torch.maximum(base.coarse[:, -1:], has_no_person * certainty)
        is_gaze_valid = self._upload(np.float32(~is_pasted & ~is_close_up))[:, None, None, None]
        return Batch(
            rgb=distort_photometry(base.fine[:, :3]),
            masks=base.fine[:, SUBJECT:].contiguous(),
            mask_weights=torch.cat([flags[:, Flag.HAS_SUBJECT].expand_as(certainty), certainty], 1),
            parts=base.coarse[:, : Coarse.GAZE].contiguous(),
            part_weights=torch.cat([face_weights, certainty, certainty], 1),
            gaze=base.coarse[:, Coarse.GAZE, None].contiguous(),
            gaze_weights=flags[:, Flag.HAS_GAZE] * is_gaze_valid,
            instances=base.instances[:, 0].long(),
            features=base.features,
        )

    def _sample_crops(self, indices: np.ndarray, size: tuple[int, int]) -> tuple[Layer, np.ndarray]:
        """Close-ups give torsos without heads, lone limbs, and backgrounds without a subject."""
        rng, (width, height), aspects = self._rng, size, self._dataset.aspects[indices]
        fit_height, cover_height = np.sort([np.full_like(aspects, height), width / aspects], axis=0)
        is_close_up = rng.random(len(indices)) < CLOSE_UP_PROBABILITY
        low = np.where(
            is_close_up, 1.1 * cover_height, np.maximum(0.9 * fit_height, cover_height / 2.2)
        )
        heights = np.exp(rng.uniform(np.log(low), np.log(cover_height * (1.2 + 1.1 * is_close_up))))
        heights = np.minimum(heights, MAX_ZOOM * fit_height)
        slack = np.abs(np.column_stack([heights * aspects - width, heights - height])) / 2
        centers = np.divide(size, 2) + slack * rng.uniform(-1.1, 1.1, slack.shape).clip(-1, 1)
        return self._warp_images(indices, heights, centers, size, "reflection"), is_close_up

    def _paste_subjects(self, base: Layer, count: int, number: int, size: tuple[int, int]) -> None:
        """Composite one subject over each of the first `count` images of `base`, in place."""
        rng, (width, height) = self._rng, size
        is_seated = rng.random(count) < 0.45
        pools = self._upper_bodies, self._whole_subjects
        indices = np.where(is_seated, *(rng.choice(pool, count) for pool in pools))
        log_scales = np.where(
            is_seated, rng.uniform(-0.6, 0.4, count), rng.uniform(-1.8, 0.1, count)
        )
        heights = height * np.exp(log_scales)
        seated_y = height - heights * rng.uniform(0.3, 0.44, count)
        center_y = np.where(is_seated, seated_y, height * rng.uniform(0.15, 0.9, count))
        centers = np.column_stack([width * rng.uniform(0.03, 0.97, count), center_y])
        layer = self._warp_images(indices, heights, centers, size, "zeros")
        alpha = layer.fine[:, SUBJECT, None].clone()
        layer.fine[:, SUBJECT:] = (layer.fine[:, SUBJECT:] / alpha.clamp(min=0.02)).clamp(max=1)
        ambient = base.fine[:count, :3].mean((2, 3), keepdim=True)
        layer.fine[:, :3].lerp_(ambient, 0.45 * torch.rand_like(ambient[:, :1]) ** 2)
        base.fine[:count].lerp_(layer.fine, alpha)
        coarse_alpha = F.avg_pool2d(alpha, COARSE_STRIDE)
        base.coarse[:count].lerp_(layer.coarse, coarse_alpha)
        base.features[:count].lerp_(layer.features, F.avg_pool2d(coarse_alpha, 4))
        instances = layer.instances + IDS_PER_LAYER * number * (layer.instances > 0)
        base.instances[:count] = instances.where(coarse_alpha > 0.5, base.instances[:count])

    def _paste_distractors(self, base: Layer, count: int, size: tuple[int, int]) -> None:
        """Paste patches of rooms as background, so that a pasted edge does not imply a subject."""
        rng = self._rng
        centers = rng.uniform(0.1, 0.9, (count, 2)) * size
        shapes, textures = (
            self._warp_images(
                rng.choice(pool, count),
                size[1] * rng.uniform(*scales, count),
                centers,
                size,
                padding,
            ).fine
            for pool, scales, padding in (
                (self._whole_subjects, (0.4, 1.3), "zeros"),
                (self._rooms, (1.5, 2.5), "reflection"),
            )
        )
        is_background = 1 - base.fine[:count, SUBJECT:].amax(1, keepdim=True)
        base.fine[:count, :3].lerp_(textures[:, :3], shapes[:, SUBJECT, None] * is_background)

    def _warp_images(
        self,
        indices: np.ndarray,
        heights: np.ndarray,
        centers: np.ndarray,
        size: tuple[int, int],
        padding: str,
    ) -> Layer:
        """Draw each image `heights` pixels high around `centers`, randomly rotated and flipped."""
        rng, count, (width, height), dataset = self._rng, len(indices), size, self._dataset
        widths = heights * dataset.aspects[indices] * np.exp(rng.normal(0, 0.07, count))
        angles = rng.normal(0, 0.07, count) * rng.choice([0, 1, 3], count, p=[0.45, 0.5, 0.05])
        cosine, sine = np.cos(angles), np.sin(angles)
        rotations = np.stack([cosine, sine, -sine, cosine], axis=1).reshape(-1, 2, 2)
        scales = np.column_stack([2 * rng.choice([-1, 1], count) / widths, 2 / heights])
        linear, half_size = rotations * scales[..., None], np.divide(size, 2)
        shifts = linear @ (half_size - centers)[..., None]
        transforms = self._upload(np.float32(np.concatenate([linear * half_size, shifts], axis=2)))
        grid, grid4, grid16 = (create_grid(transforms, height // s, width // s) for s in (1, 4, 16))
        selected = self._upload(indices)

        def sample_planes(planes: Tensor, points: Tensor, mode: str = "bilinear") -> Tensor:
            return F.grid_sample(planes, points, mode, padding, align_corners=False)

        # Trilinear mipmapping: bilinear sampling alone aliases when it reduces an image.
        levels = np.log2(FINE_SIDE / np.sqrt(widths * heights)) - rng.uniform(0.1, 0.6, count)
        level_weights = self._upload(np.float32(levels - [[0], [1]]).clip(0, 1))
        planes = dataset.fine[selected].float()
        fine = sample_planes(planes, grid)
        for weights in level_weights[: 2 if levels.max() > 1 else 1]:
            planes = F.avg_pool2d(planes, 2)
            fine.lerp_(sample_planes(planes, grid), weights[:, None, None, None])
        coarse = dataset.coarse[selected].float()
        instances = sample_planes(coarse[:, Coarse.INSTANCE :], grid4, "nearest")
        x, y = grid4.unbind(3)  # Each reflected copy of an instance is another instance.
        tiles = ((x > 1) + 2 * (x < -1) + 3 * (y.abs() > 1)).clamp(max=3)
        coarse[:, -1] = 255 * dataset.flags[selected, Flag.HAS_FACES, None, None]
        return Layer(
            fine.div_(255),
            sample_planes(coarse, grid4) / 255,
            instances + IDS_PER_TILE * tiles[:, None] * (instances > 0),
            sample_planes(dataset.features[selected].float(), grid16),
        )

    def _upload(self, array: np.ndarray) -> Tensor:
        tensor, device = torch.from_numpy(np.ascontiguousarray(array)), self._dataset.device
        return (
            tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
        )
