"""Dealing batches out to ranks and optimiser steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Indices, columns
from .checks import NotGiven, check_bool, check_int
from .plan import Plan
from .random import RandomSource

_ONE = NotGiven(1)


@dataclass(frozen=True)
class Steps:
    """How batches form optimiser steps. Pass it in ``using=[...]``.

    Args:
        balance: Give the ranks batches of like cost in each step, so that none waits. Without
            it they take turns, and a step's lengths are more varied.
        accumulate: Make ``len()`` a multiple of this, for gradient accumulation.
    """

    balance: bool = True
    accumulate: int = _ONE

    def __post_init__(self) -> None:
        checked = vars(self)
        checked["balance"] = check_bool("balance", self.balance)
        checked["accumulate"] = check_int("accumulate", self.accumulate)


def deal(
    plan: Plan, order: Indices | None, lengths: Floats, steps: Steps, random: RandomSource
) -> Indices | None:
    """The strategy's ``order`` of the batches, changed so that the ranks' batches cost alike."""
    if plan.world_size == 1 or not steps.balance:
        return order
    order = np.arange(len(plan)) if order is None else order
    longest = plan.reduce(np.maximum, columns(lengths)[0])
    prices, longest = plan.cost.prices(lengths, plan, longest=longest)[order], longest[order]
    # Prices that agree in six bits of mantissa (about 1 %) count as equal, and length decides.
    # Under a budget that keeps a step's lengths together, and so the strategy's order visible.
    # Ties go by lot, or steps of tied batches would come early.
    lots, ranks = random.permutation(len(plan)), plan.world_size
    rounds = np.lexsort((lots, longest, prices.view(np.int64) >> 46)).reshape(-1, ranks)
    # The ranks take turns at the heaviest batch.
    rows = np.arange(len(rounds))
    rounds = np.take_along_axis(rounds, (rows[:, None] + np.arange(ranks)) % ranks, axis=1)
    # Rounds keep the strategy's order, going by each one's longest batch.
    return order[rounds[rounds[rows, longest[rounds].argmax(axis=1)].argsort()].ravel()]
