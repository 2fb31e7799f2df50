"""The optimiser steps of a pass over a plan, and each batch's weight in the loss."""

from __future__ import annotations

from collections.abc import Iterator

from ..core.arrays import Floats, Indices
from ..core.plan import Plan


class StepTable:
    """A round is one batch on each rank, and a step is ``plan.accumulate`` rounds.

    Args:
        plan: All ranks' batches.
        whole_epoch: The same, unless part of the epoch ran on other hardware.
        counts: Each item's tokens or frames, if the loss is a mean over those.
        counted_before: The trainer's count of batches at round 0. It may make the first step short.
    """

    def __init__(
        self, plan: Plan, whole_epoch: Plan, counts: Floats | None, counted_before: int
    ) -> None:
        self.plan = plan
        self.rounds = len(plan) // plan.world_size
        self._counts = counts
        self._offset = counted_before % plan.accumulate
        total = self._count(whole_epoch.indices)
        self._mean_count = total * plan.accumulate / len(whole_epoch)  # of a step on one rank

    def steps_from(self, start: int) -> Iterator[range]:
        """The rounds of each step, from round ``start`` on."""
        accumulate = self.plan.accumulate
        while start < self.rounds:
            end = start + accumulate - (start + self._offset) % accumulate
            yield range(start, min(end, self.rounds))
            start = end

    def share(self, indices: list[int]) -> float:
        """The weight of a batch of these items."""
        return self._count(indices) / self._mean_count if self._mean_count else 0.0

    def _count(self, indices: Indices | list[int]) -> float:
        return len(indices) if self._counts is None else float(self._counts[indices].sum())
