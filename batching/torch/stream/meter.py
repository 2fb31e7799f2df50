"""The meter that a stream's loader keeps."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, offsets_of
from ...core.cost import Cost
from ...core.plan import Plan
from ...meter.counting.gauge import Gauge, Reading
from ...meter.counting.meter import LoaderMeter, uneven_tally
from ...meter.measurement import Tally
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

    def __init__(self, cost: Cost, gauge: Gauge) -> None:
        super().__init__(gauge)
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
            if receipt and receipt.note.shapes:
                reading = self._read(receipt.lengths, receipt.note.shapes, self._cost, rank == own)
                place = (self._rounds, self._optimiser_steps, rank)
                self._seen.append(_Seen(*place, receipt.lengths, reading))
        self._rounds += 1
        self._optimiser_steps += ends_step
        self._world_size = len(by_rank)

    def _tally(self) -> Tally:
        if not self._seen:
            return replace(Tally.of(np.zeros(0), Plan(np.zeros(0, int), offsets_of([]))), plan=None)
        rounds, steps, ranks, lengths, readings = zip(*self._seen, strict=True)
        drawn = np.concatenate(lengths)
        plan = Plan(np.arange(len(drawn)), offsets_of(list(map(len, lengths))))
        plan = plan.in_steps(1, 1, self._cost)
        drawn, plan = self._as_counted(drawn, plan, dict(enumerate(readings)))
        tally = uneven_tally(drawn, plan, np.array(steps), np.array(ranks), self._world_size)
        return replace(tally, rounds=len(set(rounds)), plan=None)
