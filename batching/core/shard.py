"""Dealing batches out to ranks and optimiser steps."""

from __future__ import annotations

import numpy as np

from .arrays import Floats, Indices, columns, sort_by, sort_rows_by, total
from .balance import share_out, take_turns
from .plan import Plan
from .random import RandomSource
from .steps import Steps

_SWAP_ROUNDS = 128


def deal(
    plan: Plan, order: Indices | None, lengths: Floats, steps: Steps, random: RandomSource
) -> Indices | None:
    """The strategy's ``order`` of the batches, changed so that the ranks' batches cost alike."""
    if steps.spread and plan.world_size * plan.accumulate > 1:
        return _spread(plan, lengths, steps.balance, random)
    if plan.world_size == 1 or not steps.balance:
        return order
    order = np.arange(len(plan)) if order is None else order
    longest = plan.reduce(np.maximum, columns(lengths)[0])
    prices, longest = plan.cost.prices(lengths, plan, longest=longest)[order], longest[order]
    # Among prices of one class, length decides.
    # Under a budget that keeps a step's lengths together, and so the strategy's order visible.
    # Ties go by lot, or steps of tied batches would come early.
    lots, ranks = random.permutation(len(plan)), plan.world_size
    rounds = np.lexsort((lots, longest, price_class(prices))).reshape(-1, ranks)
    rows, rounds = np.arange(len(rounds)), take_turns(rounds[:, None])[:, 0]
    # Rounds keep the strategy's order, going by each one's longest batch.
    return order[rounds[rounds[rows, longest[rounds].argmax(axis=1)].argsort()].ravel()]


def price_class(prices: Floats) -> Indices:
    """Rising numbers that are equal for prices that agree in six bits of mantissa, about 1 %."""
    return np.ascontiguousarray(prices).view(np.int64) >> 46


def _spread(plan: Plan, lengths: Floats, balance: bool, random: RandomSource) -> Indices:
    """An order in which each step takes one batch from each band of mean length."""
    sums, prices = plan.reduce(np.add, columns(lengths)[0]), plan.cost.prices(lengths, plan)
    bands = sort_by(sums / plan.sizes, random.permutation(len(plan)))
    bands = bands.reshape(plan.world_size * plan.accumulate, -1)
    # With one batch a rank, a step lasts as long as its dearest, so cheap ones go together.
    waits = balance and plan.accumulate == 1
    sort_rows_by(prices if waits else random.uniform(len(plan)), bands)
    _even_out(bands, sums, plan.sizes, prices * waits, random)
    steps = bands.T[random.permutation(bands.shape[1])]
    dealt = share_out(prices[steps] * balance, plan.world_size)[0]
    return np.take_along_axis(steps, take_turns(dealt).reshape(steps.shape), axis=1).ravel()


def _even_out(
    bands: Indices, sums: Floats, sizes: Indices, prices: Floats, random: RandomSource
) -> None:
    """Swap batches within bands wherever that evens out two steps' mean lengths at no delay."""
    excess, pairs = sums - sizes * (total(sums) / sizes.sum()), bands.shape[1] // 2
    off, items = excess[bands].cumsum(axis=0)[-1], sizes[bands].sum(axis=0)
    for number in np.arange(_SWAP_ROUNDS) % len(bands):
        steps = random.permutation(bands.shape[1])[: 2 * pairs].reshape(2, pairs)
        mine, theirs = bands[number, steps], bands[number, steps[::-1]]
        new_off = off[steps] + excess[theirs] - excess[mine]
        new_items = items[steps] + sizes[theirs] - sizes[mine]
        gain = off[steps] * off[steps] / items[steps] - new_off * new_off / new_items
        others = prices[np.delete(bands, number, axis=0)].max(axis=0)[steps]
        delay = np.maximum(others, prices[theirs]) - np.maximum(others, prices[mine])
        swap = (gain[0] + gain[1] > 0) & (delay[0] + delay[1] <= 0)
        steps = steps[:, swap]
        bands[number, steps] = theirs[:, swap]
        off[steps], items[steps] = new_off[:, swap], new_items[:, swap]
