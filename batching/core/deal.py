"""Dealing batches out to ranks and optimiser steps."""

from __future__ import annotations

import numpy as np

from .arrays import Floats, Indices, columns
from .balance import take_turns
from .options import HardwareOptions
from .plan import Plan
from .random import RandomSource
from .spread import spread_across_steps, spread_rounds

_IGNORED_BITS = 46  # of a float's 52 bits of mantissa; the other six tell apart about 1 %


def deal(
    plan: Plan,
    order: Indices | None,
    lengths: Floats,
    hardware: HardwareOptions,
    random: RandomSource,
) -> Indices | None:
    """The batches' numbers, step by step and rank by rank. ``order`` is the strategy's."""
    if hardware.spread and not hardware.whole_rounds:
        return spread_across_steps(plan, order, lengths, hardware.balance, random)
    if plan.world_size > 1 and hardware.balance:
        order = _balanced(plan, np.arange(len(plan)) if order is None else order, lengths, random)
    if hardware.whole_rounds:
        return spread_rounds(plan, order, lengths, hardware.balance, random)
    return order


def _balanced(plan: Plan, order: Indices, lengths: Floats, random: RandomSource) -> Indices:
    """``order``, changed so that the batches which ranks work on at the same time cost alike."""
    longest = plan.reduce(np.maximum, columns(lengths)[0])
    prices = plan.cost.prices(lengths, plan, longest=longest)[order]
    longest = longest[order]

    # Sort by price, and cut into rounds. Under a budget most prices are alike, so length decides
    # next, which keeps the strategy's order visible. Ties are random, or they would come early.
    tie_breakers = random.permutation(len(plan))
    rounds = np.lexsort((tie_breakers, longest, price_class(prices))).reshape(-1, plan.world_size)
    rounds = take_turns(rounds[:, None])[:, 0]

    # A round comes when the strategy wanted its longest batch.
    leaders = rounds[np.arange(len(rounds)), longest[rounds].argmax(axis=1)]
    return order[rounds[leaders.argsort()].ravel()]


def price_class(prices: Floats) -> Indices:
    """Rising numbers that are equal for prices within about 1 % of each other."""
    return np.ascontiguousarray(prices).view(np.int64) >> _IGNORED_BITS
