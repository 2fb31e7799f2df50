"""Which items ``drop_last`` leaves out, so that every batch of every group is full."""

from __future__ import annotations

import numpy as np

from .errors import Refusal
from .items import Items
from .random import RandomSource
from .selection import Selection


class Quotas:
    """The number of full batches of each group.

    Attributes:
        count: The most batches that all groups fill in every epoch, in whole steps.
    """

    def __init__(self, selection: Selection, step_batches: int) -> None:
        self._items = selection.items
        self._size = selection.items.cost.batch_size or 1
        groups = selection.drawable.by_group()
        certain = groups
        if selection.varies:
            certain = selection.slots.take(np.flatnonzero(selection.always_filled)).by_group()
        self._full = {group: len(certain.get(group, ())) // self._size for group in groups}
        most = sum(self._full.values())
        self.count = most - most % step_batches

        for group, items in groups.items():
            if not self._full[group] or not self.count:
                whose = "" if items.groups is None else f" in the group of item {items.ids_at(0)}"
                raise Refusal(
                    f"drop_last would leave out all {len(items):,} items{whose}, as a step takes "
                    f"{step_batches} batch(es) of {self._size}",
                    "lower batch_size or keep them all",
                )

    def choose(self, items: Items, count: int, random: RandomSource) -> Items:
        """A random choice of the items that fills at most ``count`` batches."""
        quotas = dict(self._full)
        if count < len(quotas):  # the groups take turns to sit an epoch out
            batches = np.repeat(list(quotas), list(quotas.values()))
            chosen = np.bincount(random.shuffled(batches)[:count], minlength=max(quotas) + 1)
            quotas = dict(enumerate(chosen.tolist()))
        # The largest groups give up the batches that fill no whole step.
        for _ in range(sum(quotas.values()) - count):
            quotas[max(quotas, key=quotas.__getitem__)] -= 1
        kept = [
            random.shuffled(part.ids_at(np.arange(len(part))))[: quotas[group] * self._size]
            for group, part in items.by_group().items()
        ]
        return self._items.with_ids(np.sort(np.concatenate(kept)))
