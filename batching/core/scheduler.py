"""What makes epochs: a pure function of lengths, options and the epoch's number."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .arrays import Indices
from .corrections import APART_LOSES_NOTHING, LABELS_SHARED_OUT
from .epoch import Epoch
from .items import Items
from .options import DataOptions, HardwareOptions
from .plan import Plan
from .random import RandomSource
from .selection import EMPTY, Selection
from .spread import spread_over_time

_OVER_TIME = 6  # the random stream; the lower ones are the schedulers' and the pieces'

# Where the items vary, construction checks that Apart has room in some epochs. If those come within
# one item and some standard deviations of the limit, it checks as many as a long run has.
_CHECKED_EPOCHS = 16
_NEAR_THE_LIMIT = 6
_MOST_CHECKED_EPOCHS = 1000
_MOST_CHECKED_ITEMS = 100_000_000


@dataclass(frozen=True)
class Schedule:
    """An epoch of all ranks, from which each rank builds only its own batches.

    Attributes:
        batches: In any order, with the cost that prices them.
        order: Their numbers, step by step and rank by rank, unless they stand in that order.
        hardware: What they were planned for.
    """

    batches: Plan
    order: Indices | None
    hardware: HardwareOptions

    def plan(self, consumed: int = 0, rank: int | None = None) -> Plan:
        """What is left after ``consumed`` batches on each rank: for one rank, or for all."""
        ranks = self.hardware.world_size
        most = len(self.batches) // ranks
        if consumed > most:
            raise ValueError(f"consumed is {consumed}, but the epoch has {most} batches a rank")
        if rank is None:
            return self._part(slice(consumed * ranks, None), ranks)
        return self._part(slice(consumed * ranks + rank, None, ranks), 1)

    def _part(self, which: slice, ranks: int) -> Plan:
        plan = self.batches[which] if self.order is None else self.batches.take(self.order[which])
        return plan.in_steps(ranks, self.hardware.accumulate)


class Scheduler:
    """Plans any epoch, with the same number of batches in each. Subclasses say how.

    Attributes:
        selection: The items of each epoch, after the pieces.
        strategies: The strategy of each group, with what it derived from the data.
        count: The number of batches in an epoch, over all ranks.
        needs_accumulation: Whether the batches are wrong under another accumulation.
        keeps_steps: Whether a resume on other hardware goes on with the same optimiser steps.
    """

    count: int
    needs_accumulation = False
    keeps_steps = False

    def __init__(self, data: DataOptions, hardware: HardwareOptions, selection: Selection) -> None:
        self.data = data
        self.hardware = hardware
        self.selection = selection
        self.strategies = {0: data.strategy}

    @property
    def spec(self) -> str:
        """The strategy as text, with what it derived from the data if all groups agree on that."""
        specs = {strategy.spec for strategy in self.strategies.values()}
        return specs.pop() if len(specs) == 1 else self.data.strategy.spec

    def describe(self, number: int, restart: int = 0) -> Epoch:
        """The epoch with this number."""
        is_sorted = any(number < piece.sorted_epochs for piece in self.data.pieces)
        return Epoch(number, is_sorted, self.selection.items.planner, restart)

    def schedule(self, number: int, left: Plan | None = None, restart: int = 0) -> Schedule:
        """An epoch in its final order: the whole, or the items ``left`` at a ``restart``."""
        epoch = self.describe(number, restart)
        schedule = self.epoch(epoch) if left is None else self.rest(epoch, left)
        hardware = self.hardware
        if not hardware.spread or epoch.is_sorted or self.keeps_steps:
            return schedule
        plan = schedule.batches.in_steps(hardware.world_size, hardware.accumulate)
        random = self._random(number, _OVER_TIME, restart)
        order = spread_over_time(
            plan, schedule.order, self.data.lengths, random, epoch.planner, hardware.whole_rounds
        )
        return replace(schedule, order=order)

    def epoch(self, epoch: Epoch) -> Schedule:
        """The whole of an epoch, before `schedule` spreads it over time."""
        raise NotImplementedError

    def rest(self, epoch: Epoch, left: Plan) -> Schedule:
        """New batches for the items ``left`` in an epoch that resumes on other hardware."""
        raise NotImplementedError

    def _trial(self, number: int) -> Epoch:
        """An epoch to plan during construction."""
        return replace(self.describe(number), is_trial=True)

    def _random(self, number: int, *stream: int) -> RandomSource:
        return RandomSource(self.data.seed, *stream, number)

    def _items_of(self, epoch: Epoch, room: int) -> Items:
        """The items of an epoch that has ``room`` batches or steps to separate them into."""
        if not self.selection.varies:
            return self.selection.items
        drawn = self._fill_slots(epoch, room)
        return self.selection.items.take(drawn[drawn != EMPTY])

    def _fill_slots(self, epoch: Epoch, room: int) -> Indices:
        """The selection's draw, unless this epoch must trade items with others of its cycle."""
        selection = self.selection
        apart = selection.items.apart
        if selection.cycle == 1 or not apart.strict or epoch.planner < LABELS_SHARED_OUT:
            return selection.draw(epoch.number)
        column = epoch.number % selection.cycle
        first = epoch.number - column
        draws = np.stack([selection.draw(first + n) for n in range(selection.cycle)], axis=1)
        traded = apart.share_out(draws, room)
        return (draws if traded is None else traded)[:, column]

    def _check_room_ahead(self, room: int, of: str) -> None:
        """Refuse items that vary, if some epoch will have more than can be separated."""
        items = self.selection.items
        if not (self.selection.varies or self.data.drop_last) or not items.apart.strict:
            return
        if items.planner < APART_LOSES_NOTHING:
            return  # an older state needs only its own epoch, which has worked
        cycle = self.selection.cycle
        needed = [self._check_cycle(n * cycle, room, of) for n in range(_CHECKED_EPOCHS)]
        if np.mean(needed) + _NEAR_THE_LIMIT * np.std(needed) + 1 <= room * cycle:
            return
        epochs = min(_MOST_CHECKED_EPOCHS, _MOST_CHECKED_ITEMS // len(self.selection.slots))
        for first in range(_CHECKED_EPOCHS * cycle, epochs, cycle):
            self._check_cycle(first, room, of)

    def _check_cycle(self, first: int, room: int, of: str) -> int:
        """The room that the epochs of one cycle need together, as they may trade items."""
        cycle = self.selection.cycle
        if cycle == 1:
            items = self._items_of(self._trial(first), room)
            return items.apart.check_room(items, room, f"{of} in epoch {first}")
        drawn = np.concatenate([self.selection.draw(first + n) for n in range(cycle)])
        items = self.selection.items.take(drawn[drawn != EMPTY])
        where = f"{of} in epochs {first} to {first + cycle - 1}"
        return items.apart.check_room(items, room * cycle, where)
