"""The scheduler that draws each optimiser step's items first, and then splits them into batches."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ...core import pairs
from ...core.arrays import Indices, columns, offsets_of, sort_by, sort_rows_by
from ...core.checks import NotGiven, warn_user
from ...core.corrections import SORTED_ACROSS_GROUPS
from ...core.epoch import Epoch
from ...core.errors import Refusal, UnevenRanks
from ...core.items import Items
from ...core.options import DataOptions, HardwareOptions
from ...core.plan import Plan
from ...core.random import RandomSource
from ...core.scheduler import Schedule, Scheduler
from ...core.selection import Selection
from ...core.strategy import Strategy
from .accumulation import Accumulation
from .splitter import Splitter
from .worst import longest_first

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

    def roomier(self) -> list[tuple[str, Strategy]]:
        """Larger steps, which fill more batches."""
        sizes = [self.step_size * factor for factor in (2, 4, 16)]
        return [(f"step_size={size}", replace(self, step_size=size)) for size in sizes]


class StepsFirst(Scheduler):
    """Makes optimiser steps, which do not depend on the hardware, then batches from them."""

    needs_accumulation = True
    keeps_steps = True

    def __init__(self, data: DataOptions, hardware: HardwareOptions, selection: Selection) -> None:
        super().__init__(data, hardware, selection)
        self._strategy = cast(StepStrategy, data.strategy)
        self._steps, sizes = self._count_steps()
        if not selection.varies:
            selection.items.apart.check_room(selection.items, self._steps, "steps")
        self._check_room_ahead(self._steps, "steps")

        self._splitter = Splitter(data.lengths, selection, hardware)
        accumulation = Accumulation(self._splitter, selection, self._steps, sizes)
        rounds, self._worst = accumulation.settle(
            hardware.accumulate, self._strategy.stratify, self._trial(0).is_sorted
        )
        self.hardware = replace(hardware, accumulate=rounds)
        self.count = self._steps * self.hardware.step_batches

        self._pointless = self.hardware.step_batches == 1
        given = hardware.world_size, hardware.accumulate
        if not all(isinstance(option, NotGiven) for option in given):
            self._warn_if_pointless()  # otherwise a loader may still bring ranks or accumulation

    def epoch(self, epoch: Epoch) -> Schedule:
        """The whole of an epoch."""
        self._warn_if_pointless()
        items = self._items_of(epoch, self._steps)
        random = self._random(epoch.number, _DRAW)
        order = random.permutation(len(items))
        if self.data.drop_last:
            order = order[: self._steps * self._strategy.step_size]

        band_edges = np.array([0, len(order)])  # no swap may cross these
        if epoch.is_sorted:
            order = _short_to_long(items, order, epoch)
            sizes = np.bincount(np.arange(len(order)) % self._steps)
            steps = Plan(order, offsets_of(sizes))
        else:
            if self._strategy.stratify:
                order = longest_first(items, order)
                band_edges = np.append(np.arange(0, len(order), self._steps), len(order))
            steps = self._one_of_each_band(order, random)
        steps = items.apart.separate_steps(steps, order, band_edges, epoch)
        return self._in_batches(items.ids_at(steps.indices), steps.sizes)

    def rest(self, epoch: Epoch, left: Plan) -> Schedule:
        """The same steps in new batches. What is left of a broken step makes a smaller one."""
        old_batches = left.world_size * left.accumulate
        edges = np.union1d(0, left.offsets[len(left) % old_batches :: old_batches])
        sizes = np.diff(edges)
        batches = self.hardware.step_batches
        if not len(sizes) or sizes[0] >= batches:
            return self._in_batches(left.indices, sizes)

        # One item a batch always fits, so later steps lend what the first lacks for that.
        missing = batches - int(sizes[0])
        lent = np.diff(np.minimum(offsets_of(sizes[1:] - batches), missing))
        if lent.sum() < missing:
            raise UnevenRanks(
                f"no plan gives every rank the same number of batches: the {sizes[0]:,} items "
                f"left in a step of epoch {epoch.number} cannot fill {batches} batches",
                "resume on fewer ranks, or from a state that was saved at the end of a step",
            )
        step_of = np.repeat(np.arange(len(sizes)), sizes)
        lent_until = edges[:-1] + np.append(0, lent)
        step_of[np.arange(len(step_of)) < lent_until[step_of]] = 0
        return self._in_batches(left.indices[step_of.argsort(kind="stable")], np.bincount(step_of))

    def _count_steps(self) -> tuple[int, range]:
        """The number of steps in an epoch, and the sizes that a step can have."""
        size = self._strategy.step_size
        most = len(self.selection.slots)
        fewest = self.selection.fewest
        if not self.data.drop_last:
            steps = -(-most // size)
            return steps, range(fewest // steps, -(-most // steps) + 1)
        if fewest < size:
            raise Refusal(
                f"drop_last would leave out all {most:,} items",
                f"lower step_size={size} or keep them",
            )
        return fewest // size, range(size, size + 1)

    def _one_of_each_band(self, order: Indices, random: RandomSource) -> Plan:
        """Steps that each take a random item from every band of ``order``."""
        # Each row is a band, and each column a step. Gaps in the last band make steps shorter.
        lots = random.uniform(len(order) + -len(order) % self._steps)
        bands = np.arange(len(lots)).reshape(-1, self._steps)
        sort_rows_by(lots, bands)
        is_item = len(order) > bands.T
        return Plan(order[bands.T[is_item]], offsets_of(is_item.sum(axis=1)))

    def _in_batches(self, ids: Indices, sizes: Indices) -> Schedule:
        """The schedule of steps that take the next ``sizes`` of the items ``ids`` in turn."""
        plan, order = self._splitter.split(ids, sizes, self.hardware.accumulate, self._worst)
        return Schedule(plan, order, self.hardware)

    def _warn_if_pointless(self) -> None:
        if self._pointless:
            self._pointless = False
            warn_user(
                "on one rank without accumulation a step is one batch, so StepBatchSampler can "
                "save no padding: set accumulate, or use AutoBatchSampler (the strategy 'auto')"
            )


def _short_to_long(items: Items, order: Indices, epoch: Epoch) -> Indices:
    """The order of a sorted epoch. A step may hold several groups, so they do not count."""
    has_groups = items.groups is not None and items.groups.min() < items.groups.max()
    if has_groups and epoch.planner < SORTED_ACROSS_GROUPS:
        return longest_first(items, order)[::-1]
    return sort_by(columns(items.lengths)[0], order)
