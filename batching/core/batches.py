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
        runs: The number of each batch's run, such as a bucket. The batches of one run may trade
            items. It is `NO_TRADING` where they may not, because some pair would not fit.
        when: How far into the epoch the strategy wants a batch, from 0 to 1.
        checked: Whether the strategy has found them good, which halving cannot undo.
    """

    plan: Plan
    runs: Indices
    when: Floats
    checked: bool = False

    def __len__(self) -> int:
        return len(self.plan)

    @classmethod
    def join(cls, parts: Sequence[Batches]) -> Batches:
        """The batches of all parts, one after the other."""
        if len(parts) == 1:
            return parts[0]
        runs = [np.maximum(p.runs * len(parts) + n, NO_TRADING) for n, p in enumerate(parts)]
        when = np.concatenate([part.when for part in parts])
        return cls(
            Plan.join([part.plan for part in parts]),
            np.concatenate(runs),
            when,
            all(part.checked for part in parts),
        )

    @classmethod
    def like(cls, old: Batches, plan: Plan) -> Batches:
        """Other batches of the same items, each due when its first item was."""
        when = np.empty(len(plan.indices))
        when[old.plan.indices] = np.repeat(old.when, old.plan.sizes)
        return cls(plan, np.full(len(plan), NO_TRADING), when[plan.indices[plan.offsets[:-1]]])

    def renamed(self, ids: Indices | None) -> Batches:
        """With ``ids[i]`` for each index ``i``, if there are ``ids``."""
        return (
            self
            if ids is None
            else replace(self, plan=Plan(ids[self.plan.indices], self.plan.offsets))
        )

    def only(self, wanted: Indices) -> Batches:
        """Without each index ``i`` whose ``wanted[i]`` is false."""
        sizes = self.plan.reduce(np.add, wanted.astype(np.int64))
        plan = Plan(self.plan.indices[wanted[self.plan.indices]], offsets_of(sizes[sizes > 0]))
        return Batches(plan, self.runs[sizes > 0], self.when[sizes > 0])

    def split(self, count: int, lengths: Floats, multiple: int = 1) -> Batches:
        """With the fullest batches halved until there are ``count``; among equals, the longest.

        The first half's size is a ``multiple`` where it can be.
        """
        batches = self
        while (missing := count - len(batches)) > 0:
            plan, sizes = batches.plan, batches.plan.sizes
            least = max(np.sort(sizes)[-min(missing, len(sizes))], sizes.max() // 2 + 1)
            fullest = np.flatnonzero(sizes >= least)
            longest = plan.take(fullest).reduce(np.maximum, lengths)
            # A batch of three can only be halved with help from another in its run.
            helped = (sizes[fullest] > 3) | (ranks_in_runs(batches.runs[fullest]) % 2 == 1)
            halved = np.sort(fullest[np.lexsort((longest, helped, sizes[fullest]))[-missing:]])
            halves = (sizes[halved] + 1) // 2
            middles = plan.offsets[halved] + halves - halves % multiple * (halves > multiple)
            batches = Batches(
                Plan(plan.indices, np.insert(plan.offsets, halved + 1, middles)),
                np.insert(batches.runs, halved + 1, batches.runs[halved]),
                np.insert(batches.when, halved + 1, batches.when[halved]),
                self.checked,
            )
        return batches.without_singles()

    def without_singles(self) -> Batches:
        """With edges moved so that no batch holds one item, in each run that has items enough.

        A batch that changes becomes a pair or a part of what it was, so the limits still hold.
        """
        singles = np.flatnonzero((self.plan.sizes == 1) & (self.runs != NO_TRADING))
        if not len(singles):
            return self
        starts = np.flatnonzero(np.diff(self.runs, prepend=-2, append=-2))
        offsets = self.plan.offsets.copy()
        for run in np.unique(starts.searchsorted(singles, "right")):
            edges = offsets[starts[run - 1] : starts[run] + 1]
            pairs = 2 * np.arange(len(edges))
            spare = edges - pairs  # every batch has two items if this never falls
            if spare[-1] >= spare[0]:
                edges[:] = np.minimum(np.maximum.accumulate(spare), spare[-1]) + pairs
        return replace(self, plan=Plan(self.plan.indices, offsets), checked=False)
