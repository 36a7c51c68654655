"""Viterbi search over ordered states, with linear transition costs and bounded memory."""

from collections.abc import Iterable

import numpy as np

from salstream.arrays import Array

_LOOKAHEAD_STEPS = 400  # older steps are finalized and discarded, which bounds memory


def find_min_cost_path(blocks: Iterable[tuple[Array, Array]]) -> Array:
    """Return the state index of the minimum-cost path at each step.

    Each block is (costs, move_costs), both of shape (steps, states). `move_costs` is cumulative:
    entering a step in state b from state a costs abs(move_costs[a] - move_costs[b]).
    """
    finalized: list[Array] = []
    steps: list[tuple[Array, Array]] = []  # the previous totals and the move costs of each step
    totals: Array = np.zeros(1)
    for costs, move_costs in blocks:
        for cost, move_cost in zip(costs, move_costs, strict=True):
            steps.append((totals, move_cost))
            from_lower = np.minimum.accumulate(totals - move_cost) + move_cost
            from_higher = np.minimum.accumulate((totals + move_cost)[::-1])[::-1] - move_cost
            totals = np.minimum(from_lower, from_higher) + cost
            totals -= totals.min()
        if len(steps) > 2 * _LOOKAHEAD_STEPS:
            finalized.append(_backtrack_path(steps, totals)[:-_LOOKAHEAD_STEPS])
            del steps[:-_LOOKAHEAD_STEPS]
    return np.concatenate([*finalized, _backtrack_path(steps, totals)])


def _backtrack_path(steps: list[tuple[Array, Array]], totals: Array) -> Array:
    path, state = np.empty(len(steps), np.int16), totals.argmin()
    for step in reversed(range(len(steps))):
        path[step] = state
        previous_totals, move_cost = steps[step]
        # The factor breaks ties in favor of staying in the same state.
        state = (previous_totals + 1.001 * np.abs(move_cost - move_cost[state])).argmin()
    return path
