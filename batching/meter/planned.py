"""The meter of a sampler's loader."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..core.arrays import Floats, Indices, columns, offsets_of
from ..core.cost import Cost
from ..core.plan import Plan
from .counting import Reading
from .live import REMEMBERED_EPOCHS
from .loader import LoaderMeter, uneven_tally
from .measurement import Measurement, Tally, summarise
from .shapes import Shapes

_READ_AT_ONCE = 64  # batches


class PlanMeter(LoaderMeter):
    """Covers all ranks, with no message between them: the plan has the other ranks' batches.

    Attributes:
        plan: All ranks' batches in the running pass.
        rounds: How many of them each rank has been given.
    """

    def __init__(self, lengths: Floats, cost: Cost) -> None:
        super().__init__(cost)
        self._lengths = lengths
        self._columns = columns(lengths)
        self._past: list[Plan] = []
        self._was_read = False
        self.begin(Plan(np.zeros(0, int), np.zeros(1, int)), 0)

    def begin(self, plan: Plan, rounds: int, earlier: Indices | None = None) -> None:
        """Start a pass over ``plan``, of which each rank has had ``rounds`` batches already.

        ``earlier`` are the items that this epoch has had on other hardware or limits.
        """
        # Past epochs take memory, and only the repeat rate of a meter that is read needs them.
        if self._was_read and (past := self._plan()):
            self._past = [*self._past, past][1 - REMEMBERED_EPOCHS :]
        self.plan = plan
        self.rounds = rounds
        self._earlier = earlier
        self._readings: dict[int, Reading] = {}
        self._waiting: list[tuple[int, list[int], Shapes | None, bool]] = []
        self._lost: dict[int, list[int]] = {}

    def see(self, number: int, indices: list[int], shapes: Shapes | None, own: bool) -> None:
        """Count the plan's batch ``number``, which holds these items and may be this rank's."""
        self._waiting.append((number, indices, shapes, own))
        # Collating empties the CPU's caches, so reading many batches at once is far quicker.
        if len(self._waiting) >= _READ_AT_ONCE or not self._budget_check.can_wait:
            self._catch_up()

    def latest_padding(self) -> float:
        """The share of padding in this rank's latest batch."""
        self._catch_up()
        return super().latest_padding()

    def lose(self, number: int, indices: list[int]) -> None:
        """Take items that could not be loaded out of the plan's batch ``number``."""
        self._lost[number] = indices

    def _catch_up(self) -> None:
        waiting, self._waiting = self._waiting, []
        for number, indices, shapes, own in waiting:
            by_column = [column[indices].tolist() for column in self._columns]
            reading = self._read(by_column, shapes, self.plan.cost, own)
            if reading:
                self._readings[number] = reading

    def _figures(self) -> tuple[Measurement, bool]:
        self._catch_up()
        self._was_read = True
        given = self._given()
        plan = self._plan()
        numbers = np.flatnonzero(given.sizes)
        readings = [self._readings[n] for n in numbers.tolist() if n in self._readings]
        drawn = self._lengths[plan.indices]
        batches = Plan(np.arange(len(drawn)), plan.offsets)
        batches = batches.in_steps(plan.world_size, plan.accumulate, plan.cost)
        counted = self._count(drawn, batches, readings)
        drawn, batches = counted or (drawn, batches)

        if len(plan) == len(given):
            tally = Tally.of(drawn, batches)
        else:
            rounds, ranks = np.divmod(numbers, given.world_size)
            tally = uneven_tally(
                drawn, batches, rounds // given.accumulate, ranks, given.world_size
            )
            tally = replace(tally, rounds=len(np.unique(rounds)))
        figures = summarise([replace(tally, plan=plan)], len(self._lengths), None, self._past)
        if self._earlier is not None:
            covered = np.union1d(self._earlier, plan.indices)
            figures = replace(figures, missing=len(self._lengths) - len(covered))
        return figures, counted is not None

    def _given(self) -> Plan:
        """The batches so far, without their lost items. Some may then be empty."""
        given = self.plan[: self.rounds * self.plan.world_size]
        if self._lost:
            kept = np.ones(len(given.indices), bool)
            for number, indices in self._lost.items():
                batch = slice(given.offsets[number], given.offsets[number + 1])
                kept[batch] = ~np.isin(given.indices[batch], indices)
            given = Plan(given.indices[kept], offsets_of(kept.astype(np.int64))[given.offsets])
        return given.in_steps(self.plan.world_size, self.plan.accumulate, self.plan.cost)

    def _plan(self) -> Plan:
        given = self._given()
        return given if given.sizes.all() else given.take(np.flatnonzero(given.sizes))
