"""The usual scheduler: a strategy orders the items, the cost cuts them, and ranks are dealt."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from .apart import check_apart, check_room
from .arrays import Indices, columns
from .batches import Batches
from .checks import warn_user
from .errors import UnevenRanks
from .fewest import fewest_batches
from .items import Items
from .options import DataOptions, HardwareOptions
from .plan import Plan
from .quotas import Quotas
from .scheduler import Schedule, Scheduler
from .selection import EMPTY, Selection
from .shard import deal

_REDRAWS = 24
_SKIP = "or give those items up: call set_epoch with the next epoch instead of loading"
_DROP_LAST = "or set drop_last"
_ORDER, _DROP, _ARRANGE = range(3)  # the random streams of an epoch; 3 and up are the pieces'


class BatchesFirst(Scheduler):
    """Makes batches, then optimiser steps from them."""

    def __init__(self, data: DataOptions, hardware: HardwareOptions, selection: Selection) -> None:
        cost = selection.items.cost
        super().__init__(data, hardware, selection)
        self._places = replace(selection.ceilings, ids=None)
        self._at_once = data.strategy.takes_groups(self._places)
        self._groups = self._split(self._places)
        self.strategies = {g: data.strategy.fit(items) for g, items in self._groups.items()}
        sums = selection.drawable.cutter.sums if cost.sums(data.lengths[:1]) else []
        self.method = max([self.method] + [s.method for s in self.strategies.values()])
        self.method = max([self.method] + [each.method for each in sums])
        self.needs_accumulation, self._warned = hardware.steps.spread, False
        self._probe: Batches | None = None  # epoch 0, where counting has already made it
        self._reserve: int | None = None  # an epoch whose order fits the count whatever is drawn
        self._quotas = Quotas(selection, hardware.step_batches) if data.drop_last else None
        self.count = self._quotas.count if self._quotas else self._fix_count()
        if selection.varies:  # only the fallback needs these again, so free what they have cached
            self._places = replace(self._places)
            self._groups = self._split(self._places)
        if selection.items.strict or any(s.in_doubt for s in self.strategies.values()):
            self.epoch(0)  # so that its warning or refusal comes at construction

    def set_count(self, count: int) -> None:
        """Plan for more batches than needed; with ``drop_last``, for fewer than possible."""
        if count > len(self.selection.certain):
            raise self._no_plan(len(self.selection.certain), count, "of a machine", _DROP_LAST)
        self.count = count

    def epoch(self, number: int) -> Schedule:
        """The whole of an epoch."""
        items = self.selection.of_epoch(number)
        if self._quotas:
            items = self._quotas.choose(items, self.count, self._random(number, _DROP))
        batches = self._sorted(items) if self.sorts(number) else None
        return self._deal(items, batches or self._batches(items, number), self.count, number, 0)

    def _batches(self, items: Items, number: int) -> Batches:
        """The strategy's batches of an epoch's items, or else some that stay within the count."""
        if self.selection.varies or self._quotas:
            batches = self._draw(self._split(items), number, self.count)
            if not batches and items.strict:
                batches = self._sorted(items)
            return batches or self._filled(self._fallback(), number)
        probe, self._probe = self._probe if number == 0 else None, None
        batches = probe or self._draw(self._groups, number, self.count) or self._fallback()
        return batches.renamed(items.ids)

    def _sorted(self, items: Items) -> Batches | None:
        """Sorted batches, if they stay within the count."""
        batches = fewest_batches(items, 0)
        return batches if len(batches) <= self.count else None

    def rest(self, number: int, restart: int, left: Plan, method: int, least: int = 0) -> Schedule:
        """New batches for the items ``left``; no more than `count`, where trainers stop."""
        if least > len(left.indices):
            raise self._no_plan(
                len(left.indices), least, f"left on a machine in epoch {number}", _SKIP
            )
        if not left:
            return Schedule(left, None, self.hardware, self.method)
        items = self.selection.items.with_ids(np.sort(left.indices))
        if self._quotas and method > 1 and len(fewest_batches(items, 0)) > self.count:
            items = self._quotas.choose(items, self.count, self._random(number, _DROP, restart))
        else:
            method = self.method
        items = replace(items, fill_up=False) if items.strict else items
        most = min(self.count, len(items) - len(items) % self.hardware.step_batches)
        batches = (
            None if self.sorts(number) else self._draw(self._split(items), number, most, restart)
        )
        batches = batches or fewest_batches(items, most)
        if (count := self._round(max(least, len(batches)))) > len(items):
            raise self._no_plan(
                len(items), max(least, len(batches)), f"left in epoch {number}", _SKIP
            )
        return replace(self._deal(items, batches, count, number, restart), method=method)

    def _split(self, items: Items) -> dict[int, Items]:
        return {0: items} if self._at_once else items.by_group()

    def _order(
        self, groups: dict[int, Items], number: int, restart: int = 0, attempt: int = 0
    ) -> Batches:
        random, parts = self._random(number, _ORDER, restart, attempt), []
        for group, items in groups.items():
            strategy = self.strategies.get(group) or self.data.strategy.fit(items)
            parts.append(strategy.batches(items, random).renamed(items.ids))
        return Batches.join(parts)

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
        lengths, hardware, cost = self.data.lengths, self.hardware, items.cost
        batches, order = batches.split(count, columns(lengths)[0], cost.items_multiple), None
        self._review(items, batches, number)
        random, steps = self._random(number, _ARRANGE, restart), hardware.steps
        if self.sorts(number):
            order = batches.plan.reduce(np.maximum, columns(lengths)[0]).argsort(kind="stable")
            steps = replace(steps, spread=False, balance=False)  # neighbours cost alike
        elif self.data.strategy.shuffles:
            order = random.permutation(count)
        elif (np.diff(batches.when) < 0).any():
            order = batches.when.argsort(kind="stable")
        plan = batches.plan.in_steps(hardware.world_size, steps.accumulate, cost)
        return Schedule(plan, deal(plan, order, lengths, steps, random), hardware, self.method)

    def _review(self, items: Items, batches: Batches, number: int) -> None:
        plan, done = batches.plan, self._warned or batches.checked
        if items.strict:
            check_apart(plan, self.selection.items.with_ids(plan.indices).labels, number)
        if not done and (miss := self.data.strategy.review(items, self.data.lengths, plan)):
            self._warned = True
            warn_user(miss)

    def _fix_count(self) -> int:
        """A number of batches that most orders stay within, and the fallback is known to."""
        if (places := self._places).strict:
            plain = replace(places, labels=None).by_group().values()
            random, fit = self._random(0, _ORDER), self.data.strategy.fit
            room = sum(len(fit(items).batches(items, random)) for items in plain)
            ids = self.selection.ceilings.ids_at(np.arange(len(places)))
            check_room(cast(Indices, places.labels), ids, self._round(room))
        first, varies = self._order(self._groups, 0), self.selection.varies
        fixed = all(items.cutter.fixed_size for items in self._groups.values())
        steady = (self.data.strategy.sorts_fully or fixed) and not varies and not places.strict
        probes = 1 if steady or len(first) > 10_000 else 3 if len(first) > 2_000 else 7
        counts = [len(first), *(len(self._order(self._groups, n)) for n in range(1, probes))]
        wanted = sorted(counts)[probes // 2]
        parting = places.labels is not None and not fixed  # what that adds varies with the items
        if not steady and (probes == 1 or min(counts) < max(counts) or parting):
            halvable = int(np.maximum(first.plan.sizes // 2 - 1, 0).sum())
            wanted += min(-(-wanted // self.data.strategy.spare), halvable)
        items = len(self.selection.certain)
        count = min(self._round(wanted), items - items % self.hardware.step_batches)
        if min(counts) <= count:
            self._reserve = counts.index(min(counts))
        elif (fewest := len(fewest_batches(self._places, count))) > count:
            raise self._no_plan(items, fewest, "of an epoch", _DROP_LAST)
        self._probe = first if len(first) <= count and not varies else None
        return count

    def _round(self, count: int) -> int:
        return count + -count % self.hardware.step_batches

    def _no_plan(self, items: int, fewest: int, which: str, way_out: str) -> UnevenRanks:
        hardware = self.hardware
        return UnevenRanks(
            f"no plan gives every rank the same number of batches: the {items:,} items {which} "
            f"need {fewest:,} batches or more, and world_size={hardware.world_size} with accumulate"
            f"={hardware.steps.accumulate} makes that {self._round(fewest):,}, more than there are "
            "items",
            f"allow larger batches, use fewer ranks, {way_out}",
        )
