"""Fits the appearance network to stills."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from salstream.geometry import Size
from training.appearance_net import AppearanceNet
from training.canvas import Canvas, Labels
from training.optimise import fit, mask_loss
from training.stills import pick

Draw = Callable[[Size, np.random.Generator], Canvas]

HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()
"""Where the CPU has it, it nearly halves the time. Elsewhere it is far slower."""
_BATCH = 8
_ASPECTS = ([4 / 3, 3 / 2, 16 / 9], [4 / 3, 16 / 9, 3 / 4, 3 / 4, 2 / 3, 3 / 4])
"""Each step has a batch in a shape from each list."""


class Lesson(NamedTuple):
    steps: int
    rates: tuple[float, float]
    pixels: tuple[int, int]
    """The pictures' area at the start and at the end: small ones teach as much, sooner."""


def fit_appearance(network: AppearanceNet, draw: Draw, lesson: Lesson, seed: int) -> None:
    rng = np.random.default_rng([seed, lesson.steps])

    def batch_loss(pixels: float, aspect: float) -> Tensor:
        width, height = (16 * round((pixels * a) ** 0.5 / 16) for a in (aspect, 1 / aspect))
        canvases = [draw((width, height), rng) for _ in range(_BATCH)]
        pictures = torch.from_numpy(np.stack([canvas.picture for canvas in canvases]))
        parts = zip(*(canvas.labels() for canvas in canvases), strict=True)
        labels = Labels(*(torch.from_numpy(np.stack(part)).float() for part in parts))
        with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
            outputs = network(pictures)
        return _loss(*(output.float() for output in outputs), labels)

    def loss(done: float) -> Tensor:
        pixels = np.interp(done, (0, 1), lesson.pixels)
        return sum(batch_loss(pixels, pick(aspects, rng)) for aspects in _ASPECTS) / len(_ASPECTS)

    fit(network, loss, lesson.steps, lesson.rates)


def _loss(maps: Tensor, face: Tensor, to_centre: Tensor, early: Tensor, labels: Labels) -> Tensor:
    truth = torch.stack([labels.subject, labels.person], 1) / 255
    weight = torch.stack([torch.ones_like(labels.subject), labels.person_weight], 1)
    # Without more weight near the outline, the finest detail would hardly count.
    rim = functional.avg_pool2d(truth[:, :1], 4)
    rim = functional.avg_pool2d(rim, 3, 1, 1, count_include_pad=False)
    rim = functional.interpolate(4 * rim * (1 - rim), scale_factor=4)
    outline = functional.binary_cross_entropy_with_logits(maps, truth, rim * weight)
    rough = (functional.adaptive_avg_pool2d(part, early.shape[2:]) for part in (truth, weight))
    miss = functional.smooth_l1_loss(to_centre, labels.to_centre, reduction="none", beta=0.5)
    centre_weight = labels.centre_weight[:, None]
    return (
        mask_loss(maps, truth, weight)
        + 3 * outline
        + 0.3 * mask_loss(early, *rough)
        + 0.25 * mask_loss(face, labels.face[:, None], labels.face_weight[:, None])
        + 0.03 * (miss * centre_weight).sum() / (centre_weight.sum() + 1)
    )
