"""Fits the fusion network to recordings, with the memory that the network itself leaves."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from salstream.methods.components.fusion_prior import blank_memory
from salstream.models.schema import Facts, Planes, Trail
from training.fusion_net import FusionNet
from training.optimise import fit, mask_loss
from training.recordings import GRID, Step
from training.stills import either_way, log_uniform, pick

_BATCH, _POOL = 16, 256
_FLICKER = 0.35  # much more, and the network learns to hold on to its mistakes
_LOOKS = [Planes._fields.index(name) for name in ("subject", "person", "close")]
_PLACES = functional.affine_grid(torch.eye(2, 3)[None], [1, 1, *GRID[::-1]], align_corners=False)


class Replay:
    """A recording in mid-play, changed at random so that it is never quite the same."""

    def __init__(self, steps: Sequence[Step], rng: Generator) -> None:
        self._steps, self._position, self._mirror = steps, 0, rng.random() < 0.5
        self.trail, self.scene = map(torch.from_numpy, blank_memory(GRID))
        self.mask = torch.zeros(1, *GRID[::-1])
        motion, memory = (float(rng.random() > 0.03) for _ in range(2))
        hues = [either_way(rng) * rng.uniform(0.6, 1.4) for _ in range(2)]
        # The appearance network knows the training stills; on new video it is less sure.
        trust, lean = rng.uniform(0.6, 1.1), rng.normal(0, 0.7)
        gain = Planes(
            rng.uniform(0.7, 1.15), *hues, subject=trust, person=trust, close=trust, octonion=1,
            residual_x=motion * either_way(rng), residual_y=motion * either_way(rng), change=motion,
        )  # fmt: skip
        shift = Planes(*[0] * len(gain))._replace(
            green_red=128 * (1 - hues[0]), blue_yellow=128 * (1 - hues[1])
        )
        self._gain, self._shift = (torch.tensor(part)[:, None, None] for part in (gain, shift))
        pace = pick([1, 1, log_uniform(rng, 1, 3)], rng)
        self._switches = torch.tensor(Facts(pace, motion, motion, motion, motion, memory))
        # Patchy errors, one that fades and one that stays: a memory must recover from those.
        self._fading, lasting = _patches((7, 12), rng) + _patches((3, 4), rng).relu()
        self._lasting = 0.5 * lasting + lean

    @property
    def finished(self) -> bool:
        return self._position == len(self._steps)

    def next(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The planes, facts, flow and mask of one more step."""
        planes, facts, flow, mask = map(torch.from_numpy, self._steps[self._position])
        planes = torch.addcmul(self._shift, planes.float(), self._gain)
        planes[_LOOKS] += max(1 - self._position / 20, 0) * self._fading + self._lasting
        flow, mask = flow.float(), mask[None] / 255
        if self._mirror:
            planes, mask, flow = planes.flip(2), mask.flip(2), flow.flip(1) * torch.tensor([-1, 1])
        self._position += 1
        return planes, facts * self._switches, flow, mask


def _patches(cells: tuple[int, int], rng: Generator) -> Tensor:
    """Two smooth random fields with a few strong peaks; either may be blank."""
    values = rng.standard_normal((2, *cells))
    values *= np.abs(values) * rng.choice([0, 0, 1.5, 3], (2, 1, 1))
    coarse = torch.from_numpy(values).float()[None]
    return functional.interpolate(coarse, GRID[::-1], mode="bicubic")[0]


def fit_fusion(
    network: FusionNet, recordings: Sequence[list[Step]], steps: int, rate: float, seed: int
) -> None:
    rng = np.random.default_rng(seed)
    pool = [Replay(pick(recordings, rng), rng) for _ in range(_POOL)]

    def loss(done: float) -> Tensor:
        chosen = rng.choice(_POOL, _BATCH, replace=False)
        replays = [pool[index] for index in chosen]
        planes, facts, flow, mask = map(torch.stack, zip(*(r.next() for r in replays), strict=True))
        trail, scene, mask_before = map(
            torch.stack, zip(*((r.trail, r.scene, r.mask) for r in replays), strict=True)
        )
        places = _PLACES + flow * (2 / torch.tensor(GRID))
        carried = functional.grid_sample(trail, places, padding_mode="border", align_corners=False)
        new_trail, new_scene = network(planes, facts, carried, scene)
        odds, before = (Trail(*part.split(1, 1)).odds for part in (new_trail, trail))
        for row, (index, replay) in enumerate(zip(chosen, replays, strict=True)):
            replay.trail, replay.scene = new_trail[row].detach().clone(), new_scene[row].clone()
            replay.mask = mask[row]
            if replay.finished:
                pool[index] = Replay(pick(recordings, rng), rng)
        change = (odds.sigmoid() - before.sigmoid()).abs() * (1 - (mask - mask_before).abs())
        flicker = change.mean((1, 2, 3)) / (mask.mean((1, 2, 3)) + 0.03)
        return mask_loss(odds, mask) + _FLICKER * (flicker * Facts(*facts.T).has_memory).mean()

    fit(network, loss, steps, (rate, 0))
