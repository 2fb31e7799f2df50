"""The scheduler that draws each optimiser step's items first, and then splits them into batches."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ...core import pairs
from ...core.apart import check_apart, check_room, swap_apart
from ...core.arrays import Floats, Indices, blocks, columns, offsets_of, sort_by, sort_rows_by
from ...core.balance import take_turns
from ...core.checks import NotGiven, warn_user
from ...core.cut import Cutter, SumLimit
from ...core.errors import UnevenRanks
from ...core.items import Items
from ...core.options import DataOptions, HardwareOptions
from ...core.plan import Plan
from ...core.scheduler import Schedule, Scheduler
from ...core.selection import Selection
from ...core.strategy import Strategy
from .split import SortedSteps, split_sums

_DRAW = 0  # the random stream; 3 and up are the pieces'


@dataclass(frozen=True)
class StepStrategy(Strategy):
    """How `StepsFirst` draws its steps."""

    name = "steps"
    step_size: int = 0
    stratify: bool = True

    @property
    def features(self) -> set[str]:
        """Its names in the table of refused pairs."""
        return {pairs.STEPS} if self.stratify else {pairs.STEPS, pairs.UNSTRATIFIED}


class StepsFirst(Scheduler):
    """Makes optimiser steps, which do not depend on the hardware, then batches from them."""

    needs_accumulation = keeps_steps = True

    def __init__(self, data: DataOptions, hardware: HardwareOptions, selection: Selection) -> None:
        super().__init__(data, hardware, selection)
        self._strategy = cast(StepStrategy, data.strategy)
        size, most, fewest = (
            self._strategy.step_size,
            len(selection.ceilings),
            len(selection.certain),
        )
        self._steps = fewest // size if data.drop_last else -(-most // size)
        if not self._steps:
            raise ValueError(
                f"drop_last would leave out all {most:,} items: lower step_size={size} or keep them"
            )
        if data.drop_last:
            most = fewest = self._steps * size
        self._sizes = range(fewest // self._steps, -(-most // self._steps) + 1)
        if (places := selection.ceilings).strict:
            ids = places.ids_at(np.arange(len(places)))
            check_room(cast(Indices, places.labels), ids, self._steps, "steps")
        self._bounds = _bounds(data.lengths, selection.drawable)
        self._worst = self._as_rows(self._worst_step(len(selection.ceilings) - fewest))
        self.hardware = replace(hardware, steps=replace(hardware.steps, accumulate=self._rounds()))
        self.count = self._steps * self.hardware.step_batches
        self._pointless = self.hardware.step_batches == 1
        if not all(
            isinstance(x, NotGiven) for x in (hardware.world_size, hardware.steps.accumulate)
        ):
            self._warn_if_pointless()  # otherwise a loader may still bring ranks or accumulation

    def epoch(self, number: int) -> Schedule:
        """The whole of an epoch."""
        self._warn_if_pointless()
        items, steps = self.selection.of_epoch(number), self._steps
        random = self._random(number, _DRAW)
        order = random.permutation(len(items))
        order = order[: steps * self._strategy.step_size] if self.data.drop_last else order
        if self.sorts(number):
            order, sizes = (
                _longest_first(items, order)[::-1],
                np.bincount(np.arange(len(order)) % steps),
            )
            return self._apart(
                items, Plan(order, offsets_of(sizes)), order, [0, len(order)], number
            )
        order = _longest_first(items, order) if self._strategy.stratify else order
        # Each row is a band, and gives one item to each step. Gaps in the last make steps shorter.
        lots = random.uniform(len(order) + -len(order) % steps)
        bands = np.arange(len(lots)).reshape(-1, steps)
        sort_rows_by(lots, bands)
        drawn = len(order) > bands.T
        plan = Plan(order[bands.T[drawn]], offsets_of(drawn.sum(axis=1)))
        edges = range(0, len(order), steps) if self._strategy.stratify else [0]
        return self._apart(items, plan, order, [*edges, len(order)], number)

    def _apart(
        self, items: Items, steps: Plan, order: Indices, bands: list[int], number: int
    ) -> Schedule:
        """The schedule of these steps, after swaps within ``bands`` have parted equal labels."""
        if items.labels is not None:
            steps = swap_apart(steps, items.labels, order, np.array(bands), None, items.strict)
            if items.strict:
                check_apart(steps, items.labels[steps.indices], number)
        return self._split(items.ids_at(steps.indices), steps.sizes)

    def rest(self, number: int, restart: int, left: Plan, method: int) -> Schedule:
        """The same steps in new batches. What is left of a broken step makes a smaller one."""
        before, batches = left.world_size * left.accumulate, self.hardware.step_batches
        edges = np.union1d(0, left.offsets[len(left) % before :: before])
        ids, sizes = left.indices, np.diff(edges)
        if len(sizes) and (missing := batches - int(sizes[0])) > 0:
            # One item a batch always fits, so later steps lend what it lacks for that.
            lent = np.diff(np.minimum(offsets_of(sizes[1:] - batches), missing))
            if lent.sum() < missing:
                raise UnevenRanks(
                    f"no plan gives every rank the same number of batches: the {sizes[0]:,} items "
                    f"left in a step of epoch {number} cannot fill {batches} batches; resume on "
                    "fewer ranks, or from a state that was saved at the end of a step"
                )
            steps = np.repeat(np.arange(len(sizes)), sizes)
            steps[np.arange(len(ids)) < (edges[:-1] + np.append(0, lent))[steps]] = 0
            ids, sizes = ids[steps.argsort(kind="stable")], np.bincount(steps)
        return self._split(ids, sizes)

    def _split(self, ids: Indices, sizes: Indices) -> Schedule:
        """The schedule of steps that take the next ``sizes`` of the items ``ids`` in turn."""
        hardware, starts = self.hardware, offsets_of(sizes)[:-1]
        ranks, rounds, batches = (
            hardware.world_size,
            hardware.steps.accumulate,
            hardware.step_batches,
        )
        indices, counts = np.empty_like(ids), np.empty((len(sizes), batches), np.int64)
        for size in np.unique(sizes).tolist():
            alike = np.flatnonzero(sizes == size)
            for block in blocks(len(alike), 1 + (1 << 18) // size):
                places = starts[alike[block], None] + np.arange(size)
                steps, groups = self._sorted(ids[places])
                labels, times = self._labels(self._bounds[steps], groups, rounds)
                if not np.isfinite(times).all():  # none is longer than the worst, which fits
                    labels[np.isinf(times)] = self._worst_labels(size, rounds)[0]
                indices[places] = np.take_along_axis(steps, labels.argsort(kind="stable"), axis=1)
                labels += batches * np.arange(len(labels))[:, None]
                counts[alike[block]] = np.bincount(labels.ravel()).reshape(-1, batches)
        order = take_turns(np.arange(counts.size).reshape(-1, rounds, ranks)).ravel()
        plan = Plan(indices, offsets_of(counts.ravel())).in_steps(1, 1, hardware.cost)
        return Schedule(plan, order, hardware, self.method)

    def _sorted(self, steps: Indices) -> tuple[Indices, Indices | None]:
        """Each row of item ids by group and from long to short; and their groups, if any."""
        sort_rows_by(columns(self.data.lengths)[0], steps)
        steps, items = steps[:, ::-1], self.selection.items
        if items.groups is None:
            return steps, None
        groups = cast(Indices, items.with_ids(steps.ravel()).groups).reshape(steps.shape)
        order = groups.argsort(kind="stable")
        return np.take_along_axis(steps, order, axis=1), np.take_along_axis(groups, order, axis=1)

    def _steps_of(self, lengths: Floats, groups: Indices | None) -> SortedSteps:
        cost, (count, size) = self.hardware.cost, lengths.shape[:2]
        flat = lengths.reshape(count * size, *lengths.shape[2:])
        cutter = Cutter(cost, flat, 1)
        most = np.minimum(cutter.capacity.astype(np.int64), size)
        for limit in cutter.sums:
            most = np.minimum(most, limit.sizes_from(np.arange(len(flat))))
        ends = np.full((count, size), size)
        if groups is not None:
            ends[:, :-1] = np.where(np.diff(groups), np.arange(1, size), size)
        reach = np.minimum(np.arange(size) + most.reshape(count, size), ends)
        reach = np.minimum.accumulate(reach[:, ::-1], axis=1)[:, ::-1].copy()
        costs = cost.work(cost.widths(columns(flat)[0])).reshape(count, size)
        return SortedSteps(costs, reach, cost.budget().padded)

    def _labels(
        self, lengths: Floats, groups: Indices | None, rounds: int
    ) -> tuple[Indices, Floats]:
        """Each item's batch within its step, and a time that is infinite for steps that fail."""
        steps, ranks, cost = (
            self._steps_of(lengths, groups),
            self.hardware.world_size,
            self.hardware.cost,
        )
        if steps.padded or groups is not None or any(cost.budgets[1:]):
            return steps.split(ranks, rounds)
        limit = SumLimit(steps.costs, cost.budget().limit, exact_pairs=False)
        most = cost.batch_size or lengths.shape[1]
        labels, times = split_sums(limit.units, limit.limit, most, ranks, rounds)
        if (failed := np.isinf(times)).any():
            labels[failed], times[failed] = self._steps_of(lengths[failed], None).split(
                ranks, rounds
            )
        return labels, times

    def _worst_step(self, removed: int) -> Floats:
        """For each place in a step, the longest that its item can be in any epoch."""
        ceilings, size = self.selection.ceilings, self._sizes[-1]
        order = _longest_first(ceilings, np.arange(len(ceilings)))
        first = columns(ceilings.lengths)[0][order]
        banded = self._strategy.stratify and not self.sorts(0)
        if ceilings.groups is None:
            return first[:: self._steps if banded else 1][:size]
        if not banded or ceilings.groups.min() < 0:
            return np.full(size, first.max())
        # Leaving items out moves the bands along, perhaps into the next group.
        starts = np.arange(size) * self._steps
        return np.array([first[start : start + self._steps + removed].max() for start in starts])

    def _worst_labels(self, size: int, rounds: int) -> tuple[Indices, Floats]:
        return self._labels(self._worst[None, :size], None, rounds)

    def _as_rows(self, first: Floats) -> Floats:
        """The bounds of items with these lengths in the first column."""
        if self._bounds.ndim == 1:
            return first
        order = sort_by(self._bounds[:, 0])
        return self._bounds[order[self._bounds[order, 0].searchsorted(first)]]

    def _rounds(self) -> int:
        """The accumulation: the one given if it fits every step, or else the least that does."""
        ranks, given = self.hardware.world_size, self.hardware.steps.accumulate
        needed = int(self._steps_of(self._worst[None], None).fewest_batches()[0])
        groups = len(self.selection.drawable.by_group())
        least = -(-min(needed + groups - 1, self._sizes[-1]) // ranks)

        def fits(rounds: int) -> bool:
            if rounds >= least or groups > 1 or rounds * ranks > self._sizes[0]:
                return rounds >= least
            return all(np.isfinite(self._worst_labels(size, rounds)[1][0]) for size in self._sizes)

        smallest = least
        while smallest > 1 and fits(smallest - 1):  # unpadded batches may pack more tightly
            smallest -= 1
        rounds = smallest if isinstance(given, NotGiven) else given
        if not fits(rounds):
            raise ValueError(
                f"accumulate={given} is too small: on {ranks} rank(s), a step of {self._sizes[-1]} "
                f"items needs accumulate={smallest} to fit the limits and any groups; or raise "
                "budget, batch_size or world_size"
            )
        if rounds * ranks > self._sizes[0]:
            raise UnevenRanks(
                f"no plan gives every rank the same number of batches: a step of {self._sizes[0]} "
                f"items cannot fill {rounds * ranks} batches (world_size={ranks} with accumulate="
                f"{rounds}); raise step_size, allow larger batches or use fewer ranks"
            )
        return rounds

    def _warn_if_pointless(self) -> None:
        if self._pointless:
            self._pointless = False
            warn_user(
                "on one rank without accumulation a step is one batch, so StepBatchSampler can "
                "save no padding: set accumulate, or use AutoBatchSampler (the strategy 'auto')"
            )


def _longest_first(items: Items, order: Indices) -> Indices:
    """These positions by group, and within a group from long to short."""
    order = sort_by(columns(items.lengths)[0], order)[::-1]
    return order if items.groups is None else order[items.groups[order].argsort(kind="stable")]


def _bounds(lengths: Floats, drawable: Items) -> Floats:
    """The lengths, with each later column raised to the most of any item that is no longer.

    The first column alone then decides whether a batch fits.
    """
    if lengths.ndim == 1:
        return lengths
    rows = drawable.lengths[drawable.by_first_column.ascending]
    places = (rows[:, 0].searchsorted(lengths[:, 0], "right") - 1).clip(0)
    return np.maximum.accumulate(rows)[places]
