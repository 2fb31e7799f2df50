"""The meter that a loader keeps."""

from __future__ import annotations

import numpy as np

from ..core.arrays import Floats
from ..core.cost import Cost
from ..core.plan import Plan
from ..meter import PaddingMeter
from ..meter.measurement import Tally
from .row_cost import RowShapes


class PlanMeter(PaddingMeter):
    """Reads all ranks' batches off the plan, and only when asked, so a step pays nothing.

    Attributes:
        plan: All ranks' batches in the running pass.
        rounds: How many of them each rank has been given.
        row_shapes: Their shapes, if the collate function deals them into rows.
    """

    def __init__(self, lengths: Floats) -> None:
        super().__init__()
        self._lengths = self._table = lengths
        self.plan, self.rounds, self._read = Plan(np.zeros(0, int), np.zeros(1, int)), 0, False
        self.row_shapes = RowShapes()

    def begin(self, plan: Plan, rounds: int) -> None:
        """Start a pass over ``plan``, of which each rank has had ``rounds`` batches already."""
        if self._read:  # or nobody needs the past epochs, which take memory
            self.next_epoch()
        self.plan, self.rounds = plan, rounds
        self.row_shapes = RowShapes()

    @property
    def cost(self) -> Cost:
        """What prices the batches of the running pass."""
        return self.row_shapes.pricing(self.plan.cost, self._table)

    def _plan(self) -> Plan:
        plan = self.plan
        given = plan[: self.rounds * plan.world_size]
        return given.in_steps(plan.world_size, plan.accumulate, self.cost)

    def _tally(self) -> Tally:
        self._read = True
        return Tally.of(self._table, self._plan())
