"""Optimiser steps that each have batches of all lengths."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats, Indices, columns, sort_by, sort_rows_by, total
from ..balance import share_out, take_turns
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

    # Each row is a band, and each column will be a step.
    bands = sort_by(sums / plan.sizes, random.permutation(len(plan))).reshape(step_batches, -1)
    if balance and plan.accumulate == 1:
        # With one batch a rank, a step lasts as long as its costliest, so cheap ones go together.
        sort_rows_by(prices, bands)
        _even_out(bands, sums, plan.sizes, prices, random)
    else:
        sort_rows_by(random.uniform(len(plan)), bands)
        _even_out(bands, sums, plan.sizes, np.zeros(len(plan)), random)

    # Shuffle the steps, and share each one's batches among the ranks.
    steps = bands.T[random.permutation(bands.shape[1])]
    dealt, _ = share_out(prices[steps], plan.world_size)
    return np.take_along_axis(steps, take_turns(dealt).reshape(steps.shape), axis=1).ravel()


def _even_out(
    bands: Indices, sums: Floats, sizes: Indices, prices: Floats, random: RandomSource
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
        mine = bands[band, pairs]
        theirs = bands[band, pairs[::-1]]
        old_excess = step_excess[pairs]
        new_excess = old_excess + excess[theirs] - excess[mine]
        new_items = step_items[pairs] + sizes[theirs] - sizes[mine]
        gain = old_excess * old_excess / step_items[pairs] - new_excess * new_excess / new_items
        others = prices[np.delete(bands, band, axis=0)].max(axis=0)[pairs]
        delay = np.maximum(others, prices[theirs]) - np.maximum(others, prices[mine])

        swaps = (gain[0] + gain[1] > 0) & (delay[0] + delay[1] <= 0)
        swapped = pairs[:, swaps]
        bands[band, swapped] = theirs[:, swaps]
        step_excess[swapped] = new_excess[:, swaps]
        step_items[swapped] = new_items[:, swaps]
