"""From the items of optimiser steps to their batches, under a sampler's limits."""

from __future__ import annotations

from typing import cast

import numpy as np

from ...core.arrays import Floats, Indices, blocks, columns, offsets_of, sort_by, sort_rows_by
from ...core.balance import take_turns
from ...core.cut import Cutter, SumLimit
from ...core.items import Items
from ...core.options import HardwareOptions
from ...core.plan import Plan
from ...core.selection import Selection
from .split import SortedSteps, split_sums

_ITEMS_AT_ONCE = 1 << 18


class Splitter:
    """Splits steps. A table of steps has a row for each, and all have the same size."""

    def __init__(self, lengths: Floats, selection: Selection, hardware: HardwareOptions) -> None:
        self.ranks = hardware.world_size
        self._cost = hardware.cost
        self._items = selection.items
        self._first_column = columns(lengths)[0]
        self._bounds = _bounds(lengths, selection.drawable)

    def split(
        self, ids: Indices, sizes: Indices, rounds: int, worst: Floats
    ) -> tuple[Plan, Indices]:
        """The batches of steps that take the next ``sizes`` of ``ids`` in turn, and their order."""
        batches = self.ranks * rounds
        starts = offsets_of(sizes)[:-1]
        indices = np.empty_like(ids)
        batch_sizes = np.empty((len(sizes), batches), np.int64)
        for size in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == size)
            for block in blocks(len(alike), 1 + _ITEMS_AT_ONCE // size):
                positions = starts[alike[block], None] + np.arange(size)
                steps, groups = self._sorted(ids[positions])
                numbers, times = self._assign(self._bounds[steps], groups, rounds)
                # The search can miss. No item is longer than in the worst step, whose split fits.
                if np.isinf(times).any():
                    numbers[np.isinf(times)] = self._assign(worst[None, :size], None, rounds)[0]

                by_batch = numbers.argsort(kind="stable")
                indices[positions] = np.take_along_axis(steps, by_batch, axis=1)
                numbers += batches * np.arange(len(numbers))[:, None]
                batch_sizes[alike[block]] = np.bincount(numbers.ravel()).reshape(-1, batches)
        plan = Plan(indices, offsets_of(batch_sizes.ravel())).in_steps(1, 1, self._cost)
        return plan, take_turns(np.arange(len(plan)).reshape(-1, rounds, self.ranks)).ravel()

    def fewest_batches(self, step: Floats) -> int:
        """The number of batches that a step of these lengths needs, if cut in their order."""
        return int(self._priced(step[None], None).fewest_batches()[0])

    def fits(self, step: Floats, rounds: int) -> bool:
        """Whether the search splits a step of these lengths within the limits."""
        _, times = self._assign(step[None], None, rounds)
        return bool(np.isfinite(times[0]))

    def bounds_for(self, first_column: Floats) -> Floats:
        """Upper bounds on all lengths of the items whose first is at most as given."""
        if self._bounds.ndim == 1:
            return first_column
        order = sort_by(self._bounds[:, 0])
        # A slot that is shared with other groups may be longer than any item here.
        ranks = self._bounds[order, 0].searchsorted(first_column).clip(max=len(order) - 1)
        return self._bounds[order[ranks]]

    def _sorted(self, steps: Indices) -> tuple[Indices, Indices | None]:
        """Each row of item ids by group and from long to short; and their groups, if any."""
        sort_rows_by(self._first_column, steps)
        steps = steps[:, ::-1]
        if self._items.groups is None:
            return steps, None
        groups = cast(Indices, self._items.with_ids(steps.ravel()).groups).reshape(steps.shape)
        order = groups.argsort(kind="stable")
        return np.take_along_axis(steps, order, axis=1), np.take_along_axis(groups, order, axis=1)

    def _priced(self, lengths: Floats, groups: Indices | None) -> SortedSteps:
        """The steps with each item's cost, and the furthest end of a batch that starts with it."""
        count, size = lengths.shape[:2]
        flat = lengths.reshape(count * size, *lengths.shape[2:])
        cutter = Cutter(self._cost, flat, exact_pairs=False)  # as `split_sums` counts
        most = np.minimum(cutter.capacity.astype(np.int64), size)
        for limit in cutter.sums:
            most = np.minimum(most, limit.sizes_from(np.arange(len(flat))))

        # A batch ends with its step or its group, and no later than one that starts within it.
        ends = np.full((count, size), size)
        if groups is not None:
            ends[:, :-1] = np.where(np.diff(groups), np.arange(1, size), size)
        reach = np.minimum(np.arange(size) + most.reshape(count, size), ends)
        reach = np.minimum.accumulate(reach[:, ::-1], axis=1)[:, ::-1].copy()

        budget = self._cost.budget()
        costs = budget.cost(flat if budget.item_cost else columns(flat)[0])
        return SortedSteps(costs.reshape(count, size), reach, budget.padded)

    def _assign(
        self, lengths: Floats, groups: Indices | None, rounds: int
    ) -> tuple[Indices, Floats]:
        """Each item's batch within its step, and a time that is infinite for steps that fail."""
        steps = self._priced(lengths, groups)
        if steps.padded or groups is not None or any(self._cost.budgets[1:]):
            return steps.split(self.ranks, rounds)

        # Without padding, a batch's items need not be neighbours in length.
        limit = SumLimit(steps.costs, self._cost.budget().limit, exact_pairs=False)
        most = self._cost.batch_size or lengths.shape[1]
        numbers, times = split_sums(limit.units, limit.limit, most, self.ranks, rounds)
        failed = np.isinf(times)
        if failed.any():
            in_order = self._priced(lengths[failed], None)
            numbers[failed], times[failed] = in_order.split(self.ranks, rounds)
        return numbers, times


def _bounds(lengths: Floats, drawable: Items) -> Floats:
    """Lengths of which the first column alone decides whether a batch fits.

    For each item, the other columns are replaced by their maximum over all items whose first
    length is at most its own.
    """
    if lengths.ndim == 1:
        return lengths
    rows = drawable.lengths[drawable.by_first_column.ascending]
    ranks = (rows[:, 0].searchsorted(lengths[:, 0], "right") - 1).clip(0)
    return np.maximum.accumulate(rows)[ranks]
