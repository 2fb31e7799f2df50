"""Shuffle, cut."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..core.batches import Batches
from ..core.items import Items
from ..core.options import Options, Unpack
from ..core.random import RandomSource
from ..core.sampler import BatchSampler
from ..core.strategy import Strategy


@dataclass(frozen=True)
class _Random(Strategy):
    name = "random"

    def batches(self, items: Items, random: RandomSource) -> Batches:
        return items.cut(random.permutation(len(items)))


class RandomBatchSampler(BatchSampler):
    """Batches of random items: the most randomness, and the most padding.

    Takes the options of `BatchSampler`.

    >>> len(RandomBatchSampler([3, 1, 4, 1, 5, 9], batch_size=2))
    3
    """

    _strategy_type = _Random

    def __init__(self, lengths: Any, **options: Unpack[Options]) -> None:
        super().__init__(lengths, _Random(), **options)
