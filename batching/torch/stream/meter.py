"""The meter that a stream's loader keeps."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, columns, offsets_of
from ...core.cost import Cost
from ...core.plan import Plan
from ...meter.counting import Reading
from ...meter.loader import LoaderMeter, uneven_tally
from ...meter.measurement import Measurement, summarise
from .workers import Receipt

_REMEMBERED = 100_000  # batches, as a stream may never end


class _Seen(NamedTuple):
    round: int
    step: int
    rank: int
    lengths: Floats
    reading: Reading | None


class StreamMeter(LoaderMeter):
    """Measures all ranks' batches, since the pass began or was resumed."""

    def __init__(self, cost: Cost) -> None:
        super().__init__(cost)
        self._cost = cost
        self.begin()

    def begin(self) -> None:
        """Start a pass."""
        self._seen: deque[_Seen] = deque(maxlen=_REMEMBERED)
        self._rounds = 0
        self._optimiser_steps = 0
        self._world_size = 1

    def add_round(self, by_rank: list[Receipt | None], own: int, ends_step: bool) -> None:
        """Count one batch on each rank, of which this process is ``own``."""
        for rank, receipt in enumerate(by_rank):
            if receipt and receipt.result.shapes:
                by_column = [column.tolist() for column in columns(receipt.lengths)]
                reading = self._read(by_column, receipt.result.shapes, self._cost, rank == own)
                place = (self._rounds, self._optimiser_steps, rank)
                self._seen.append(_Seen(*place, receipt.lengths, reading))
        self._rounds += 1
        self._optimiser_steps += ends_step
        self._world_size = len(by_rank)

    def _figures(self) -> tuple[Measurement, bool]:
        lengths = [seen.lengths for seen in self._seen]
        drawn = np.concatenate(lengths or [np.zeros(0)])
        batches = Plan(np.arange(len(drawn)), offsets_of(list(map(len, lengths))))
        batches = batches.in_steps(1, 1, self._cost)
        counted = self._count(drawn, batches, [seen.reading for seen in self._seen if seen.reading])
        drawn, batches = counted or (drawn, batches)

        steps = np.array([seen.step for seen in self._seen])
        ranks = np.array([seen.rank for seen in self._seen])
        tally = uneven_tally(drawn, batches, steps, ranks, self._world_size)
        tally = replace(tally, rounds=len({seen.round for seen in self._seen}), plan=None)
        return summarise([tally], 0, None), counted is not None
