"""Records the very cues that the package measures in clips, to be replayed many times."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from salstream.arrays import resize_array
from salstream.methods.components.fusion_prior import Fusion, Movers
from salstream.methods.components.inference_scheduler import Looker
from salstream.methods.view_builder import ViewBuilder, compute_input_size
from training.clips import SIZE
from training.data import Clip

GRID = compute_input_size(SIZE)[0] // 4, compute_input_size(SIZE)[1] // 4


class Step(NamedTuple):
    planes: np.ndarray
    facts: np.ndarray
    flow: np.ndarray
    mask: np.ndarray


def record(clip: Clip, new_looker: Callable[[], Looker], guide: Fusion) -> list[Step]:
    """`guide` is a rough fusion network, which only decides where the close looks go."""
    steps = []

    def noted(planes: np.ndarray, facts: np.ndarray, *memory: np.ndarray) -> list[np.ndarray]:
        flow = np.zeros((*GRID[::-1], 2)) if view.flow is None else view.flow
        mask = resize_array(frame.mask, GRID)
        steps.append(Step(planes.astype(np.float16), facts, flow.astype(np.float16), mask))
        return guide(planes, facts, *memory)

    views, looker, movers = (
        ViewBuilder(motion=True, temporal=True),
        new_looker(),
        Movers(noted, GRID),
    )
    for index, frame in enumerate(clip.frames):
        if view := views.build_view(
            resize_array(frame.picture, compute_input_size(SIZE)), index / clip.fps
        ):
            movers.follow(view)
            movers.weigh(view, looker.next(view, movers.odds))
    return steps
