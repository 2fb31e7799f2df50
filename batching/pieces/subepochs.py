"""Splitting a long epoch into short ones."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.arrays import Indices, offsets_of
from ..core.checks import check_int
from ..core.random import RandomSource
from ..core.select import Selector, Slots, within

_STREAM = 4


class SubEpochs(Selector):
    """Make each pass a part of the corpus. Pass it in ``using=[...]``.

    Epochs ``0`` to ``parts - 1`` together hold each item once, and so do the next ``parts``, split
    anew. Every part has the lengths of the whole.

    Args:
        parts: The number of passes that cover the corpus.
    """

    stage = 3

    def __init__(self, parts: int) -> None:
        self._parts = check_int("parts", parts)

    def select(self, slots: Slots, seed: int) -> Slots:
        """One slot for every ``parts`` neighbours in length."""
        parts, cells = self._parts, slots.cells(np.arange(len(slots.ceilings)))
        if max(map(len, cells)) < parts:
            raise ValueError(f"{max(map(len, cells))} items cannot fill {parts} sub-epochs")
        order = np.concatenate(cells)
        sizes = np.concatenate([np.diff([*range(0, len(c), parts), len(c)]) for c in cells])
        starts = offsets_of(sizes)[:-1]

        def fill(epoch: int) -> Indices:
            cycle, part = divmod(epoch, parts)
            phases = RandomSource(seed, _STREAM, cycle).uniform(len(sizes)) * parts
            turns = (phases.astype(np.int64) + part) % parts
            chosen = order[starts + np.minimum(turns, sizes - 1)]
            return np.where(turns < sizes, within(slots.items(cycle), chosen), -1)

        return replace(slots.merged(order, sizes, fill), optional=np.flatnonzero(sizes < parts))

    def to_json(self) -> dict[str, Any]:
        """The number of parts."""
        return {"parts": self._parts}
