"""Walk up the lengths with a pool of items, as wide as the padding allows."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..core.arrays import Floats, Indices, columns, sort_by, total
from ..core.batches import Batches
from ..core.checks import check_number
from ..core.items import Items
from ..core.plan import Plan
from ..core.random import RandomSource
from ..core.sampler import BatchSampler, Options
from ..core.strategy import DEFAULT_PADDING, Strategy
from .grouped import bucketed

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SAMPLE = 1 << 15  # calibrate a larger corpus on this many of its items
_FEW_GROUPS = 32  # up to this many are calibrated one by one
_STAY = 2  # what those that wait may pad, relative to a bucket; 1 to 4 do almost as well
_AIM = 0.96  # of max_padding: few epochs then need a second draw


@dataclass(frozen=True)
class _Auto(Strategy):
    name = "auto"
    max_padding: float | None = None
    width: float = field(default=0.0, repr=False)  # of the buckets; 0 is sorting
    method: int = field(default=1, repr=False)
    in_doubt: bool = field(default=False, repr=False)
    at_once: bool = field(default=False, repr=False)  # whether it is given all groups together

    @property
    def shuffles(self) -> bool:
        return True

    def batches(self, items: Items, random: RandomSource) -> Batches:
        width, shrink, items = self.width, 0.95, _steered(items)
        while True:
            batches = self._cut(items, width, random)
            if not width or _padding(items, batches) <= (self.max_padding or 0):
                return replace(batches, checked=bool(width) and not items.cutter.sums)
            del batches
            width, shrink = width * shrink if shrink > 1e-3 else 0.0, shrink * shrink

    def _cut(self, items: Items, width: float, random: RandomSource) -> Batches:
        if self.at_once:
            items = replace(items, fill_up=False) if items.fill_up else items  # groups end batches
            return items.cut(bucketed(items, width, random), items.by_group_and_length[1])
        return items.cut(_pooled(items, width, random))

    def takes_groups(self, items: Items) -> bool:
        many = items.groups is not None and len(np.unique(items.groups)) > _FEW_GROUPS
        return many and items.method > 1

    def fit(self, items: Items) -> Strategy:
        target, method, items = self.max_padding or 0, 1 + _rounds(items), _steered(items)
        fitted = replace(self, method=method)
        if self.takes_groups(items):
            fitted = replace(self, method=2, at_once=True)
            every = cast(Indices, items.groups) % -(-len(items) // _SAMPLE) == 0
            sample = _plain(items.take(np.flatnonzero(every)) if every.any() else items)
            least = _padding(sample, sample.cut(*sample.by_group_and_length))
        else:
            sample = _plain(items.sample(_SAMPLE) if len(items) > 4 * _SAMPLE else items)
            least = _padding(sample, sample.cut(sample.ascending))
            if least > target / 3 and len(sample) < len(items):  # a sample pads more than the whole
                sample = _plain(items)
                least = _padding(sample, sample.cut(sample.ascending))
        if least > target:
            return replace(fitted, in_doubt=True)
        width, corrected = _calibrate(sample, fitted._cut, least, target)
        return replace(fitted, width=width, method=max(fitted.method, 1 + corrected))

    def review(self, items: Items, lengths: Floats, plan: Plan) -> str | None:
        volumes = [items.cost.total(lengths, plan, n) for n in range(len(items.volumes))]
        if (padding := _highest_share(items, volumes)) <= (self.max_padding or 0):
            return None
        apart = "" if items.labels is None else " once copies or equal labels are parted"
        return (
            f"max_padding={self.max_padding:g} cannot be met: even sorted batches pad "
            f"{padding:.2%}{apart}, so they are what you get; raise max_padding, or "
            + ("lower pad_to_multiple" if _rounds(items) else "make batches smaller")
        )


def _plain(items: Items) -> Items:
    """The items without labels to keep apart, which would slow calibration and hardly change it."""
    return items if items.labels is None else replace(items, labels=None)


def _rounds(items: Items) -> bool:
    """Whether rounding adds to the padding. The first planning method did not count that."""
    budgets = items.cost.budgeted(items.lengths) if items.method > 1 else []
    return any(b.padded and b.pad_to_multiple and (b._rounded(x) > x).any() for b, x in budgets)


def _steered(items: Items) -> Items:
    """The items, sorted so that lengths which round alike are free to mix."""
    return items.by_rounded_length if items.lengths.ndim == 1 and _rounds(items) else items


def _pooled(items: Items, width: float, random: RandomSource) -> Indices:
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


def _padding(items: Items, batches: Batches) -> float:
    """The padding that steers the width. Unpadded budgets too get batches of like lengths."""
    plan, volumes = batches.plan, []
    for number, column in enumerate(columns(items.lengths)):
        longest = plan.reduce(np.maximum, column)
        rounds = items.method > 1 and items.cost.budget(number).padded
        volumes.append(plan.sizes * (items.cost.widths(longest, number) if rounds else longest))
    return _highest_share(items, volumes)


def _highest_share(items: Items, volumes: list[Floats]) -> float:
    """The highest padding share among the length columns, given each one's batch volumes."""
    pairs = zip(items.volumes, map(total, volumes), strict=True)
    return max(round(1 - real / padded, 12) if padded else 0.0 for real, padded in pairs)


def _calibrate(
    items: Items, cut: Callable[..., Batches], least: float, target: float
) -> tuple[float, bool]:
    """The largest width that pads a little under ``target``, where sorting pads ``least``.

    Also tells whether the first planning method stopped short of that width.
    """
    draws = range(min(4, 1 + 20_000 // len(items)))

    def padding(width: float) -> float:
        epochs = (cut(items, width, RandomSource(0, draw)) for draw in draws)
        return math.fsum(_padding(items, batches) for batches in epochs) / len(draws)

    high = float(items.key.max() - items.key.min()) or 1.0  # one pool holds everything
    if padding(high) <= target:
        return high, False
    aim = least + (target - least) * _AIM
    low, width = 0.0, high * target * target / int(items.capacity[items.ascending[len(items) // 2]])
    reached = first_reached = least
    for attempt in range(24 if items.method > 1 else 10):
        if attempt == 10:
            first, first_reached = low, reached
        found = padding(width)
        if abs(found - aim) <= 0.02 * (target - least):
            low, reached = width, found
            break
        low, high, reached = (width, high, found) if found < aim else (low, width, reached)
        # Padding grows about as the square root of the width; where it does not, bisect.
        ratio = (aim - least) / max(found - least, (aim - least) / 8, 1e-300)
        width *= ratio * ratio
        if attempt >= 9 or not low < width < high:
            width = math.sqrt(low * high) if low else high / 16
    if attempt < 10 or reached - first_reached > (aim - least) / 4:
        return low, attempt >= 10
    return first, False  # as good, and the plan that a seed has always had


class AutoBatchSampler(BatchSampler):
    """The most random batches that we can make within a share of padding, in random order.

    Every epoch is measured before it is used, so each stays within the share. Where even sorted
    batches pad more, it gives those and warns once. Takes the options of `BatchSampler`, and:

    Args:
        max_padding: The share of the padded volume that may hold no data, in every column.

    >>> from batching import measure
    >>> lengths = range(1, 1001)
    >>> 0.04 < measure(lengths, AutoBatchSampler(lengths, batch_size=8)).padding <= 0.05
    True
    """

    def __init__(
        self, lengths: Any, *, max_padding: float = DEFAULT_PADDING, **options: Unpack[Options]
    ) -> None:
        if check_number("max_padding", max_padding, zero=True) > 1:
            raise ValueError(
                f"max_padding is a share of 1, such as 0.05 for 5 %; got {max_padding}"
            )
        super().__init__(lengths, _Auto(float(max_padding)), **options)
