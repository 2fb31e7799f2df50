"""Splitting a long epoch into short ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.arrays import Indices
from ..core.checks import check_int
from ..core.random import RandomSource
from ..core.selection import Piece, Rotation, Selection

_STREAM = 4


class SubEpochs(Piece):
    """Make each pass a part of the corpus. Pass it in ``using=[...]``.

    Epochs ``0`` to ``parts - 1`` together hold each item once, and so do the next ``parts``, split
    anew. Every part has the lengths of the whole.

    Args:
        parts: The number of passes that cover the corpus.
    """

    stage = 3

    def __init__(self, parts: int) -> None:
        self._parts = check_int("parts", parts)

    def select(self, selection: Selection, seed: int) -> Selection:
        """One place for every ``parts`` neighbours in length."""
        parts, groups = self._parts, selection.sorted_by_group(np.arange(len(selection.ceilings)))
        if max(map(len, groups)) < parts:
            raise ValueError(f"{max(map(len, groups))} items cannot fill {parts} sub-epochs")
        sizes = np.concatenate([np.diff([*range(0, len(g), parts), len(g)]) for g in groups])

        def choose(epoch: int) -> tuple[int, Indices]:
            cycle, part = divmod(epoch, parts)
            phases = RandomSource(seed, _STREAM, cycle).uniform(len(sizes)) * parts
            return cycle, (phases.astype(np.int64) + part) % parts

        full = np.flatnonzero(sizes == parts)
        return Rotation(selection, np.concatenate(groups), sizes, choose, full)

    def to_json(self) -> dict[str, Any]:
        """The number of parts."""
        return {"parts": self._parts}
