"""What strategies and pieces work on: some items of the corpus, with the cost that limits them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .apart import clashes, dealt_by_label, swap_apart
from .arrays import Floats, Indices, columns, ranks_in_runs, sort_by, total
from .batches import NO_TRADING, Batches
from .cost import Cost
from .cut import Cutter
from .plan import Plan
from .random import RandomSource


@dataclass(frozen=True, eq=False)
class Items:
    """Items to be batched. Methods take and give their positions here, counted from 0.

    Attributes:
        lengths: One length, or one row of lengths, an item.
        key: What to sort by: the length itself, or a place on a path through the columns.
        cost: What a batch may hold.
        fill_up: Whether batches must be full, even across a bucket's edge (``drop_last``).
        method: The version of the planning method to follow.
        ids: Each item's index in the corpus, unless that is its position.
        groups: The group that each item must stay in, if there are any. A place that items
            of several groups can take has a negative one of its own.
        labels: Items with equal ones should not share a batch.
        strict: Whether they must not, even if that takes more batches.
        repeats: Whether `take` may be asked for an item several times.
    """

    lengths: Floats
    key: Floats
    cost: Cost
    fill_up: bool
    method: int
    ids: Indices | None = None
    groups: Indices | None = None
    labels: Indices | None = None
    strict: bool = False
    repeats: bool = False

    def __len__(self) -> int:
        return len(self.key)

    def take(self, positions: Indices | slice) -> Items:
        """Those at the given positions."""
        lengths = self.lengths[positions]
        key = lengths if self.key is self.lengths else self.key[positions]
        groups = None if self.groups is None else self.groups[positions]
        ids = self.ids_at(
            np.arange(len(self))[positions]
            if isinstance(positions, slice) and self.ids is None
            else positions
        )
        labels = None if self.labels is None else self.labels[positions]
        if self.repeats:
            labels = ids  # so that the copies of an item clash
        return replace(
            self, lengths=lengths, key=key, ids=ids, groups=groups, labels=labels, repeats=False
        )

    def ids_at(self, positions: Any) -> Any:
        """The corpus's indices of the items at these positions."""
        return positions if self.ids is None else self.ids[positions]

    def with_ids(self, ids: Indices) -> Items:
        """Those with the given indices in the corpus. These items must be in corpus order."""
        return self.take(ids if self.ids is None else self.ids.searchsorted(ids))

    def by_group(self) -> dict[int, Items]:
        """The items of each group, in their present order."""
        if self.groups is None:
            return {0: self}
        order = self.groups.argsort(kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(self.groups[order])) + 1)
        return {int(self.groups[part[0]]): self.take(part) for part in parts if len(part)}

    def sample(self, count: int) -> Items:
        """At most ``count`` items, from short to long, that stand for all."""
        count = min(count, len(self))
        if len(self) > 32 * count:  # too many to sort just for this
            picks = RandomSource(0).uniform(16 * count) * len(self)
            return self.take(picks.astype(np.int64)).sample(count)
        return self.take(self.ascending[(2 * np.arange(count) + 1) * len(self) // (2 * count)])

    def cut(self, order: Indices, edges: Any = ()) -> Batches:
        """Fill one batch after another from ``order``, never across the positions ``edges``."""
        batches = self.cutter.cut(order, () if self.fill_up else edges)
        return batches if self.labels is None else self._apart(batches, self.labels)

    def _apart(self, batches: Batches, labels: Indices) -> Batches:
        """The batches after swaps; and new ones for the items whose labels still clash."""
        if not len(clashes(batches.plan, labels)[1]):
            return replace(batches, runs=np.full(len(batches), NO_TRADING))
        ranked, zones = self.by_group_and_length
        fixed = self.cutter.fixed_size
        fits = None if fixed else self.cutter.fits
        plan = swap_apart(batches.plan, labels, ranked, zones, fits, self.strict and bool(fixed))
        places = clashes(plan, labels)[1]
        if len(places) and self.fill_up:
            plan = dealt_by_label(plan, labels) if self.strict and len(zones) == 2 else plan
        elif len(places) and (self.strict or not fixed):
            stays = np.ones(len(self), bool)
            stays[plan.indices[places]] = False
            rest = replace(batches, plan=plan).only(stays).plan
            parted = Plan.join([rest, self._layered(plan.indices[places], labels)])
            if len(parted) > 1.1 * len(plan):  # too many holes
                parted = min(parted, self._layered(plan.indices, labels), key=len)
            if self.strict or len(parted) <= 1.25 * len(plan) + 1:
                return Batches.like(batches, parted)
        return Batches(plan, np.full(len(plan), NO_TRADING), batches.when)

    def _layered(self, positions: Indices, labels: Indices) -> Plan:
        """Batches of each label's first item among these, then of each one's second, and so on."""
        positions = positions[np.lexsort((self.key[positions], labels[positions]))]
        layers = ranks_in_runs(labels[positions])
        if self.groups is not None:
            layers += self.groups[positions].astype(np.int64) * len(positions)
        order = np.lexsort((self.key[positions], layers))
        return self.cutter.cut(positions[order], np.flatnonzero(np.diff(layers[order])) + 1).plan

    @cached_property
    def cutter(self) -> Cutter:
        """The cost, applied to these items."""
        return Cutter(self.cost, self.lengths, self.method)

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
