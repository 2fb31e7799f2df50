"""What a strategy works on: some items, and the one way to cut an order of them into batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from .arrays import Floats, Indices, offsets_of, sort_by, total
from .cut import sizes_by_capacity, sizes_by_sum
from .draft import Draft
from .limits import Limits, columns
from .plan import Plan
from .random import RandomSource


@dataclass(frozen=True, eq=False)
class Items:
    """Items to be batched, numbered from 0.

    Attributes:
        lengths: One length, or one row of lengths, an item.
        key: What to sort by: the length itself, or a place on a path through the columns.
        limits: What a batch may hold.
        fill_up: Whether batches must be full, even across a bucket's edge (``drop_last``).
    """

    lengths: Floats
    key: Floats
    limits: Limits
    fill_up: bool = False

    def __len__(self) -> int:
        return len(self.key)

    def take(self, indices: Indices | None) -> Items:
        """Those with the given numbers; all for ``None``."""
        if indices is None:
            return self
        lengths = self.lengths[indices]
        return replace(
            self, lengths=lengths, key=lengths if lengths.ndim == 1 else self.key[indices]
        )

    def sample(self, count: int) -> Items:
        """At most ``count`` items, from short to long, that stand for all."""
        count = min(count, len(self))
        if len(self) > 32 * count:  # too many to sort just for this
            picks = RandomSource(0).uniform(16 * count) * len(self)
            return self.take(picks.astype(np.int64)).sample(count)
        return self.take(self.ascending[(2 * np.arange(count) + 1) * len(self) // (2 * count)])

    @cached_property
    def by_first_column(self) -> Items:
        """The same rows of lengths, to be sorted by their first length alone."""
        return replace(self, key=np.ascontiguousarray(self.lengths[:, 0]))

    @cached_property
    def volumes(self) -> list[float]:
        """The sum of each column."""
        return [total(column) for column in columns(self.lengths)]

    @cached_property
    def alike(self) -> Indices:
        """For each item, how many of its length fit in one batch."""
        return self.limits.capacity(self.lengths) if self._shares else self.capacity

    @cached_property
    def ascending(self) -> Indices:
        """The items from short to long; equal ones in their given order."""
        return sort_by(self.key)

    @cached_property
    def capacity(self) -> Indices:
        """The size of the largest batch that each item can be in."""
        if any(self.limits.budgets):
            return self.limits.capacity(self.lengths, padded_only=True)
        return np.broadcast_to(np.int64(self.limits.capacity(self.lengths[:1])[0]), len(self))

    @cached_property
    def fixed_size(self) -> int | None:
        """The size of every full batch, if that does not depend on the order."""
        if self._shares:
            return None
        capacity = self.capacity if any(self.limits.budgets) else self.capacity[:1]
        return int(capacity[0]) if capacity.min() == capacity.max() else None

    @cached_property
    def _shares(self) -> list[tuple[Indices, int]]:
        """For each budget on a plain sum, the items' costs and the limit as whole numbers.

        The unit is a power of two and items round up, so a float sum in any order fits too.
        """
        shares = []
        for budget, column in self.limits.budgeted(self.lengths):
            if not budget.padded:
                scale = 53 - int(np.frexp(budget.limit)[1])
                units = np.ceil(np.ldexp(budget.cost(column), scale)).astype(np.int64)
                shares.append((units, int(np.ldexp(budget.limit, scale))))
        return shares

    def cut(self, order: Indices, edges: Sequence[int] = ()) -> Draft:
        """Fill one batch after another from ``order``, never across the positions ``edges``."""
        bounds = np.unique([0, *(() if self.fill_up else edges), len(order)])
        places = None
        if self.fixed_size is None and self.capacity.min() == 1:
            # An item that must be alone would strand its neighbours, so those wait at the end.
            alone = (self.capacity == 1)[order]
            places = np.concatenate([np.flatnonzero(~alone), np.flatnonzero(alone)])
            bounds = np.unique(np.append(offsets_of(~alone)[bounds], len(order)))
            order = order[places]
        runs = [order[start:end] for start, end in pairwise(bounds)]
        sizes = [self._sizes(run) for run in runs]
        plan = Plan(order, offsets_of(np.concatenate(sizes)))
        labels = [number if self._pairs_fit(run) else -1 for number, run in enumerate(runs)]
        starts = plan.offsets[:-1] if places is None else places[plan.offsets[:-1]]
        return Draft(
            plan, np.repeat(labels, list(map(len, sizes))), starts / len(order)
        ).without_singles()

    def _pairs_fit(self, run: Indices) -> bool:
        halves = all(2 * units[run].max() <= limit for units, limit in self._shares)
        return halves and bool(self.capacity[run[0]] > 1)

    def _sizes(self, run: Indices) -> Indices:
        if self.fixed_size:
            return np.diff(np.append(np.arange(0, len(run), self.fixed_size), len(run)))
        if not self._shares:
            return sizes_by_capacity(self.capacity[run])
        costs = [units[run] for units, _ in self._shares]
        return sizes_by_sum(self.capacity[run], costs, [limit for _, limit in self._shares])
