"""Group by length, shuffle and cut within each bucket, shuffle the batches."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ...core import pairs
from ...core.arrays import total
from ...core.batches import Batches
from ...core.checks import as_array, check_bool, check_int, check_number
from ...core.cost import Cost
from ...core.items import Items
from ...core.random import RandomSource
from ...core.sampler import BatchSampler, Options
from ...core.strategy import DEFAULT_PADDING, Strategy
from .boundaries import best_boundaries
from .shapes import FixedShapes

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SHAPES = 8  # by default; torch.compile gives up on a function after as many


@dataclass(frozen=True)
class _Bucket(Strategy):
    name = "bucket"
    buckets: int | None = None
    boundaries: tuple[float, ...] | None = None
    fixed_shapes: bool = False
    found: tuple[float, ...] = field(default=(), repr=False)

    @property
    def shuffles(self) -> bool:
        return True

    @property
    def sorts_fully(self) -> bool:
        return self.fixed_shapes

    @property
    def features(self) -> set[str]:
        return super().features | ({pairs.FIXED_SHAPES} if self.fixed_shapes else set())

    def cost_for(self, items: Items) -> Cost:
        cost = items.cost
        if not self.fixed_shapes:
            return cost
        rounded, tops = items.by_rounded_length, self.boundaries
        if tops is None:
            count = self.buckets or _SHAPES
            *_, (tops, _) = islice(best_boundaries(rounded, count, fill=True), count)
        longest = rounded.key.max()
        widths = np.unique(np.append(cost.widths(np.minimum(tops, longest)), longest))
        rows = np.minimum(cost.capacity(widths).astype(np.int64), len(items))
        rows -= rows % cost.items_multiple * (rows > cost.items_multiple)
        cost.check_fit(items.lengths, items.ids)
        return FixedShapes(
            cost.batch_size, cost.budgets, tuple(widths.tolist()), tuple(rows.tolist())
        )

    def batches(self, items: Items, random: RandomSource) -> Batches:
        if self.boundaries is not None and items.lengths.ndim > 1:
            items = items.by_first_column  # given boundaries are in that column's unit
        ascending, edges = items.ascending, _edges(items, self.found)
        order = np.empty_like(ascending)
        for start, end in pairwise([0, *edges, len(order)]):
            order[start:end] = random.shuffled(ascending[start:end])
        return items.cut(order, edges)

    def fit(self, items: Items) -> Strategy:
        if isinstance(items.cost, FixedShapes):
            return replace(self, found=items.cost.tops[:-1])
        if self.boundaries is not None:
            return replace(self, found=self.boundaries)
        if self.buckets:
            *_, (found, _) = islice(best_boundaries(items, self.buckets), self.buckets)
            return replace(self, found=found)
        # Every bucket ends in a short batch, so each should hold several.
        sample = items.sample(256)
        batches = total(1 / sample.capacity.astype(float)) * len(items) / len(sample)
        most, found = max(1, min(64, int(batches / 4))), ()
        for boundaries, padding in islice(best_boundaries(items, most), most):
            if np.diff([0, *_edges(items, boundaries), len(items)]).min() > 1:  # no batch of one
                found = boundaries
                if padding <= DEFAULT_PADDING and items.lengths.ndim == 1:
                    break
        return replace(self, buckets=len(found) + 1, found=found)


def _edges(items: Items, boundaries: tuple[float, ...]) -> list[int]:
    """Where each bucket but the last ends among the ascending items."""
    return [bisect_right(items.ascending.data, top, key=items.key.item) for top in boundaries]


class BucketBatchSampler(BatchSampler):
    """Random batches from within buckets of similar length.

    By default there are as many buckets as pad at most 5 %, up to 64. Batches stay within a
    bucket, except that ``drop_last`` fills a bucket's last batch from the next. Takes the options
    of `BatchSampler`, and:

    Args:
        buckets: The number of buckets. Their boundaries are those that pad least.
        boundaries: Instead of ``buckets``, the longest length of each bucket but the last, in
            rising order.
        fixed_shapes: Give all batches of a bucket one shape, for compilers; by default there are
            at most 8. A `Loader` pads to `shapes`, and fills up with rows of length 0.

    >>> sorted(map(sorted, BucketBatchSampler([3, 1, 9, 1, 8, 9], batch_size=4, buckets=2)))
    [[0, 1, 3], [2, 4, 5]]
    """

    def __init__(
        self,
        lengths: Any,
        *,
        buckets: int | None = None,
        boundaries: Iterable[float] | float | None = None,
        fixed_shapes: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if buckets is not None and boundaries is not None:
            raise ValueError("give buckets or boundaries, not both")
        tops = None
        if boundaries is not None:
            given = np.atleast_1d(
                boundaries if np.isscalar(boundaries) else as_array("boundaries", boundaries)
            )
            tops = tuple(
                check_number(f"boundaries[{i}]", b, zero=True) for i, b in enumerate(given.tolist())
            )
            for place, (low, high) in enumerate(pairwise(tops), 1):
                if high <= low:
                    raise ValueError(
                        f"boundaries must rise, but boundaries[{place}] is {high} after {low}"
                    )
        count = None if buckets is None else check_int("buckets", buckets)
        super().__init__(
            lengths, _Bucket(count, tops, check_bool("fixed_shapes", fixed_shapes)), **options
        )

    @property
    def boundaries(self) -> list[float]:
        """The longest length of each bucket but the last; with `Groups`, in the first group."""
        return list(cast(_Bucket, next(iter(self._scheduler.strategies.values()))).found)

    @property
    def shapes(self) -> list[tuple[int, float]]:
        """With ``fixed_shapes``, each bucket's number of rows and their length."""
        if not isinstance(cost := self._scheduler.selection.items.cost, FixedShapes):
            raise AttributeError("batches have fixed shapes only with fixed_shapes=True")
        shapes = zip(cost.heights, cost.tops, strict=True)
        return [(rows, top if top % 1 else int(top)) for rows, top in shapes]
