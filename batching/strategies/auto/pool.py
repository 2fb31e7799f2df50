"""The order behind ``auto``: walk up the lengths with a pool of items, of a given width."""

from __future__ import annotations

import math
from bisect import bisect_left

import numpy as np

from ...core.arrays import Floats, Indices, columns, sort_by, total
from ...core.batches import Batches
from ...core.items import Items
from ...core.random import RandomSource

_STAY = 2  # what those that wait may pad, relative to a bucket; 1 to 4 do almost as well


def rounds_up(items: Items) -> bool:
    """Whether rounding adds to the padding. The first planning method did not count that."""
    budgets = items.cost.budgeted(items.lengths) if items.method > 1 else []
    return any(b.padded and b.pad_to_multiple and (b._rounded(x) > x).any() for b, x in budgets)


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
    ascending, count = items.ascending, len(items)
    ranked, keys, capacities = ascending.data, items.key.data, items.capacity.data

    def key(place: int) -> float:
        return keys[ranked[place]]

    def allowance(place: int) -> float:
        return width * count * capacities[ranked[place]]

    def edge(start: int, share: float) -> int:
        def too_wide(last: int) -> bool:
            return (last + 1 - start) * (key(last) - key(start)) > share * allowance(last)

        # Buckets far smaller than a batch would only cost time.
        least = min(start + capacities[ranked[start]] // 8, start + 16, count)
        end = bisect_left(range(count), True, least, key=too_wide)
        # Equal lengths stay together, or their given order would decide who meets.
        return end if end == count else bisect_left(range(count), key(end), start, end, key=key)

    order, pool, done = np.empty_like(ascending), ascending[:0], 0
    phase = float(random.uniform(1)[0])  # new edges each epoch
    start, end = 0, edge(0, phase * phase)
    while start < count:
        pool = random.shuffled(np.concatenate([pool, ascending[start:end]]))
        following, leaving = count, len(pool)
        if end < count:
            following = edge(end, 1.0)
            staying = _STAY * allowance(following - 1) / (key(following - 1) - key(end - 1))
            leaving -= int(min(staying, leaving))
            if size := items.cutter.fixed_size:  # whole batches, so that none spans two pools
                leaving = min((leaving + size // 2) // size, len(pool) // size) * size
        order[done : done + leaving] = pool[:leaving]
        pool, done, start, end = pool[leaving:], done + leaving, end, following
    return order


def padding_of(items: Items, batches: Batches) -> float:
    """The padding that steers the width. Unpadded budgets too get batches of like lengths."""
    plan, volumes = batches.plan, []
    for number, column in enumerate(columns(items.lengths)):
        longest = plan.reduce(np.maximum, column)
        rounds = items.method > 1 and items.cost.budget(number).padded
        volumes.append(plan.sizes * (items.cost.widths(longest, number) if rounds else longest))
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
