"""Schedulers that plan parts of the corpus separately, and then join the parts' steps."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from .arrays import Indices, columns
from .batches_first import BatchesFirst
from .errors import UnevenRanks
from .options import DataOptions, HardwareOptions, features_of
from .pairs import check_pairs
from .plan import Plan
from .scheduler import METHOD, Schedule, Scheduler, select
from .selection import Selection
from .shard import price_class

_JOIN = 2  # the random stream; 3 and up are the pieces'


def build(
    kind: type[Scheduler], data: DataOptions, hardware: HardwareOptions, method: int = METHOD
) -> Scheduler:
    """A scheduler of this kind; or one that runs several, where the options need that."""
    check_pairs(features_of(data, hardware))
    selection = select(data, hardware.cost, method)
    machines = max((piece.machines for piece in data.pieces), default=1)
    if machines > 1 and hardware.world_size > 1:  # a single rank takes all parts
        return ByMachine(data, hardware, selection, machines)
    if hardware.steps.same_group:
        return ByGroup(data, hardware, selection, kind)
    return kind(data, hardware, selection)


class _InParts(Scheduler):
    """Holds one scheduler for each part. An item's part is its group, modulo ``_modulus``."""

    _parts: dict[int, Scheduler]
    _modulus = 1 << 62

    def _make_parts(self, kind: type[Scheduler], hardware: HardwareOptions) -> None:
        self._parts = {}
        for part, selection in self.selection.parts(self._modulus).items():
            data = replace(self.data, seed=self.data.seed << 32 | part)
            try:
                self._parts[part] = kind(data, hardware, selection)
            except ValueError as error:
                item = selection.drawable.ids_at(0)
                refusal = UnevenRanks if isinstance(error, UnevenRanks) else ValueError
                raise refusal(f"among the items planned with item {item}, {error}") from None
        self.strategies = {g: s for p in self._parts.values() for g, s in p.strategies.items()}
        self.method = max(part.method for part in self._parts.values())

    def _left_by_part(self, left: Plan) -> dict[int, Plan]:
        firsts = self.selection.items.with_ids(left.indices[left.offsets[:-1]])
        owners = cast(Indices, firsts.groups).astype(np.int64) % self._modulus
        plans = {part: left.take(np.flatnonzero(owners == part)) for part in self._parts}
        return {
            part: plan.in_steps(left.world_size, left.accumulate) for part, plan in plans.items()
        }

    def _joined(self, schedules: list[Schedule]) -> tuple[Plan, list[int]]:
        plans = [schedule.plan() for schedule in schedules]
        return Plan.join(plans).in_steps(1, 1, plans[0].cost), list(map(len, plans))


class ByGroup(_InParts):
    """All batches of an optimiser step come from one group."""

    needs_accumulation = True

    def __init__(
        self,
        data: DataOptions,
        hardware: HardwareOptions,
        selection: Selection,
        kind: type[Scheduler],
    ) -> None:
        super().__init__(data, hardware, selection)
        steps, self.keeps_steps = replace(hardware.steps, same_group=False), kind.keeps_steps
        self._make_parts(kind, replace(hardware, steps=steps))
        found = {int(part.hardware.steps.accumulate) for part in self._parts.values()}
        if len(found) > 1:  # each has found the least that it needs itself
            steps = replace(steps, accumulate=max(found))
            self._make_parts(kind, replace(hardware, steps=steps))
        self.hardware = replace(hardware, steps=replace(hardware.steps, accumulate=max(found)))
        self.count = sum(part.count for part in self._parts.values())

    def epoch(self, number: int) -> Schedule:
        """The whole of an epoch."""
        return self._interleave([part.epoch(number) for part in self._parts.values()], number)

    def rest(self, number: int, restart: int, left: Plan, method: int) -> Schedule:
        """What each group has left, in new steps."""
        plans = self._left_by_part(left).items()
        rests = [self._parts[part].rest(number, restart, plan, method) for part, plan in plans]
        if not self.keeps_steps or not left:
            return self._interleave(rests, number)
        # The same steps, in the order that they had.
        place = np.empty(len(self.data.lengths), np.int64)
        place[left.indices] = np.arange(len(left.indices))
        plan, _ = self._joined(rests)
        when = plan.reduce(np.minimum, place).reshape(-1, self.hardware.step_batches).min(axis=1)
        return self._in_order(plan, when, rests)

    def _interleave(self, schedules: list[Schedule], number: int) -> Schedule:
        (plan, counts), width = self._joined(schedules), self.hardware.step_batches
        if self.sorts(number):
            longest = plan.reduce(np.maximum, columns(self.data.lengths)[0])
            return self._in_order(plan, longest.reshape(-1, width).max(axis=1), schedules)
        lots = self._random(number, _JOIN).uniform
        when = [(np.arange(n // width) + lots(n // width)) / max(1, n) for n in counts]
        return self._in_order(plan, np.concatenate(when), schedules)

    def _in_order(self, plan: Plan, when: Indices, schedules: list[Schedule]) -> Schedule:
        steps = np.arange(len(plan)).reshape(-1, self.hardware.step_batches)
        method = max(self.method, *(schedule.method for schedule in schedules))
        return Schedule(plan, steps[when.argsort(kind="stable")].ravel(), self.hardware, method)


class ByMachine(_InParts):
    """Each machine's ranks draw from one fixed part of the corpus."""

    def __init__(
        self, data: DataOptions, hardware: HardwareOptions, selection: Selection, machines: int
    ) -> None:
        super().__init__(data, hardware, selection)
        if hardware.world_size % machines:
            raise ValueError(
                f"world_size={hardware.world_size} is not a multiple of Local's {machines} machines"
            )
        self._modulus, self.needs_accumulation = machines, hardware.steps.spread
        self._make_parts(
            BatchesFirst, replace(hardware, world_size=hardware.world_size // machines)
        )
        self._machines = cast(list[BatchesFirst], list(self._parts.values()))
        if len(self._machines) < machines:
            raise ValueError(f"there are too few items for Local's {machines} machines")
        count = (min if data.drop_last else max)(part.count for part in self._machines)
        for part in self._machines:
            part.set_count(count)
        self.count = count * machines

    def epoch(self, number: int) -> Schedule:
        """The whole of an epoch."""
        return self._side_by_side([part.epoch(number) for part in self._machines], number)

    def rest(self, number: int, restart: int, left: Plan, method: int) -> Schedule:
        """What each machine has left, in equally many new batches."""
        if not left:
            return Schedule(left, None, self.hardware, self.method)
        pairs, count = list(zip(self._machines, self._left_by_part(left).values(), strict=True)), 0
        while True:
            rests = [part.rest(number, restart, plan, method, count) for part, plan in pairs]
            if len(counts := {len(rest.batches) for rest in rests}) == 1:
                return self._side_by_side(rests, number)
            count = max(counts)

    def _side_by_side(self, schedules: list[Schedule], number: int) -> Schedule:
        """Steps in the first machine's order, each with the others' steps of like price."""
        (plan, _), hardware, machines = self._joined(schedules), self.hardware, len(schedules)
        shape = machines, -1, hardware.steps.accumulate, hardware.world_size // machines
        order = np.arange(len(plan)).reshape(shape)
        if hardware.steps.balance and not self.sorts(number):
            longest = plan.reduce(np.maximum, columns(self.data.lengths)[0])
            prices = plan.cost.prices(self.data.lengths, plan, longest=longest)
            times = prices[order].cumsum(axis=2)[:, :, -1].max(axis=2)
            ranked = np.lexsort((longest[order].max(axis=(2, 3)), price_class(times)))
            order = order[np.arange(machines)[:, None], ranked[:, ranked[0].argsort()]]
        method = max(self.method, *(schedule.method for schedule in schedules))
        return Schedule(plan, order.transpose(1, 2, 0, 3).ravel(), hardware, method)
