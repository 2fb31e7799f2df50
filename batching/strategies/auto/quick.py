"""The ordering of ``auto`` for lengths that are batched only once, as a stream's buffer is.

A sampler calibrates on some thirty trial orders, so that every epoch is near its padding and has
the same number of batches. Here the first trial that is near the padding is the plan.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...core.arrays import Floats, columns, total
from ...core.batches import Batches
from ...core.checks import warn_user
from ...core.cost import Cost
from ...core.curve import sort_key
from ...core.items import Items
from ...core.options import Budgets
from ...core.plan import Plan
from ...core.random import RandomSource
from ...core.spread import spread_over_time
from .pool import between, padding_of, pooled, rescaled, steered, widest

_TRIALS = 12
_SPANS = 1.8  # an item's padding in spans of its bucket, as found on speech corpora at 5 %
_AIM = 0.93  # of the padding that is allowed beyond that of sorted batches
_NEAR = 0.85  # of the same: a trial that adds this much is taken
_PARTS = 64
_OVER_TIME = 1  # the random stream


def quick_plan(
    auto: Any,
    batch_size: int | None,
    budget: Budgets,
    lengths: Floats,
    seed: int,
    planner: int,
    spread: bool,
) -> Plan:
    """Shuffled or spread batches, within the ``max_padding`` of the strategy ``auto``."""
    cost = Cost.of(batch_size, budget, len(columns(lengths)))
    cost.check_fit(lengths)
    items = Items(lengths, sort_key(lengths), cost, False, planner)
    random = RandomSource(seed)
    plan = _search(steered(items), auto.max_padding, random).plan
    if miss := auto.review(items, lengths, plan):
        warn_user(miss)
    plan = plan.take(random.permutation(len(plan)))
    if not spread:
        return plan
    order = spread_over_time(plan, None, lengths, RandomSource(seed, _OVER_TIME), planner)
    return plan if order is None else plan.take(order)


def _search(items: Items, target: float, random: RandomSource) -> Batches:
    """The widest trial within ``target``; sorted batches if there is none."""
    best = items.cut(pooled(items, 0.0, random))
    least = padding_of(items, best)
    room = target - least
    if room < 0:
        return best

    # Narrow in between the widest trial that keeps the limit and the narrowest that does not.
    low = 0.0
    high = math.inf
    most = widest(items)
    width = min(_estimate(items, _AIM * room), most)
    for _ in range(_TRIALS):
        batches = items.cut(pooled(items, width, random))
        added = padding_of(items, batches) - least
        if added > room:
            high = width
        else:
            best = batches
            low = width
            if added >= _NEAR * room or width >= most:
                break
        width = min(rescaled(width, added, _AIM * room), most)
        if not low < width < high:
            width = between(low, high)
    return best


def _estimate(items: Items, share: float) -> float:
    """The width that would add ``share`` of padding if lengths were even within each of some parts.

    There a bucket spans the root of ``width * count * capacity / density``.
    """
    edges = np.arange(_PARTS + 1) * (len(items) - 1) // _PARTS
    ends = items.ascending[edges]
    spans = np.diff(items.key[ends])
    capacities = items.capacity[ends[1:]]
    spread = total(np.sqrt(np.diff(edges) * spans * capacities)) * _SPANS
    root = share * total(items.key) / spread if spread else math.inf
    return root * root / len(items)
