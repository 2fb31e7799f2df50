"""Batches whose number and order are not final yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Floats, Indices, offsets_of
from .plan import Plan


@dataclass(frozen=True)
class Draft:
    """Batches, with what the later stages need to know of each.

    Attributes:
        plan: The batches, run after run.
        runs: The number of each batch's run, such as a bucket. The batches of one run may trade
            items. It is -1 where they may not, because some pair would not fit.
        when: How far into the epoch the strategy wants a batch, from 0 to 1.
    """

    plan: Plan
    runs: Indices
    when: Floats

    def __len__(self) -> int:
        return len(self.plan)

    @classmethod
    def join(cls, drafts: Sequence[Draft]) -> Draft:
        """One draft with the batches of all."""
        if len(drafts) == 1:
            return drafts[0]
        indices = np.concatenate([draft.plan.indices for draft in drafts])
        runs = [np.where(d.runs < 0, -1, d.runs * len(drafts) + n) for n, d in enumerate(drafts)]
        return cls(
            Plan(indices, offsets_of(np.concatenate([draft.plan.sizes for draft in drafts]))),
            np.concatenate(runs),
            np.concatenate([draft.when for draft in drafts]),
        )

    def renamed(self, names: Indices | None) -> Draft:
        """With ``names[i]`` for each index ``i``. A name of -1 stands for no item."""
        if names is None:
            return self
        indices = names[self.plan.indices]
        if indices.min() >= 0:
            return replace(self, plan=Plan(indices, self.plan.offsets))
        sizes = self.plan.reduce(np.add, (names >= 0).astype(np.int64))
        kept = sizes > 0
        plan = Plan(indices[indices >= 0], offsets_of(sizes[kept]))
        return Draft(plan, self.runs[kept], self.when[kept])

    def split(self, count: int, lengths: Floats) -> Draft:
        """With the fullest batches halved until there are ``count``; among equals, the longest."""
        draft = self
        while (missing := count - len(draft)) > 0:
            plan, sizes = draft.plan, draft.plan.sizes
            least = max(np.sort(sizes)[-min(missing, len(sizes))], sizes.max() // 2 + 1)
            fullest = np.flatnonzero(sizes >= least)
            longest = plan.take(fullest).reduce(np.maximum, lengths)
            # A batch of three can only be halved with help from another in its run.
            helped = (sizes[fullest] > 3) | _every_second(draft.runs[fullest])
            halved = np.sort(fullest[np.lexsort((longest, helped, sizes[fullest]))[-missing:]])
            middles = plan.offsets[halved] + (sizes[halved] + 1) // 2
            draft = Draft(
                Plan(plan.indices, np.insert(plan.offsets, halved + 1, middles)),
                np.insert(draft.runs, halved + 1, draft.runs[halved]),
                np.insert(draft.when, halved + 1, draft.when[halved]),
            )
        return draft.without_singles()

    def without_singles(self) -> Draft:
        """With edges moved so that no batch holds one item, in each run that has items enough.

        A batch that changes becomes a pair or a part of what it was, so the limits still hold.
        """
        singles = np.flatnonzero((self.plan.sizes == 1) & (self.runs >= 0))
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
        return replace(self, plan=Plan(self.plan.indices, offsets))


def _every_second(runs: Indices) -> Indices:
    """True for the second, fourth, ... entry of each run."""
    places = np.arange(len(runs))
    starts = np.maximum.accumulate(np.where(np.diff(runs, prepend=-2), places, 0))
    return (places - starts) % 2 == 1
