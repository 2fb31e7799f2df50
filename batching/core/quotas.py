"""Which items ``drop_last`` leaves out, so that every batch of every group is full."""

from __future__ import annotations

import numpy as np

from .items import Items
from .random import RandomSource
from .selection import Selection


class Quotas:
    """The number of full batches of each group.

    Attributes:
        count: The most batches that all groups fill in every epoch, in whole steps.
    """

    def __init__(self, selection: Selection, step_batches: int) -> None:
        self._items, self._size = selection.items, selection.items.cost.batch_size or 1
        certain, groups = selection.certain.by_group(), selection.drawable.by_group()
        self._full = {group: len(certain.get(group, ())) // self._size for group in groups}
        self.count = (most := sum(self._full.values())) - most % step_batches
        for group, items in groups.items():
            if not self._full[group] or not self.count:
                whose = "" if items.groups is None else f" in the group of item {items.ids_at(0)}"
                raise ValueError(
                    f"drop_last would leave out all {len(items):,} items{whose}: a step takes "
                    f"{step_batches} batch(es) of {self._size}; lower batch_size or keep them all"
                )

    def choose(self, items: Items, count: int, random: RandomSource) -> Items:
        """A random choice of the items that fills at most ``count`` batches."""
        quotas = dict(self._full)
        if count < len(quotas):  # the groups take turns to sit an epoch out
            chosen = random.shuffled(np.repeat(list(quotas), list(quotas.values())))[:count]
            quotas = dict(enumerate(np.bincount(chosen, minlength=max(quotas) + 1).tolist()))
        for _ in range(sum(quotas.values()) - count):
            quotas[max(quotas, key=quotas.__getitem__)] -= 1
        kept = [
            random.shuffled(part.ids_at(np.arange(len(part))))[: quotas[group] * self._size]
            for group, part in items.by_group().items()
        ]
        return self._items.with_ids(np.sort(np.concatenate(kept)))
