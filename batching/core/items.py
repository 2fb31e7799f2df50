"""What strategies and pieces work on: some items of the corpus, with the cost that limits them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .arrays import Floats, Indices, columns, sort_by, total
from .batches import Batches
from .corrections import EXACT_PAIRS
from .cost import Cost
from .cut import Cutter
from .epoch import Epoch
from .plan import Plan
from .random import RandomSource

_PRESAMPLE = 16  # a sample of a large corpus comes from this many times as many random items


class Separation:
    """Keeps some items out of one another's batches. This base class keeps none apart.

    A piece puts a subclass on the items, and both schedulers call it.

    Attributes:
        active: Whether it may change batches.
        strict: Whether it is a promise, which is kept even if that takes more batches.
    """

    active = False
    strict = False

    def take(self, positions: Indices | slice, ids: Indices) -> Separation:
        """The same for the items at these positions, whose indices in the corpus are ``ids``."""
        return self

    def separate(self, items: Items, batches: Batches) -> Batches:
        """Freshly cut batches of the ``items``, rearranged. Their number may change."""
        return batches

    def sweep(self, items: Items, order: Indices, edges: Any = ()) -> Batches:
        """Cut ``order`` and separate in one pass, which moves no item far from its place."""
        return items.cut(order, edges)

    def separate_steps(self, steps: Plan, order: Indices, bands: Indices, epoch: Epoch) -> Plan:
        """Optimiser steps, rearranged. Items stay between the same two ``bands`` of ``order``."""
        return steps

    def enforce(self, items: Items, batches: Batches, epoch: Epoch) -> Batches:
        """An epoch's final batches, which hold ids of the ``items``, as many and all separated."""
        return batches

    def share_out(self, draws: Indices, count: int) -> Indices | None:
        """Other ``draws``, if an epoch's could not be separated into ``count`` batches.

        There is a row for each slot and a column for each epoch. Items stay in their rows.
        """
        return None

    def check_room(self, items: Items, count: int, of: str) -> int:
        """How many batches or steps it takes to separate the ``items``; refuses over ``count``."""
        return 1


TOGETHER = Separation()


@dataclass(frozen=True, eq=False)
class Items:
    """Items to be batched. Methods take and give their positions here, counted from 0.

    Attributes:
        lengths: One length, or one row of lengths, an item.
        key: What to sort by: the length itself, or a place on a path through the columns.
        cost: What a batch may hold.
        drop_last: Whether batches must be full, even across a bucket's edge.
        planner: The planner's version.
        ids: Each item's index in the corpus, unless that is its position.
        groups: The group that each item must stay in, if there are any. A slot that items of
            several groups can take has a negative number, so that it joins no real group.
        apart: What keeps some of them out of one another's batches.
    """

    lengths: Floats
    key: Floats
    cost: Cost
    drop_last: bool
    planner: int
    ids: Indices | None = None
    groups: Indices | None = None
    apart: Separation = TOGETHER

    def __len__(self) -> int:
        return len(self.key)

    def take(self, positions: Indices | slice) -> Items:
        """Those at the given positions."""
        lengths = self.lengths[positions]
        key = lengths if self.key is self.lengths else self.key[positions]
        groups = None if self.groups is None else self.groups[positions]
        if self.ids is None and isinstance(positions, slice):
            ids = np.arange(len(self))[positions]
        else:
            ids = self.ids_at(positions)
        apart = self.apart.take(positions, ids)
        return replace(self, lengths=lengths, key=key, ids=ids, groups=groups, apart=apart)

    def ids_at(self, positions: Any) -> Any:
        """The corpus's indices of the items at these positions."""
        return positions if self.ids is None else self.ids[positions]

    def with_ids(self, ids: Indices) -> Items:
        """Those with the given indices in the corpus. These items must be in corpus order."""
        return self.take(ids if self.ids is None else self.ids.searchsorted(ids))

    def look_up(self, values: Indices) -> Indices:
        """These items' entries in an array that has one for each item of the corpus."""
        return values if self.ids is None else values[self.ids]

    def unseparated(self) -> Items:
        """The same items, of which any may share a batch."""
        return replace(self, apart=TOGETHER) if self.apart.active else self

    def by_group(self) -> dict[int, Items]:
        """The items of each group, in their present order."""
        if self.groups is None:
            return {0: self}
        return {group: self.take(members) for group, members in split_by(self.groups).items()}

    def sample(self, count: int) -> Items:
        """At most ``count`` items, from short to long, that stand for all."""
        count = min(count, len(self))
        if len(self) > 2 * _PRESAMPLE * count:  # too many to sort just for this
            picks = RandomSource(0).uniform(_PRESAMPLE * count) * len(self)
            return self.take(picks.astype(np.int64)).sample(count)
        middles = (2 * np.arange(count) + 1) * len(self) // (2 * count)
        return self.take(self.ascending[middles])

    def cut(self, order: Indices, edges: Any = ()) -> Batches:
        """Fill one batch after another from ``order``, never across the positions ``edges``."""
        batches = self.cutter.cut(order, () if self.drop_last else edges)
        return self.apart.separate(self, batches)

    @cached_property
    def cutter(self) -> Cutter:
        """The cost, applied to these items."""
        return Cutter(self.cost, self.lengths, exact_pairs=self.planner >= EXACT_PAIRS)

    @cached_property
    def by_first_column(self) -> Items:
        """The same items, to be sorted by their first length alone."""
        return replace(self, key=np.ascontiguousarray(columns(self.lengths)[0]))

    @cached_property
    def by_rounded_length(self) -> Items:
        """The same items, to be sorted by the length that the cost rounds each up to."""
        return replace(self, key=self.cost.widths(self.lengths))

    @cached_property
    def volumes(self) -> list[float]:
        """The sum of each column."""
        return [total(column) for column in columns(self.lengths)]

    @cached_property
    def capacity(self) -> Indices:
        """For each item, how many of its length fit in one batch."""
        return self.cost.capacity(self.lengths) if self.cutter.sums else self.cutter.capacity

    @cached_property
    def ascending(self) -> Indices:
        """The positions from short to long; equal ones in their given order."""
        return sort_by(self.key)

    @cached_property
    def by_group_and_length(self) -> tuple[Indices, Indices]:
        """The positions by group, each from short to long; and where the groups start and end."""
        if self.groups is None:
            return self.ascending, np.array([0, len(self)])
        order = self.ascending[self.groups[self.ascending].argsort(kind="stable")]
        return order, np.r_[0, np.flatnonzero(np.diff(self.groups[order])) + 1, len(self)]


def split_by(numbers: Indices) -> dict[int, Indices]:
    """For each distinct number, in rising order, the positions that have it."""
    order = numbers.argsort(kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return {int(numbers[part[0]]): part for part in parts if len(part)}
