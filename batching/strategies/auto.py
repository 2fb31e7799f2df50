"""Walk up the lengths with a pool of items, as wide as the padding allows."""

from __future__ import annotations

import math
import sys
import warnings
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import Indices, sort_by, total
from ..core.checks import check_number
from ..core.draft import Draft
from ..core.items import Items
from ..core.limits import columns
from ..core.random import RandomSource
from ..core.sampler import BatchSampler, Options
from ..core.strategy import DEFAULT_PADDING, Strategy

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SAMPLE = 1 << 15  # calibrate a larger corpus on this many of its items
_STAY = 2  # what those that wait may pad, relative to a bucket; 1 to 4 do almost as well
_AIM = 0.96  # of max_padding: few epochs then need a second draw


@dataclass(frozen=True)
class _Auto(Strategy):
    name = "auto"
    max_padding: float | None = None
    width: float = field(default=0.0, repr=False)  # of the buckets; 0 is sorting

    @property
    def shuffles(self) -> bool:
        return True

    def batches(self, items: Items, random: RandomSource) -> Draft:
        width, shrink = self.width, 0.95
        while True:
            draft = items.cut(_pooled(items, width, random))
            if not width or _padding(items, draft) <= (self.max_padding or 0):
                return draft
            del draft
            width, shrink = width * shrink if shrink > 1e-3 else 0.0, shrink * shrink

    def fit(self, items: Items) -> Strategy:
        target = self.max_padding or 0
        sample = items.sample(_SAMPLE) if len(items) > 4 * _SAMPLE else items
        least = _padding(sample, sample.cut(sample.ascending))
        if least > target / 3 and sample is not items:  # a sample pads more than the whole
            sample, least = items, _padding(items, items.cut(items.ascending))
        if least > target:
            warnings.warn(
                f"max_padding={target:g} cannot be met: even sorted batches pad {least:.2%}, so "
                "they are what you get; raise max_padding or make batches smaller",
                stacklevel=_users_frame(),
            )
            return self
        return replace(self, width=_calibrate(sample, least, target))


def _pooled(items: Items, width: float, random: RandomSource) -> Indices:
    """An order in which bucket after bucket joins a pool, and a random part of the pool leaves.

    A bucket of n items that spans d in length pads about n * d, and its items meet again about
    capacity / n of the time. The best trade gives each the same n * d / capacity: ``width``.
    Items that stay in the pool for the next bucket cost the same way, and find more partners.
    """
    if not width:
        return sort_by(items.key, random.permutation(len(items)))
    ascending, count = items.ascending, len(items)
    ranked, keys, capacities = ascending.data, items.key.data, items.alike.data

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
            if size := items.fixed_size:  # whole batches, so that none spans two pools
                leaving = min((leaving + size // 2) // size, len(pool) // size) * size
        order[done : done + leaving] = pool[:leaving]
        pool, done, start, end = pool[leaving:], done + leaving, end, following
    return order


def _padding(items: Items, draft: Draft) -> float:
    """That of the column with the most."""
    worst = 0.0
    for column, real in zip(columns(items.lengths), items.volumes, strict=True):
        padded = total(draft.plan.sizes * draft.plan.reduce(np.maximum, column))
        worst = max(worst, round(1 - real / padded, 12) if padded else 0.0)
    return worst


def _calibrate(items: Items, least: float, target: float) -> float:
    """The largest width that pads a little under ``target``, where sorting pads ``least``."""
    draws = range(min(4, 1 + 20_000 // len(items)))

    def padding(width: float) -> float:
        orders = (_pooled(items, width, RandomSource(0, draw)) for draw in draws)
        return math.fsum(_padding(items, items.cut(order)) for order in orders) / len(draws)

    high = float(items.key.max() - items.key.min()) or 1.0  # one pool holds everything
    if padding(high) <= target:
        return high
    aim = least + (target - least) * _AIM
    low, width = 0.0, high * target * target / int(items.alike[items.ascending[len(items) // 2]])
    for _ in range(10):
        found = padding(width)
        if abs(found - aim) <= 0.02 * (target - least):
            return width
        low, high = (width, high) if found < aim else (low, width)
        # Padding grows about as the square root of the width; where it does not, bisect.
        ratio = (aim - least) / max(found - least, (aim - least) / 8, 1e-300)
        width *= ratio * ratio
        if not low < width < high:
            width = math.sqrt(low * high) if low else high / 16
    return low


def _users_frame() -> int:
    """The ``stacklevel`` that points the caller's warning at the line that built the sampler."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("batching.", "functools")
    ):
        frame, level = frame.f_back, level + 1
    return level


class AutoBatchSampler(BatchSampler):
    """The most random batches that we can make within a share of padding, in random order.

    Every epoch is measured before it is used, so each stays within the share. Where even sorted
    batches pad more, it warns and gives those. Takes the options of `BatchSampler`, and:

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
