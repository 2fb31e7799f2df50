"""Keeping each machine to the items that it has cached."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..core import pairs
from ..core.arrays import sort_rows_by
from ..core.checks import check_int
from ..core.random import RandomSource
from ..core.selection import Piece, Selection

_STREAM = 5


class Local(Piece):
    """Each machine's ranks keep to one fixed part of the corpus. Pass it in ``using=[...]``.

    A cache on each machine then needs to hold only that part. The parts are alike in lengths, and
    depend on the lengths and the number of machines, not on the seed. Ranks are numbered machine
    by machine, as ``torchrun`` does.

    Args:
        machines: The number of machines. It must divide ``world_size``.
    """

    stage = 1.5

    def __init__(self, machines: int) -> None:
        self.machines = check_int("machines", machines)

    @property
    def features(self) -> set[str]:
        """Its name in the table of refused pairs. One machine is one group, and refuses nothing."""
        return {pairs.LOCAL, pairs.GROUPS} if self.machines > 1 else {pairs.GROUPS}

    def select(self, selection: Selection, seed: int) -> Selection:
        """The same items, with each group split into one for every machine."""
        items, count = selection.items, len(selection.items)
        # Neighbours in length go to different machines, in a random order.
        turns = np.arange(count + -count % self.machines).reshape(-1, self.machines)
        sort_rows_by(RandomSource(0, _STREAM).uniform(turns.size), turns)
        groups = np.empty(count, np.int64)
        groups[items.by_group_and_length[0]] = turns.ravel()[:count] % self.machines
        groups += 0 if items.groups is None else items.groups.astype(np.int64) * self.machines
        return Selection(replace(items, groups=groups))

    def to_json(self) -> dict[str, Any]:
        """The number of machines."""
        return {"machines": self.machines}
