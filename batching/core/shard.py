"""Dealing batches out to ranks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Indices
from .checks import flag, whole


@dataclass(frozen=True)
class Steps:
    """How batches form optimiser steps. Pass it in ``using=[...]``.

    Args:
        balance: Give the ranks batches of like cost in each step, so that none waits. Without
            it they take turns, and a step's lengths are more varied.
        accumulate: Make ``len()`` a multiple of this, for gradient accumulation.
    """

    balance: bool = True
    accumulate: int = 1

    def __post_init__(self) -> None:
        checked = vars(self)
        checked["balance"] = flag("balance", self.balance)
        checked["accumulate"] = whole("accumulate", self.accumulate)


def balanced(costs: Floats, longest: Floats, world_size: int) -> Indices:
    """A new order of the batches, in which each run of ``world_size`` costs alike."""
    # Costs that agree in six bits of mantissa (about 1 %) count as equal, and length decides.
    # Under a budget that keeps a step's lengths together, and so the strategy's order visible.
    steps = np.lexsort((longest, costs.view(np.int64) >> 46)).reshape(-1, world_size)
    # A step comes when its longest batch would have: sorted stays sorted, waves stay waves.
    rows = np.arange(len(steps))
    steps = steps[steps[rows, longest[steps].argmax(axis=1)].argsort()]
    # The ranks take turns at the heaviest batch.
    turns = (rows[:, None] + np.arange(world_size)) % world_size
    return np.take_along_axis(steps, turns, axis=1).ravel()
