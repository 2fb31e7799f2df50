"""The usual scheduler: a strategy orders the items, the cost cuts them, and ranks are dealt."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .arrays import Indices, columns
from .batches import Batches
from .checks import warn_user
from .corrections import REST_DROPS_ITEMS, REST_WITHIN_LEN
from .deal import deal
from .epoch import Epoch
from .errors import UnevenRanks
from .fewest import fewest_batches, sorted_batches
from .items import Items
from .options import DataOptions, HardwareOptions
from .plan import Plan
from .quotas import Quotas
from .random import RandomSource
from .scheduler import Schedule, Scheduler
from .selection import EMPTY, Selection

_ORDER, _DROP, _ARRANGE = range(3)  # the random streams of an epoch; 3 and up are the pieces'
_REDRAWS = 24  # the orders that an epoch may try before it takes the fallback

# The more batches an epoch has, the less their number varies, and the more a trial costs.
_MANY_BATCHES = 10_000  # above this, one trial epoch
_SOME_BATCHES = 2_000  # above this, three; otherwise seven

_RESUME_ADVICE = (
    "resume on the ranks that saved the state, or give those items up: call set_epoch with the "
    "next epoch instead of loading"
)


class BatchesFirst(Scheduler):
    """Makes batches, then optimiser steps from them.

    Every epoch has `count` batches. An order that needs fewer has its fullest batches halved. One
    that needs more is drawn again, and in the end gives way to a fallback that is known to fit.
    """

    def __init__(self, data: DataOptions, hardware: HardwareOptions, selection: Selection) -> None:
        super().__init__(data, hardware, selection)
        self._warned = False
        self._first_epoch: Batches | None = None  # kept, where counting has already made it
        self._fallback_epoch: int | None = None  # a trial whose order of the slots fits the count

        # Fit the strategy to the slots, whose lengths bound those of every epoch.
        self._slots = replace(selection.slots, ids=None)
        self._groups_at_once = data.strategy.takes_groups(self._slots)
        self._groups = self._split(self._slots)
        self.strategies = {group: data.strategy.fit(items) for group, items in self._groups.items()}

        self._quotas = Quotas(selection, hardware.step_batches) if data.drop_last else None
        if self._quotas:
            self.count = self._quotas.count
        else:
            self._check_room()
            self.count = self._fix_count()
        self._check_room_ahead(self.count, "batches")

        if selection.varies:  # only the fallback needs these again, so free what they have cached
            self._slots = replace(self._slots)
            self._groups = self._split(self._slots)
        in_doubt = any(strategy.in_doubt for strategy in self.strategies.values())
        if in_doubt or selection.items.apart.strict:
            self.epoch(self._trial(0))  # so that its warning or refusal comes at construction

    def set_count(self, count: int) -> None:
        """Plan for more batches than needed; with ``drop_last``, for fewer than possible."""
        if count > self.selection.fewest:
            raise UnevenRanks(self._too_few_items(self.selection.fewest, count, "of a machine"))
        self.count = count

    def epoch(self, epoch: Epoch) -> Schedule:
        """The whole of an epoch."""
        items = self._items_of(epoch, self.count)
        batches = self._sorted(items) if epoch.is_sorted else None
        return self._deal(items, batches or self._batches(items, epoch), self.count, epoch)

    def rest(self, epoch: Epoch, left: Plan, at_least: int = 0) -> Schedule:
        """New batches for the items ``left``; no more than `count`, where trainers stop."""
        if at_least > len(left.indices):
            which = f"left on a machine in epoch {epoch.number}"
            cause = self._too_few_items(len(left.indices), at_least, which)
            raise UnevenRanks(cause, _RESUME_ADVICE)
        if not left:
            return Schedule(left, None, self.hardware)

        items = self.selection.items.with_ids(np.sort(left.indices))
        overflows = self._quotas and len(sorted_batches(items)) > self.count
        if self._quotas and overflows and epoch.planner >= REST_DROPS_ITEMS:
            random = self._random(epoch.number, _DROP, epoch.restart)
            items = self._quotas.choose(items, self.count, random)
        if items.apart.strict:  # a rest may hold short batches, which makes separating easier
            items = replace(items, drop_last=False)

        batches = self._rest_batches(items, epoch)
        needed = max(at_least, len(batches))
        if self._whole_steps(needed) > len(items):
            cause = self._too_few_items(len(items), needed, f"left in epoch {epoch.number}")
            raise UnevenRanks(cause, _RESUME_ADVICE)
        return self._deal(items, batches, self._whole_steps(needed), epoch)

    # Fixing the number of batches

    def _fix_count(self) -> int:
        """The number of batches in every epoch: most orders need no more, and the fallback fits."""
        # Cut a few trial epochs, and start from the median of their numbers of batches.
        first = self._order(self._groups, 0)
        counts = [len(first)]
        for number in range(1, self._trials_needed(len(first))):
            counts.append(len(self._order(self._groups, number)))
        count = sorted(counts)[len(counts) // 2]

        # Leave a margin, so that few epochs have to be drawn again.
        if self._may_need_more(counts):
            count += self._margin(count, first)

        # Every rank gets the same number of whole optimiser steps, and no batch may be empty.
        items = self.selection.fewest
        most = items - items % self.hardware.step_batches
        count = min(self._whole_steps(count), most)

        # Make sure of a fallback: the trial with the fewest batches, or else sorted batches.
        if min(counts) <= count:
            self._fallback_epoch = counts.index(min(counts))
        else:
            fewest = len(fewest_batches(self._slots, count))
            if fewest > count:
                raise UnevenRanks(self._too_few_items(items, fewest, "of an epoch"))

        # The first trial is epoch 0 itself, so keep it.
        if len(first) <= count and not self.selection.varies:
            self._first_epoch = first
        return count

    def _trials_needed(self, batches: int) -> int:
        if self._count_is_constant() or batches > _MANY_BATCHES:
            return 1
        return 3 if batches > _SOME_BATCHES else 7

    def _count_is_constant(self) -> bool:
        """Whether every epoch is known to need the same number of batches."""
        if self.selection.varies:
            return False
        if self._slots.apart.strict:  # only a sweep always finds the fewest batches of one size
            return self._size_is_fixed() and all(each.sweeps for each in self.strategies.values())
        return self.data.strategy.sorts_fully or self._size_is_fixed()

    def _size_is_fixed(self) -> bool:
        return all(items.cutter.fixed_size for items in self._groups.values())

    def _may_need_more(self, counts: list[int]) -> bool:
        """Whether an epoch may need more batches than these trials did."""
        if self._count_is_constant():
            return False
        # Separating equal labels adds a different number of batches in each epoch.
        if self._slots.apart.active and not self._size_is_fixed():
            return True
        return len(counts) == 1 or min(counts) < max(counts)

    def _margin(self, count: int, trial: Batches) -> int:
        """The batches to add: at most as many as splitting can without a batch of one item."""
        wanted = -(-count // self.data.strategy.spare)
        possible = int(np.maximum(trial.plan.sizes // 2 - 1, 0).sum())
        return min(wanted, possible)

    def _whole_steps(self, count: int) -> int:
        """``count`` batches, rounded up to whole optimiser steps."""
        return count + -count % self.hardware.step_batches

    def _check_room(self) -> None:
        """Refuse items that need more batches to be separated than the limits make of them."""
        slots = self.selection.slots
        if not slots.apart.strict or self.selection.varies:  # then a slot's label says little
            return
        random = self._random(0, _ORDER)
        room = 0
        for items in self._slots.unseparated().by_group().values():
            room += len(self.data.strategy.fit(items).batches(items, random))
        slots.apart.check_room(slots, self._whole_steps(room), "batches")

    def _too_few_items(self, items: int, fewest: int, which: str) -> str:
        return (
            f"no plan gives every rank the same number of batches: the {items:,} items {which} "
            f"need {fewest:,} batches or more, and world_size={self.hardware.world_size} with "
            f"accumulate={self.hardware.accumulate} makes that "
            f"{self._whole_steps(fewest):,}, more than there are items"
        )

    # Making at most that many batches

    def _items_of(self, epoch: Epoch, room: int) -> Items:
        items = super()._items_of(epoch, room)
        if self._quotas:
            return self._quotas.choose(items, room, self._random(epoch.number, _DROP))
        return items

    def _batches(self, items: Items, epoch: Epoch) -> Batches:
        """The strategy's batches of an epoch's items, or else some that stay within the count."""
        if self.selection.varies or self._quotas:
            batches = self._draw(self._split(items), epoch, self.count)
            if not batches and items.apart.strict:  # the fallback knows the slots, not the labels
                batches = self._sorted(items)
            return batches or self._filled_fallback(epoch)

        # The slots are the items, and have their sorted order and capacities at hand.
        batches = self._first_epoch if epoch.number == 0 else None
        self._first_epoch = None
        batches = batches or self._draw(self._groups, epoch, self.count) or self._fallback()
        return batches.renamed(items.ids)

    def _rest_batches(self, items: Items, epoch: Epoch) -> Batches:
        most = min(self.count, len(items) - len(items) % self.hardware.step_batches)
        batches = None if epoch.is_sorted else self._draw(self._split(items), epoch, most)
        batches = batches or fewest_batches(items, most)
        if len(batches) <= self.count or epoch.planner < REST_WITHIN_LEN:
            return batches

        # Sorting is not the tightest order for packed rows or separated labels.
        if epoch.is_sorted and (drawn := self._draw(self._split(items), epoch, most)):
            return drawn
        if self._quotas:
            return sorted_batches(replace(items, drop_last=True))
        # A whole epoch fits the count, and so does any part of it.
        whole = self.epoch(replace(epoch, restart=0)).batches
        return Batches.part_of(whole, items.ids_at(np.arange(len(items)))) or batches

    def _sorted(self, items: Items) -> Batches | None:
        """Sorted batches, if they stay within the count."""
        batches = sorted_batches(items)
        return batches if len(batches) <= self.count else None

    def _draw(self, groups: dict[int, Items], epoch: Epoch, most: int) -> Batches | None:
        """The first of some orders that needs at most ``most`` batches."""
        for attempt in range(_REDRAWS):
            batches = self._order(groups, epoch.number, epoch.restart, attempt)
            if len(batches) <= most:
                return batches
        return None

    def _order(
        self, groups: dict[int, Items], number: int, restart: int = 0, attempt: int = 0
    ) -> Batches:
        """The strategy's batches of each group, one group after the other."""
        random = self._random(number, _ORDER, restart, attempt)
        parts = []
        for group, items in groups.items():
            strategy = self.strategies.get(group) or self.data.strategy.fit(items)
            parts.append(strategy.batches(items, random).renamed(items.ids))
        return Batches.join(parts)

    def _split(self, items: Items) -> dict[int, Items]:
        """The sets of items that the strategy runs on."""
        return {0: items} if self._groups_at_once else items.by_group()

    def _fallback(self) -> Batches:
        """Batches of slots that are known to stay within the count."""
        if self._fallback_epoch is None:
            return fewest_batches(self._slots, self.count)
        return self._order(self._groups, self._fallback_epoch)

    def _filled_fallback(self, epoch: Epoch) -> Batches:
        """The fallback with this epoch's item in each slot."""
        drawn = self._fill_slots(epoch, self.count)
        return self._fallback().only(drawn != EMPTY).renamed(self.selection.items.ids_at(drawn))

    # From batches to optimiser steps

    def _deal(self, items: Items, batches: Batches, count: int, epoch: Epoch) -> Schedule:
        """Exactly ``count`` batches, in order, and dealt to the ranks."""
        lengths = self.data.lengths
        batches = batches.split(count, columns(lengths)[0], items.cost.items_multiple)
        batches = self.selection.items.apart.enforce(self.selection.items, batches, epoch)
        self._review(items, batches)

        random = self._random(epoch.number, _ARRANGE, epoch.restart)
        order = self._arrange(batches, epoch, random)
        plan = batches.plan.in_steps(self.hardware.world_size, self.hardware.accumulate, items.cost)
        if not epoch.is_sorted:  # in a sorted epoch, neighbours cost alike already
            order = deal(plan, order, lengths, self.hardware, random)
        return Schedule(plan, order, self.hardware)

    def _arrange(self, batches: Batches, epoch: Epoch, random: RandomSource) -> Indices | None:
        """The order of the batches over the epoch, unless they stand in it."""
        if epoch.is_sorted:
            longest = batches.plan.reduce(np.maximum, columns(self.data.lengths)[0])
            return longest.argsort(kind="stable")
        if self.data.strategy.shuffles:
            return random.permutation(len(batches))
        if (np.diff(batches.when) < 0).any():
            return batches.when.argsort(kind="stable")
        return None

    def _review(self, items: Items, batches: Batches) -> None:
        """Warn, once, if the final batches miss what the user asked the strategy for."""
        if self._warned or batches.checked:
            return
        warning = self.data.strategy.review(items, self.data.lengths, batches.plan)
        if warning:
            self._warned = True
            warn_user(warning)
