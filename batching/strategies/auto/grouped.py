"""`AutoBatchSampler`'s order where there are too many `Groups` to calibrate one by one."""

from __future__ import annotations

import numpy as np

from ...core.arrays import Indices, sort_by
from ...core.items import Items
from ...core.random import RandomSource


def bucketed(items: Items, width: float, random: RandomSource) -> Indices:
    """An order in which each group's items are shuffled within buckets, all groups at once.

    As in auto's own order, a bucket of n items that spans d has n * d / capacity near ``width``
    times its group's size. So each takes the same sum of the square roots of those terms.
    """
    order, edges = items.by_group_and_length
    sizes = np.diff(edges)
    group_starts = edges[:-1]
    groups = np.repeat(np.arange(len(sizes)), sizes)

    # Only a rise in length counts, for all the equal lengths before it: those stay together.
    gaps = np.diff(items.key[order], prepend=0)
    gaps[group_starts] = 0
    rises = np.flatnonzero(gaps)
    ties = np.minimum(np.diff(rises, prepend=0), rises - edges[groups[rises]])
    gaps[rises] *= ties / (sizes[groups[rises]] * items.capacity[order[rises]])

    # A bucket ends wherever the running sum passes a whole number, as it does for each new group.
    spans = np.sqrt(gaps / width) if width else (gaps > 0).astype(float)
    spans[group_starts] = 1 + random.uniform(len(sizes))  # new edges each epoch
    buckets = np.floor(np.minimum(spans, 2).cumsum())
    return order[sort_by(buckets, random.permutation(len(order)))]
