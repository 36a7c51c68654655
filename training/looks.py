"""The stages that make an appearance network."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from training import (
    appearance,
    appearance_net,
    canvas,
    encoders,
    layers,
    optimise,
    outdoors,
    pictures,
    scenery,
    stills,
)
from training.appearance import HAS_BFLOAT16, Draw, Lesson, fit_appearance
from training.appearance_net import AppearanceNet
from training.data import Clip
from training.encoders import FrozenEncoder, ScratchEncoder
from training.outdoors import Outdoors
from training.pictures import random_picture
from training.stages import digest, staged
from training.stills import Library, Still

LESSONS = {
    "fused": [
        Lesson(12_000, (5e-3, 8e-4), (14_000, 28_000)),
        Lesson(5_500, (1.6e-3, 0), (28_000, 44_000)),
        Lesson(18_000, (2.8e-3, 0), (22_000, 42_000)),
        Lesson(4_000, (7e-4, 0), (34_000, 44_000)),
    ],
    "semantic": [
        Lesson(3_000, (5e-3, 8e-4), (32_000, 50_000)),
        Lesson(1_600, (1.6e-3, 0), (50_000, 70_000)),
        Lesson(7_000, (2e-3, 0), (44_000, 76_000)),
    ],
}
LESSONS_ON_STILLS = 2
_CODE = appearance, appearance_net, canvas, encoders, layers, optimise, pictures, scenery, stills


class Run(NamedTuple):
    work: Path
    """Where stages are kept."""
    seed: int
    effort: float
    """Scales every stage's length."""

    def scaled(self, count: float) -> int:
        return max(round(count * self.effort), 1)

    def key(self, *parts: object) -> str:
        return digest([self.seed, torch.get_num_threads(), torch.__version__.split("+")[0], *parts])


def _stills_key(stills: Sequence[Still]) -> str:
    return digest(part for s in stills for part in (s.picture, s.mask, int(s.kind), s.face))


def appearance_stages(
    method: str, encoder: Path | None, library: Library, clips: Sequence[Clip], run: Run
) -> Iterator[tuple[str, AppearanceNet]]:
    """The network after each lesson, with its key. `encoder` is a published file to build on.

    Only the lessons after `LESSONS_ON_STILLS` show frames of the clips.
    """
    torch.manual_seed(run.seed)
    network = AppearanceNet(FrozenEncoder(encoder) if encoder else ScratchEncoder())
    key = run.key(method, HAS_BFLOAT16, _stills_key(library.all), *_CODE)
    wider = Outdoors(library, clips)
    draws: list[Draw] = [partial(random_picture, library)] * LESSONS_ON_STILLS
    draws += wider.random_picture, wider.closing_picture
    for number, (planned, draw) in enumerate(zip(LESSONS[method], draws, strict=False)):
        lesson = planned._replace(steps=run.scaled(planned.steps))
        if number == LESSONS_ON_STILLS:
            key = digest([key, _stills_key(wider.frames), outdoors])

        def learn(draw: Draw = draw, lesson: Lesson = lesson) -> dict[str, torch.Tensor]:
            fit_appearance(network, draw, lesson, run.seed)
            return network.state_dict()

        key = digest([key, lesson])
        network.load_state_dict(staged(run.work, f"{method}-appearance", key, learn))
        yield key, network.eval()
