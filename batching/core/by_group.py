"""The scheduler behind ``Steps(same_group=True)``."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .arrays import Indices, columns
from .epoch import Epoch
from .options import DataOptions, HardwareOptions
from .parts import InParts, joined
from .plan import Plan
from .scheduler import Schedule, Scheduler
from .selection import Selection

_INTERLEAVE = 2  # the random stream; 3 and up are the pieces'


class ByGroup(InParts[Scheduler]):
    """Plans each group alone and interleaves their optimiser steps, so each step has one group."""

    needs_accumulation = True

    def __init__(
        self,
        data: DataOptions,
        hardware: HardwareOptions,
        selection: Selection,
        kind: type[Scheduler],
    ) -> None:
        super().__init__(data, hardware, selection)
        self.keeps_steps = kind.keeps_steps
        in_a_group = replace(hardware, same_group=False)
        self._make_parts(kind, in_a_group)

        # Where each group has found the least accumulation that it needs, all take the largest.
        found = {int(part.hardware.accumulate) for part in self._parts.values()}
        if len(found) > 1:
            self._make_parts(kind, replace(in_a_group, accumulate=max(found)))
        self.hardware = replace(hardware, accumulate=max(found))
        self.count = sum(part.count for part in self._parts.values())

    def epoch(self, epoch: Epoch) -> Schedule:
        """The whole of an epoch."""
        return self._interleave([part.epoch(epoch) for part in self._parts.values()], epoch)

    def rest(self, epoch: Epoch, left: Plan) -> Schedule:
        """What each group has left, in new steps."""
        by_part = self._left_by_part(left)
        rests = [self._parts[part].rest(epoch, plan) for part, plan in by_part.items()]
        if not self.keeps_steps or not left:
            return self._interleave(rests, epoch)

        # These are the same steps as before, so they keep the order that they had.
        old_position = np.empty(len(self.data.lengths), np.int64)
        old_position[left.indices] = np.arange(len(left.indices))
        plan = joined(rests)
        return self._in_order(plan, self._by_step(plan.reduce(np.minimum, old_position)).min(1))

    def _owners(self, groups: Indices) -> Indices:
        return groups

    def _where(self, part: int, item: int) -> str:
        return f"in the group of item {item}"

    def _interleave(self, schedules: list[Schedule], epoch: Epoch) -> Schedule:
        plan = joined(schedules)
        if epoch.is_sorted:
            longest = plan.reduce(np.maximum, columns(self.data.lengths)[0])
            return self._in_order(plan, self._by_step(longest).max(axis=1))

        # A group's k-th of n steps comes at a random time in the k-th n-th of the epoch.
        random = self._random(epoch.number, _INTERLEAVE)
        times = []
        for schedule in schedules:
            batches = len(schedule.batches)
            steps = batches // self.hardware.step_batches
            times.append((np.arange(steps) + random.uniform(steps)) / max(1, batches))
        return self._in_order(plan, np.concatenate(times))

    def _in_order(self, plan: Plan, times: Indices) -> Schedule:
        """The plan's steps in the order of their ``times``."""
        steps = self._by_step(np.arange(len(plan)))
        return Schedule(plan, steps[times.argsort(kind="stable")].ravel(), self.hardware)

    def _by_step(self, values: Indices) -> Indices:
        return values.reshape(-1, self.hardware.step_batches)
