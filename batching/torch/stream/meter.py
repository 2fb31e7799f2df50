"""The meter that a stream's loader keeps."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from ..._adapters.row_cost import RowShapes
from ...core.arrays import offsets_of
from ...core.cost import Cost
from ...core.plan import Plan
from ...meter import PaddingMeter
from ...meter.measurement import Tally
from .workers import Receipt

_REMEMBERED = 100_000  # batches, as a stream may never end


class StreamMeter(PaddingMeter):
    """Measures all ranks' batches. A rank without one counts as waiting."""

    def __init__(self, cost: Cost) -> None:
        super().__init__()
        self._cost = cost

    def _start(self) -> None:
        super()._start()
        self._seen: deque[tuple[int, int, int, Receipt]] = deque(maxlen=_REMEMBERED)
        self._rounds = self._optimiser_steps = self._world_size = 0

    def add_round(self, by_rank: list[Receipt | None], ends_step: bool) -> None:
        """Count one batch on each rank."""
        for rank, receipt in enumerate(by_rank):
            if receipt is not None:
                self._seen.append((self._rounds, self._optimiser_steps, rank, receipt))
        self._rounds, self._world_size = self._rounds + 1, len(by_rank)
        self._optimiser_steps += ends_step

    def _tally(self) -> Tally:
        if not self._seen:
            return replace(Tally.of(np.zeros(0), Plan(np.zeros(0, int), offsets_of([]))), plan=None)
        rounds, steps, ranks = np.array([entry[:3] for entry in self._seen]).T
        steps -= steps[0]
        batches = []
        row_shapes = RowShapes()
        for *_, receipt in self._seen:
            batches.append(receipt.lengths)
            if receipt.dealing:
                row_shapes.see(receipt.lengths, receipt.dealing)
        lengths, offsets = np.concatenate(batches), offsets_of(list(map(len, batches)))
        cost = row_shapes.pricing(self._cost, lengths)
        plan = Plan(np.arange(len(lengths)), offsets).in_steps(1, 1, cost)
        tally, busy = Tally.of(lengths, plan), np.zeros((steps[-1] + 1, self._world_size))
        np.add.at(busy, (steps, ranks), cost.prices(lengths, plan))
        whole_steps = Plan(plan.indices, offsets[steps.searchsorted(np.arange(steps[-1] + 2))])
        return replace(
            tally,
            rounds=int(rounds[-1] - rounds[0] + 1),
            optimizer_steps=int(steps[-1] + 1),
            work=np.array([tally.work[0], busy.sum(), busy.max(axis=1).sum() * self._world_size]),
            skew=Tally.of(lengths, whole_steps).skew,
            drift=Tally.of(lengths, whole_steps).drift,
            plan=None,
        )
