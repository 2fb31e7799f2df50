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
    keys, sizes = items.key[order], np.diff(edges)
    groups, gaps = np.repeat(np.arange(len(sizes)), sizes), np.diff(keys, prepend=0)
    gaps[edges[:-1]] = 0
    rises = np.flatnonzero(gaps)  # equal lengths stay together
    ties = np.minimum(np.diff(rises, prepend=0), rises - edges[groups[rises]])
    gaps[rises] *= ties / (sizes[groups[rises]] * items.capacity[order[rises]])
    spans = np.sqrt(gaps / width) if width else (gaps > 0).astype(float)
    spans[edges[:-1]] = 1 + random.uniform(len(sizes))  # a new bucket, and new edges each epoch
    buckets = np.floor(np.minimum(spans, 2).cumsum())
    return order[sort_by(buckets, random.permutation(len(order)))]
