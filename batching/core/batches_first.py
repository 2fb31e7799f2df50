"""The usual scheduler: a strategy orders the items, the cost cuts them, and ranks are dealt."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .arrays import columns
from .batches import Batches
from .checks import warn_user
from .fewest import fewest_batches
from .items import Items
from .options import DataOptions, HardwareOptions
from .plan import Plan
from .scheduler import METHOD, Schedule, Scheduler
from .selection import EMPTY
from .shard import deal

_REDRAWS = 24
_SKIP = "or give those items up: call set_epoch with the next epoch instead of loading"
_ORDER, _DROP, _ARRANGE = range(3)  # the random streams of an epoch; 3 and up are the pieces'


class BatchesFirst(Scheduler):
    """Makes batches, then optimiser steps from them."""

    def __init__(self, data: DataOptions, hardware: HardwareOptions, method: int = METHOD) -> None:
        cost = hardware.cost
        if not cost.batch_size and not any(cost.budgets):
            raise ValueError("give batch_size (items a batch), budget (items x longest), or both")
        if data.drop_last and any(cost.budgets):
            raise ValueError("drop_last needs batch_size alone: under a budget no batch is 'last'")
        super().__init__(data, hardware, method)
        self._places = replace(self.selection.ceilings, ids=None)
        self._groups = self._places.by_group()
        self.strategies = {g: data.strategy.fit(items) for g, items in self._groups.items()}
        sums = self.selection.drawable.cutter.sums if cost.sums(data.lengths[:1]) else []
        self.method = max([s.method for s in self.strategies.values()] + [s.method for s in sums])
        self.needs_accumulation, self._warned = hardware.steps.spread, False
        self._probe: Batches | None = None  # epoch 0, where counting has already made it
        self._reserve: int | None = None  # an epoch whose order fits the count whatever is drawn
        self._quotas = self._full_batches() if data.drop_last else {}
        self.count = sum(self._quotas.values()) or self._fix_count()
        if any(strategy.in_doubt for strategy in self.strategies.values()):
            self.epoch(0)  # so that its warning comes at construction

    def epoch(self, number: int) -> Schedule:
        """The whole of an epoch."""
        items = self.selection.of_epoch(number)
        if self._quotas:
            items = self._drop_some(items, number, _DROP)
        if self.selection.varies or self._quotas:
            batches = self._draw(items.by_group(), number, self.count)
            batches = batches or self._filled(self._fallback(), number)
        else:
            probe, self._probe = self._probe if number == 0 else None, None
            batches = probe or self._draw(self._groups, number, self.count) or self._fallback()
            batches = batches.renamed(items.ids)
        return self._deal(items, batches, self.count, number, 0)

    def rest(self, number: int, restart: int, left: Plan, method: int) -> Schedule:
        """New batches for the items ``left``; no more than `count`, where trainers stop."""
        if not left:
            return Schedule(left, None, self.hardware, self.method)
        items = self.selection.items.with_ids(np.sort(left.indices))
        if self._quotas and method > 1 and len(fewest_batches(items, 0)) > self.count:
            items = self._drop_some(items, number, _DROP, restart)
        else:
            method = self.method
        most = min(self.count, len(items) - len(items) % self.hardware.step_batches)
        batches = self._draw(items.by_group(), number, most, restart) or fewest_batches(items, most)
        if (count := self._round(len(batches))) > len(items):
            raise self._no_plan(len(items), len(batches), f"left in epoch {number}", _SKIP)
        return replace(self._deal(items, batches, count, number, restart), method=method)

    def _order(
        self, groups: dict[int, Items], number: int, restart: int = 0, attempt: int = 0
    ) -> Batches:
        random = self._random(number, _ORDER, restart, attempt)
        return Batches.join(
            [self.strategies[g].batches(its, random).renamed(its.ids) for g, its in groups.items()]
        )

    def _draw(
        self, groups: dict[int, Items], number: int, most: int, restart: int = 0
    ) -> Batches | None:
        """The first of some orders that needs at most ``most`` batches."""
        orders = (self._order(groups, number, restart, attempt) for attempt in range(_REDRAWS))
        return next((batches for batches in orders if len(batches) <= most), None)

    def _fallback(self) -> Batches:
        """Batches of the selection's places that are known to stay within the count."""
        if self._reserve is None:
            return fewest_batches(self._places, self.count)
        return self._order(self._groups, self._reserve)

    def _filled(self, places: Batches, number: int) -> Batches:
        drawn = self.selection.draw(number)
        return places.only(drawn != EMPTY).renamed(self.selection.items.ids_at(drawn))

    def _deal(
        self, items: Items, batches: Batches, count: int, number: int, restart: int
    ) -> Schedule:
        lengths, hardware = self.data.lengths, self.hardware
        batches, order = batches.split(count, columns(lengths)[0]), None
        if not self._warned and (miss := self.data.strategy.review(items, lengths, batches.plan)):
            self._warned = True
            warn_user(miss)
        random = self._random(number, _ARRANGE, restart)
        if self.data.strategy.shuffles:
            order = random.permutation(count)
        elif (np.diff(batches.when) < 0).any():
            order = batches.when.argsort(kind="stable")
        plan = batches.plan.in_steps(hardware.world_size, hardware.steps.accumulate, hardware.cost)
        order = deal(plan, order, lengths, hardware.steps, random)
        return Schedule(plan, order, hardware, self.method)

    def _fix_count(self) -> int:
        """A number of batches that most orders stay within, and the fallback is known to."""
        first, varies = self._order(self._groups, 0), self.selection.varies
        fixed = all(items.cutter.fixed_size for items in self._groups.values())
        steady = (self.data.strategy.sorts_fully or fixed) and not varies
        probes = 1 if steady or len(first) > 10_000 else 3 if len(first) > 2_000 else 7
        counts = [len(first), *(len(self._order(self._groups, n)) for n in range(1, probes))]
        wanted = sorted(counts)[probes // 2]
        if not steady and (probes == 1 or min(counts) < max(counts)):
            halvable = int(np.maximum(first.plan.sizes // 2 - 1, 0).sum())
            wanted += min(-(-wanted // 100), halvable)
        items = len(self.selection.certain)
        count = min(self._round(wanted), items - items % self.hardware.step_batches)
        if min(counts) <= count:
            self._reserve = counts.index(min(counts))
        elif (fewest := len(fewest_batches(self._places, count))) > count:
            raise self._no_plan(items, fewest, "of an epoch", "or set drop_last")
        self._probe = first if len(first) <= count and not varies else None
        return count

    def _full_batches(self) -> dict[int, int]:
        """With ``drop_last``, the number of batches of each group."""
        size, multiple = self.hardware.cost.batch_size or 1, self.hardware.step_batches
        quotas = dict.fromkeys(self._groups, 0)
        quotas |= {g: len(items) // size for g, items in self.selection.certain.by_group().items()}
        for _ in range(sum(quotas.values()) % multiple):
            quotas[max(quotas, key=quotas.__getitem__)] -= 1
        for group, items in self.selection.ceilings.by_group().items():
            if not quotas[group]:
                whose = "" if items.groups is None else f" in the group of item {items.ids_at(0)}"
                raise ValueError(
                    f"drop_last would leave out all {len(items):,} items{whose}: a step takes "
                    f"{multiple} batch(es) of {size}; lower batch_size or keep them all"
                )
        return quotas

    def _drop_some(self, items: Items, number: int, *stream: int) -> Items:
        """A random choice of the items that fills at most each group's quota of batches."""
        random, size = self._random(number, *stream), self.hardware.cost.batch_size or 1
        kept = [
            random.shuffled(part.ids_at(np.arange(len(part))))[: self._quotas[group] * size]
            for group, part in items.by_group().items()
        ]
        return self.selection.items.with_ids(np.sort(np.concatenate(kept)))

    def _round(self, count: int) -> int:
        return count + -count % self.hardware.step_batches

    def _no_plan(self, items: int, fewest: int, which: str, way_out: str) -> ValueError:
        hardware = self.hardware
        return ValueError(
            f"no plan gives every rank the same number of batches: the {items:,} items {which} "
            f"need {fewest:,} batches or more, and world_size={hardware.world_size} with accumulate"
            f"={hardware.steps.accumulate} makes that {self._round(fewest):,}, more than there are "
            f"items; allow larger batches, use fewer ranks, {way_out}"
        )
