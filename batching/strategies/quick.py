"""The ordering of ``auto`` for lengths that are batched only once, as a stream's buffer is.

A sampler calibrates on some thirty trial orders, so that every epoch is near its padding and has
the same number of batches. Here the first trial that is near the padding is the plan.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.arrays import Floats, columns, total
from ..core.batches import Batches
from ..core.checks import warn_user
from ..core.cost import Cost
from ..core.curve import sort_key
from ..core.items import Items
from ..core.options import Budgets
from ..core.plan import Plan
from ..core.random import RandomSource
from ..core.scheduler import METHOD
from .auto import _padding, _pooled, _steered

_TRIALS = 12
_SPANS = 1.8  # an item's padding in spans of its bucket, as found on speech corpora at 5 %
_NEAR, _AIM = 0.85, 0.93  # of the padding that is allowed beyond that of sorted batches


def quick_plan(
    auto: Any, batch_size: int | None, budget: Budgets, lengths: Floats, seed: int
) -> Plan:
    """Batches in random order, within the ``max_padding`` of the strategy ``auto``."""
    cost = Cost.of(batch_size, budget, len(columns(lengths)))
    cost.check_fit(lengths)
    items, random = Items(lengths, sort_key(lengths), cost, False, METHOD), RandomSource(seed)
    plan = _search(_steered(items), auto.max_padding, random).plan
    if miss := auto.review(items, lengths, plan):
        warn_user(miss)
    return plan.take(random.permutation(len(plan)))


def _search(items: Items, target: float, random: RandomSource) -> Batches:
    """The widest trial within ``target``; sorted batches if there is none."""
    best = items.cut(_pooled(items, 0.0, random))
    least = _padding(items, best)
    if (room := target - least) < 0:
        return best
    widest = float(items.key.max() - items.key.min()) or 1.0  # one pool holds everything
    low, high = 0.0, math.inf
    width = min(_estimate(items, _AIM * room), widest)
    for _ in range(_TRIALS):
        batches = items.cut(_pooled(items, width, random))
        added = _padding(items, batches) - least
        if added > room:
            high = width
        else:
            best, low = batches, width
            if added >= _NEAR * room or width >= widest:
                break
        # Padding grows about as the square root of the width; where it does not, bisect.
        ratio = _AIM * room / max(added, room / 8, 1e-300)
        width = min(width * ratio * ratio, widest)
        if not low < width < high:
            width = math.sqrt(low * high) if low else high / 16
    return best


def _estimate(items: Items, share: float) -> float:
    """The width that would add ``share`` of padding if lengths were even within each of 64 parts.

    There a bucket spans the root of ``width * count * capacity / density``.
    """
    edges = np.arange(65) * (len(items) - 1) // 64
    ends = items.ascending[edges]
    spans, capacities = np.diff(items.key[ends]), items.capacity[ends[1:]]
    spread = total(np.sqrt(np.diff(edges) * spans * capacities)) * _SPANS
    root = share * total(items.key) / spread if spread else math.inf
    return root * root / len(items)
