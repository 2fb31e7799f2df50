"""Dealing batches out to ranks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Indices
from .checks import check_bool, check_int
from .random import RandomSource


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
        checked["balance"] = check_bool("balance", self.balance)
        checked["accumulate"] = check_int("accumulate", self.accumulate)


def balanced(costs: Floats, longest: Floats, world_size: int, random: RandomSource) -> Indices:
    """A new order of the batches, in which each run of ``world_size`` costs alike."""
    # Costs that agree in six bits of mantissa (about 1 %) count as equal, and length decides.
    # Under a budget that keeps a step's lengths together, and so the strategy's order visible.
    # Ties go by lot, or steps of tied batches would come early.
    lots = random.permutation(len(costs))
    steps = np.lexsort((lots, longest, costs.view(np.int64) >> 46)).reshape(-1, world_size)
    # The ranks take turns at the heaviest batch.
    rows = np.arange(len(steps))
    steps = np.take_along_axis(steps, (rows[:, None] + np.arange(world_size)) % world_size, axis=1)
    # A step comes when its longest batch would have: sorted stays sorted, waves stay waves.
    return steps[steps[rows, longest[steps].argmax(axis=1)].argsort()].ravel()
