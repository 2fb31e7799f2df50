"""Optimiser steps that each have batches of all lengths."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats, Indices, columns, sort_by, sort_rows_by, total
from ..balance import even_loads, share_out, take_turns
from ..plan import Plan
from ..random import RandomSource

_SWAP_PASSES = 128


def spread_across_steps(
    plan: Plan, order: Indices | None, lengths: Floats, balance: bool, random: RandomSource
) -> Indices | None:
    """The batches' numbers, so that each step takes one batch from each band of mean length."""
    step_batches = plan.world_size * plan.accumulate
    if step_batches == 1:  # one batch a step: nothing to mix
        return order
    sums = plan.reduce(np.add, columns(lengths)[0])
    prices = plan.cost.prices(lengths, plan) if balance else np.zeros(len(plan))

    # With one batch a rank, a step lasts as long as its costliest batch.
    ranks_wait = balance and plan.accumulate == 1
    steps = _form_steps(sums, plan.sizes, step_batches, prices if ranks_wait else None, random)

    dealt, _ = share_out(prices[steps], plan.world_size)
    return np.take_along_axis(steps, take_turns(dealt).reshape(steps.shape), axis=1).ravel()


def spread_rounds(
    plan: Plan, order: Indices | None, lengths: Floats, balance: bool, random: RandomSource
) -> Indices | None:
    """The rounds of ``order``, so that each step takes one round from each band of mean length."""
    if plan.accumulate == 1:  # one round a step: nothing to mix
        return order
    rounds = (np.arange(len(plan)) if order is None else order).reshape(-1, plan.world_size)
    sums = plan.reduce(np.add, columns(lengths)[0])[rounds].cumsum(axis=1)[:, -1]
    steps = rounds[_form_steps(sums, plan.sizes[rounds].sum(axis=1), plan.accumulate, None, random)]
    if balance:
        steps = take_turns(even_loads(steps, plan.cost.prices(lengths, plan)))
    return steps.ravel()


def _form_steps(
    sums: Floats, sizes: Indices, step_size: int, prices: Floats | None, random: RandomSource
) -> Indices:
    """Batches or rounds, given their lengths' ``sums``, in shuffled steps with a row each.

    With ``prices``, cheap batches go into the same steps.
    """
    # Each row is a band, and each column will be a step.
    bands = sort_by(sums / sizes, random.permutation(len(sums))).reshape(step_size, -1)
    sort_rows_by(random.uniform(len(sums)) if prices is None else prices, bands)
    _even_out(bands, sums, sizes, prices, random)
    return bands.T[random.permutation(bands.shape[1])]


def _even_out(
    bands: Indices, sums: Floats, sizes: Indices, prices: Floats | None, random: RandomSource
) -> None:
    """Swap batches within bands wherever that evens out two steps' mean lengths at no delay."""
    step_count = bands.shape[1]
    # How much more length each batch, and each step, holds than as many average items would.
    excess = sums - sizes * (total(sums) / sizes.sum())
    step_excess = excess[bands].cumsum(axis=0)[-1]
    step_items = sizes[bands].sum(axis=0)

    for band in np.arange(_SWAP_PASSES) % len(bands):
        # Pair the steps at random, and work out what swapping their batches of this band does.
        pairs = random.permutation(step_count)[: step_count // 2 * 2].reshape(2, -1)
        mine = bands[band].take(pairs)
        theirs = mine[::-1]
        own_excess = excess.take(mine)
        own_items = sizes.take(mine)
        old_excess = step_excess.take(pairs)
        old_items = step_items.take(pairs)
        new_excess = old_excess + own_excess[::-1] - own_excess
        new_items = old_items + own_items[::-1] - own_items
        gain = old_excess * old_excess / old_items - new_excess * new_excess / new_items
        swaps = np.flatnonzero(gain[0] + gain[1] > 0)
        if prices is not None:
            others = prices[np.delete(bands[:, pairs[:, swaps]], band, axis=0)].max(axis=0)
            own_prices = prices[mine[:, swaps]]
            delay = np.maximum(others, own_prices[::-1]) - np.maximum(others, own_prices)
            swaps = swaps[delay[0] + delay[1] <= 0]

        swapped = pairs[:, swaps]
        bands[band, swapped] = theirs[:, swaps]
        step_excess[swapped] = new_excess[:, swaps]
        step_items[swapped] = new_items[:, swaps]
