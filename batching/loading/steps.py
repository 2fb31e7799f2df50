"""The optimiser steps of a pass over a plan, and each batch's share of its step's loss."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..core.arrays import Floats
from ..core.plan import Plan


class StepTable:
    """A round is one batch on each rank, and a step is ``plan.accumulate`` rounds.

    Args:
        plan: All ranks' batches.
        rank: This process's.
        counts: Each item's tokens or frames, if the loss is a mean over those.
        counted_before: The trainer's count of batches at round 0. It may make the first step short.
    """

    def __init__(self, plan: Plan, rank: int, counts: Floats | None, counted_before: int) -> None:
        self.plan = plan
        self.rounds = len(plan) // plan.world_size
        self._rank = rank
        self._counts = counts
        self._offset = counted_before % plan.accumulate

        # What each batch's loss is a mean over, with a row for each round.
        terms = plan.sizes if counts is None else plan.reduce(np.add, counts)
        terms = terms.astype(float).reshape(self.rounds, plan.world_size)
        steps = (np.arange(self.rounds) + self._offset) // plan.accumulate

        # As lists, since NumPy is slow on single numbers.
        self._own_terms: list[float] = terms[:, rank].tolist()
        self._totals: list[float] = np.bincount(steps, terms.sum(axis=1)).tolist()

    def steps_from(self, start: int) -> Iterator[range]:
        """The rounds of each step, from round ``start`` on."""
        while start < self.rounds:
            end = (self._step_of(start) + 1) * self.plan.accumulate - self._offset
            yield range(start, min(end, self.rounds))
            start = end

    def share(self, round_: int) -> float:
        """This rank's batch's part of its step's loss, times the number of ranks."""
        total = self._totals[self._step_of(round_)]
        return self._own_terms[round_] * self.plan.world_size / total if total else 0.0

    def lose(self, round_: int, rank: int, indices: list[int], rescale: bool) -> None:
        """Take items out of a batch. With ``rescale`` the step's other items make up for them."""
        lost = len(indices) if self._counts is None else float(self._counts[indices].sum())
        if rank == self._rank:
            self._own_terms[round_] -= lost
        if rescale:
            self._totals[self._step_of(round_)] -= lost

    def _step_of(self, round_: int) -> int:
        return (round_ + self._offset) // self.plan.accumulate
