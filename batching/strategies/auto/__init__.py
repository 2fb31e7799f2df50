"""The most random batches within a padding limit: the widest pool that keeps it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...core.arrays import Floats, Indices
from ...core.batches import Batches
from ...core.checks import check_number
from ...core.items import Items
from ...core.plan import Plan
from ...core.random import RandomSource
from ...core.sampler import BatchSampler, Options
from ...core.strategy import DEFAULT_PADDING, Strategy
from .grouped import bucketed
from .pool import between, highest_share, padding_of, pooled, rescaled, rounds_up, steered, widest

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SAMPLE = 1 << 15  # calibrate a larger corpus on this many of its items
_FEW_GROUPS = 32  # up to this many are calibrated one by one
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
        width, shrink, items = self.width, 0.95, steered(items)
        while True:
            batches = self._cut(items, width, random)
            if not width or padding_of(items, batches) <= (self.max_padding or 0):
                return replace(batches, checked=bool(width) and not items.cutter.sums)
            del batches
            width, shrink = width * shrink if shrink > 1e-3 else 0.0, shrink * shrink

    def _cut(self, items: Items, width: float, random: RandomSource) -> Batches:
        if self.at_once:
            items = replace(items, fill_up=False) if items.fill_up else items  # groups end batches
            return items.cut(bucketed(items, width, random), items.by_group_and_length[1])
        return items.cut(pooled(items, width, random))

    def takes_groups(self, items: Items) -> bool:
        many = items.groups is not None and len(np.unique(items.groups)) > _FEW_GROUPS
        return many and items.method > 1

    def fit(self, items: Items) -> Strategy:
        target, method, items = self.max_padding or 0, 1 + rounds_up(items), steered(items)
        fitted = replace(self, method=method)
        if self.takes_groups(items):
            fitted = replace(self, method=2, at_once=True)
            every = cast(Indices, items.groups) % -(-len(items) // _SAMPLE) == 0
            sample = _plain(items.take(np.flatnonzero(every)) if every.any() else items)
            least = padding_of(sample, sample.cut(*sample.by_group_and_length))
        else:
            sample = _plain(items.sample(_SAMPLE) if len(items) > 4 * _SAMPLE else items)
            least = padding_of(sample, sample.cut(sample.ascending))
            if least > target / 3 and len(sample) < len(items):  # a sample pads more than the whole
                sample = _plain(items)
                least = padding_of(sample, sample.cut(sample.ascending))
        if least > target:
            return replace(fitted, in_doubt=True)
        width, corrected = _calibrate(sample, fitted._cut, least, target)
        return replace(fitted, width=width, method=max(fitted.method, 1 + corrected))

    def review(self, items: Items, lengths: Floats, plan: Plan) -> str | None:
        volumes = [items.cost.total(lengths, plan, n) for n in range(len(items.volumes))]
        if (padding := highest_share(items, volumes)) <= (self.max_padding or 0):
            return None
        apart = "" if items.labels is None else " once copies or equal labels are parted"
        return (
            f"max_padding={self.max_padding:g} cannot be met: even sorted batches pad "
            f"{padding:.2%}{apart}, so they are what you get; raise max_padding, or "
            + ("lower pad_to_multiple" if rounds_up(items) else "make batches smaller")
        )


def _plain(items: Items) -> Items:
    """The items without labels to keep apart, which would slow calibration and hardly change it."""
    return items if items.labels is None else replace(items, labels=None)


def _calibrate(
    items: Items, cut: Callable[..., Batches], least: float, target: float
) -> tuple[float, bool]:
    """The largest width that pads a little under ``target``, where sorting pads ``least``.

    Also tells whether the first planning method stopped short of that width.
    """
    draws = range(min(4, 1 + 20_000 // len(items)))

    def padding(width: float) -> float:
        epochs = (cut(items, width, RandomSource(0, draw)) for draw in draws)
        return math.fsum(padding_of(items, batches) for batches in epochs) / len(draws)

    high = widest(items)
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
        width = rescaled(width, found - least, aim - least)
        if attempt >= 9 or not low < width < high:
            width = between(low, high)
    if attempt < 10 or reached - first_reached > (aim - least) / 4:
        return low, attempt >= 10
    return first, False  # as good, and the plan that a seed has always had


class AutoBatchSampler(BatchSampler):
    """Batches that are as random as a limit on their padding allows. The default for training.

    Every epoch is measured before it is used, so each stays within the limit. Where even sorted
    batches pad more, it gives those and warns once. Takes the options of `BatchSampler`, and:

    Args:
        max_padding: The highest share of padding in an epoch, from 0 to 1, in every column.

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
