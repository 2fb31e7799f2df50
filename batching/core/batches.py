"""Batches whose number and order are not final yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Floats, Indices, offsets_of, ranks_in_runs
from .plan import Plan

NO_TRADING = -1


@dataclass(frozen=True)
class Batches:
    """What a strategy makes: batches, with what is needed to halve and arrange them.

    Attributes:
        plan: The batches, run after run.
        runs: The number of each batch's run, such as a bucket. Neighbours in one run may trade
            items. It is `NO_TRADING` where they may not, because some pair would not fit.
        when: How far into the epoch the strategy wants a batch, from 0 to 1.
        checked: True if the padding limit was already checked. Splitting a batch never adds
            padding, so the check is not repeated.
    """

    plan: Plan
    runs: Indices
    when: Floats
    checked: bool = False

    def __len__(self) -> int:
        return len(self.plan)

    @classmethod
    def final(cls, plan: Plan, when: Floats | None = None) -> Batches:
        """Batches that may be halved, but may not trade items."""
        when = np.zeros(len(plan)) if when is None else when
        return cls(plan, np.full(len(plan), NO_TRADING), when)

    @classmethod
    def join(cls, parts: Sequence[Batches]) -> Batches:
        """The batches of all parts, one after the other."""
        if len(parts) == 1:
            return parts[0]
        # Number the runs anew, so that no two parts share one.
        runs = [np.maximum(p.runs * len(parts) + n, NO_TRADING) for n, p in enumerate(parts)]
        return cls(
            Plan.join([part.plan for part in parts]),
            np.concatenate(runs),
            np.concatenate([part.when for part in parts]),
            all(part.checked for part in parts),
        )

    @classmethod
    def like(cls, old: Batches, plan: Plan) -> Batches:
        """Other batches of the same items, each due when its first item was."""
        when = np.empty(len(plan.indices))
        when[old.plan.indices] = np.repeat(old.when, old.plan.sizes)
        return cls.final(plan, when[plan.indices[plan.offsets[:-1]]])

    @classmethod
    def part_of(cls, plan: Plan, wanted: Indices) -> Batches | None:
        """The plan's batches with only the ``wanted`` indices, each as often as it is listed.

        ``None`` if the plan lacks some.
        """
        order = plan.indices.argsort(kind="stable")
        ranked = plan.indices[order]
        times_wanted = np.bincount(wanted, minlength=ranked[-1] + 1)
        kept = np.empty(len(order), bool)
        kept[order] = ranks_in_runs(ranked) < times_wanted[ranked]
        if np.count_nonzero(kept) < len(wanted):
            return None
        positions = cls.final(Plan(np.arange(len(order)), plan.offsets))
        return positions.only(kept).renamed(plan.indices)

    def renamed(self, ids: Indices | None) -> Batches:
        """With ``ids[i]`` for each index ``i``, if there are ``ids``."""
        if ids is None:
            return self
        return replace(self, plan=Plan(ids[self.plan.indices], self.plan.offsets))

    def only(self, wanted: Indices) -> Batches:
        """Without each index ``i`` whose ``wanted[i]`` is false."""
        sizes = self.plan.reduce(np.add, wanted.astype(np.int64))
        stays = sizes > 0
        plan = Plan(self.plan.indices[wanted[self.plan.indices]], offsets_of(sizes[stays]))
        return Batches(plan, self.runs[stays], self.when[stays])

    def split(self, count: int, lengths: Floats, multiple: int = 1) -> Batches:
        """With the fullest batches halved until there are ``count``; among equals, the longest.

        The first half's size is a ``multiple`` where it can be.
        """
        batches = self
        while len(batches) < count:
            batches = batches._halved(batches._fullest(count - len(batches), lengths), multiple)
        return batches.without_singles()

    def _fullest(self, most: int, lengths: Floats) -> Indices:
        """The numbers of at most ``most`` batches to halve next."""
        sizes = self.plan.sizes
        # A batch waits for the next pass if a half of the fullest would be as full.
        least = max(np.sort(sizes)[-min(most, len(sizes))], sizes.max() // 2 + 1)
        fullest = np.flatnonzero(sizes >= least)
        longest = self.plan.take(fullest).reduce(np.maximum, lengths)
        # Halving a batch of three leaves a single item, unless another in its run lends one.
        has_lender = (sizes[fullest] > 3) | (ranks_in_runs(self.runs[fullest]) % 2 == 1)
        return np.sort(fullest[np.lexsort((longest, has_lender, sizes[fullest]))[-most:]])

    def _halved(self, numbers: Indices, multiple: int) -> Batches:
        halves = (self.plan.sizes[numbers] + 1) // 2
        halves -= halves % multiple * (halves > multiple)
        offsets = np.insert(self.plan.offsets, numbers + 1, self.plan.offsets[numbers] + halves)
        return Batches(
            Plan(self.plan.indices, offsets),
            np.insert(self.runs, numbers + 1, self.runs[numbers]),
            np.insert(self.when, numbers + 1, self.when[numbers]),
            self.checked,
        )

    def without_singles(self) -> Batches:
        """With edges moved so that no batch holds one item, in each run that has items enough.

        A batch that changes becomes a pair or a part of what it was, so the limits still hold.
        """
        singles = np.flatnonzero((self.plan.sizes == 1) & (self.runs != NO_TRADING))
        if not len(singles):
            return self
        run_starts = np.flatnonzero(np.diff(self.runs, prepend=-2, append=-2))
        offsets = self.plan.offsets.copy()
        for run in np.unique(run_starts.searchsorted(singles, "right")):
            edges = offsets[run_starts[run - 1] : run_starts[run] + 1]
            # Count the items beyond two a batch. Every batch has two if that count never falls.
            pairs = 2 * np.arange(len(edges))
            spare = edges - pairs
            if spare[-1] >= spare[0]:
                edges[:] = np.minimum(np.maximum.accumulate(spare), spare[-1]) + pairs
        return replace(self, plan=Plan(self.plan.indices, offsets), checked=False)
