"""Shuffle, split into bins, sort them up and down in turn, cut (arXiv 1705.02414)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import sort_rows_by, total
from ..core.batches import Batches
from ..core.checks import check_bool, check_int
from ..core.items import Items
from ..core.random import RandomSource
from ..core.sampler import BatchSampler, Options
from ..core.strategy import DEFAULT_PADDING, Strategy

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class _Alternated(Strategy):
    name = "alternated"
    bins: int | None = None
    bin_size: int | None = None
    shuffle_batches: bool = False

    @property
    def sorts_fully(self) -> bool:
        return self.bins == 1

    def batches(self, items: Items, random: RandomSource) -> Batches:
        order = random.permutation(len(items))
        bins = min(self.bins or max(1, len(order) // (self.bin_size or 1)), len(order))
        size, larger = divmod(len(order), bins)  # the first bins take one more item
        middle = larger * (size + 1)
        for first, rows in (
            (0, order[:middle].reshape(-1, size + 1)),
            (larger, order[middle:].reshape(-1, size)),
        ):
            sort_rows_by(items.key, rows)
            falling = rows[1 - first % 2 :: 2]
            falling[:] = falling[:, ::-1]
        return items.cut(order)

    def fit(self, items: Items) -> Strategy:
        if self.bins or self.bin_size:
            return self
        sample = items.sample(2048)
        size = len(sample)
        for _ in range(2):  # a bin's range depends on its size
            spread = sample.sample(size)
            capacity = np.minimum(spread.capacity.astype(np.int64), len(items))
            # A sorted batch pads by half its span, and the spans in one bin add up to its range.
            waste = total(np.diff(spread.key, prepend=spread.key[0]) * capacity) / 2
            affordable = DEFAULT_PADDING * total(sample.key) / len(sample)
            size = max(
                int(waste / affordable) if affordable else 0, 4 * int(capacity[len(spread) // 2])
            )
        if items.lengths.ndim > 1:
            size *= 8  # a bin must cover a plane instead of a line
        return replace(self, bins=max(2, len(items) // size))


class AlternatedBatchSampler(BatchSampler):
    """The stochastic alternated sort of Doetsch, Golik and Ney; RETURNN's ``laplace`` order.

    Lengths rise and fall in waves, so batches may span a bin's edge. By default there are as
    many bins as pad about 5 %, and at least two. Takes the options of `BatchSampler`, and:

    Args:
        bins: The number of bins. One is plain sorting; one for each item is random.
        bin_size: Instead of ``bins``, the items in a bin. The remainder is spread over the bins.
        shuffle_batches: Shuffle the batches, so that the loss does not follow the waves.

    >>> lengths = [3, 1, 4, 1, 5, 9, 2, 6]
    >>> [[lengths[i] for i in b] for b in AlternatedBatchSampler(lengths, batch_size=2, bins=2)]
    [[1, 2], [3, 5], [9, 6], [4, 1]]
    """

    def __init__(
        self,
        lengths: Any,
        *,
        bins: int | None = None,
        bin_size: int | None = None,
        shuffle_batches: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if bins is not None and bin_size is not None:
            raise ValueError(f"give bins or bin_size, not both: got {bins} and {bin_size}")
        strategy = _Alternated(
            None if bins is None else check_int("bins", bins),
            None if bin_size is None else check_int("bin_size", bin_size),
            check_bool("shuffle_batches", shuffle_batches),
        )
        super().__init__(lengths, strategy, **options)
