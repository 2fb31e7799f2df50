"""The order behind ``auto``: walk up the lengths with a pool of items, of a given width."""

from __future__ import annotations

import math
from bisect import bisect_left

import numpy as np

from ...core.arrays import Floats, Indices, columns, sort_by, total
from ...core.batches import Batches
from ...core.corrections import ROUNDING_PADS
from ...core.items import Items
from ...core.random import RandomSource

# The padding allowed for items kept for the next bucket, relative to a bucket's own.
_CARRY_OVER_PADDING = 2  # 1 to 4 do almost as well


def rounds_up(items: Items) -> bool:
    """Whether ``pad_to_multiple`` adds to the padding that is counted."""
    if items.planner < ROUNDING_PADS:
        return False
    return any(
        budget.padded and budget.pad_to_multiple and (budget._rounded(column) > column).any()
        for budget, column in items.cost.budgeted(items.lengths)
    )


def steered(items: Items) -> Items:
    """The items, sorted so that lengths which round alike are free to mix."""
    return items.by_rounded_length if items.lengths.ndim == 1 and rounds_up(items) else items


def pooled(items: Items, width: float, random: RandomSource) -> Indices:
    """An order in which bucket after bucket joins a pool, and a random part of the pool leaves.

    A bucket of n items that spans d in length pads about n * d, and its items meet again about
    capacity / n of the time. The best trade gives each the same n * d / capacity: ``width``.
    Items that stay in the pool for the next bucket cost the same way, and find more partners.
    """
    if not width:
        return sort_by(items.key, random.permutation(len(items)))
    ascending = items.ascending
    count = len(items)
    # Memory views give Python numbers, which are quicker one at a time.
    item_at = ascending.data
    keys = items.key.data
    capacities = items.capacity.data
    allowance = width * count  # times its last item's capacity, the most that n * d may be

    def key(position: int) -> float:
        return keys[item_at[position]]

    def bucket_end(start: int, share: float = 1.0) -> int:
        shortest = key(start)

        def too_wide(last: int) -> bool:
            item = item_at[last]
            padding = (last + 1 - start) * (keys[item] - shortest)
            return padding > share * (allowance * capacities[item])

        # Buckets far smaller than a batch would only cost time.
        least = min(start + capacities[item_at[start]] // 8, start + 16, count)
        end = bisect_left(range(count), True, least, key=too_wide)
        if end == count:
            return end
        # Equal lengths stay together, or their given order would decide who meets.
        return bisect_left(item_at, key(end), start, end, key=keys.__getitem__)

    def leaving(pooled: int, end: int, next_end: int) -> int:
        """How many of the pool leave, while the others wait for the bucket up to ``next_end``."""
        span = key(next_end - 1) - key(end - 1)
        staying = _CARRY_OVER_PADDING * (allowance * capacities[item_at[next_end - 1]]) / span
        free = pooled - int(min(staying, pooled))
        size = items.cutter.fixed_size
        if not size:
            return free
        return min((free + size // 2) // size, pooled // size) * size  # no batch spans two pools

    # The first bucket is narrower by a random share, which gives each epoch new edges.
    phase = float(random.uniform(1)[0])
    end = bucket_end(0, phase * phase)
    pool = random.shuffled(ascending[:end])
    order = np.empty_like(ascending)
    done = 0
    while end < count:
        next_end = bucket_end(end)
        leave = leaving(len(pool), end, next_end)
        order[done : done + leave] = pool[:leave]
        done += leave
        pool = random.shuffled(np.concatenate([pool[leave:], ascending[end:next_end]]))
        end = next_end
    order[done:] = pool
    return order


def padding_of(items: Items, batches: Batches) -> float:
    """The padding that steers the width. Unpadded budgets too get batches of like lengths."""
    volumes = []
    for number, column in enumerate(columns(items.lengths)):
        longest = batches.plan.reduce(np.maximum, column)
        if items.planner >= ROUNDING_PADS and items.cost.budget(number).padded:
            longest = items.cost.widths(longest, number)
        volumes.append(batches.plan.sizes * longest)
    return highest_share(items, volumes)


def highest_share(items: Items, volumes: list[Floats]) -> float:
    """The highest padding share among the length columns, given each one's batch volumes."""
    pairs = zip(items.volumes, map(total, volumes), strict=True)
    return max(round(1 - real / padded, 12) if padded else 0.0 for real, padded in pairs)


def widest(items: Items) -> float:
    """The width at which one pool holds everything."""
    return float(items.key.max() - items.key.min()) or 1.0


def rescaled(width: float, added: float, wanted: float) -> float:
    """The width that should add ``wanted`` to the padding, where ``width`` added ``added``.

    Padding grows about as the square root of the width.
    """
    ratio = wanted / max(added, wanted / 8, 1e-300)
    return width * (ratio * ratio)


def between(low: float, high: float) -> float:
    """The width to try where `rescaled` overshoots the bounds that earlier trials have set."""
    return math.sqrt(low * high) if low else high / 16
