"""Keeping each machine to the items that it has cached."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..core import pairs
from ..core.arrays import Indices, columns, sort_rows_by
from ..core.batches_first import BatchesFirst
from ..core.checks import check_int
from ..core.deal import price_class
from ..core.epoch import Epoch
from ..core.errors import Refusal
from ..core.options import DataOptions, HardwareOptions
from ..core.parts import InParts, joined
from ..core.plan import Plan
from ..core.random import RandomSource
from ..core.scheduler import Schedule
from ..core.selection import Piece, Selection

_STREAM = 5


class Local(Piece):
    """Each machine's ranks keep to one fixed part of the corpus. Pass it in ``using=[...]``.

    A cache on each machine then needs to hold only that part. The parts are alike in lengths, and
    depend on the lengths and the number of machines, not on the seed. Ranks are numbered machine
    by machine, as ``torchrun`` does.

    Args:
        machines: The number of machines. It must divide ``world_size``.
    """

    stage = 1.5

    def __init__(self, machines: int) -> None:
        self.machines = check_int("machines", machines)

    @property
    def features(self) -> set[str]:
        """Its names in the table of refused pairs. One machine is just one group."""
        return {pairs.LOCAL, pairs.GROUPS} if self.machines > 1 else {pairs.GROUPS}

    def select(self, selection: Selection, seed: int) -> Selection:
        """The same items, with each group split into one for every machine."""
        items = selection.items
        # Neighbours in length go to different machines, in a random order.
        neighbours = np.arange(len(items) + -len(items) % self.machines).reshape(-1, self.machines)
        sort_rows_by(RandomSource(0, _STREAM).uniform(neighbours.size), neighbours)
        machines = np.empty(len(items), np.int64)
        machines[items.by_group_and_length[0]] = neighbours.ravel()[: len(items)] % self.machines
        if items.groups is None:
            return Selection(replace(items, groups=machines))
        # `ByMachine._owners` reads the machine back from this number.
        groups = items.groups.astype(np.int64) * self.machines + machines
        return Selection(replace(items, groups=groups))

    def scheduler(self, data: Any, hardware: Any, selection: Selection) -> Any:
        """One scheduler for each machine. A single rank takes all parts, and needs none."""
        if self.machines == 1 or hardware.world_size == 1:
            return None
        return ByMachine(data, hardware, selection, self.machines)

    def to_json(self) -> dict[str, Any]:
        """The number of machines."""
        return {"machines": self.machines}


class ByMachine(InParts[BatchesFirst]):
    """Plans each machine's part alone, in equally many batches, and joins their steps."""

    def __init__(
        self, data: DataOptions, hardware: HardwareOptions, selection: Selection, machines: int
    ) -> None:
        super().__init__(data, hardware, selection)
        if hardware.world_size % machines:
            raise Refusal(
                f"world_size={hardware.world_size} is not a multiple of Local's "
                f"{machines} machines",
                "give every machine the same number of ranks",
            )
        self._machines = machines
        own_ranks = hardware.world_size // machines
        self._make_parts(BatchesFirst, replace(hardware, world_size=own_ranks))
        if len(self._parts) < machines:
            raise Refusal(f"there are too few items for Local's {machines} machines", "use fewer")

        # Under drop_last a machine can give up batches; otherwise it can only halve some.
        counts = [part.count for part in self._parts.values()]
        count = min(counts) if data.drop_last else max(counts)
        for part in self._parts.values():
            part.set_count(count)
        self.count = count * machines

    def epoch(self, epoch: Epoch) -> Schedule:
        """The whole of an epoch."""
        return self._side_by_side([part.epoch(epoch) for part in self._parts.values()], epoch)

    def rest(self, epoch: Epoch, left: Plan) -> Schedule:
        """What each machine has left, in equally many new batches."""
        if not left:
            return Schedule(left, None, self.hardware)
        by_part = self._left_by_part(left)
        count = 0
        while True:  # until all have as many as the one that needs most
            rests = [self._parts[part].rest(epoch, plan, count) for part, plan in by_part.items()]
            count = max(len(rest.batches) for rest in rests)
            if all(len(rest.batches) == count for rest in rests):
                return self._side_by_side(rests, epoch)

    def _owners(self, groups: Indices) -> Indices:
        return groups % self._machines

    def _where(self, part: int, item: int) -> str:
        return f"on machine {part}"

    def _side_by_side(self, schedules: list[Schedule], epoch: Epoch) -> Schedule:
        """Steps in the first machine's order, each with the others' steps of like price."""
        plan = joined(schedules)
        rounds = self.hardware.accumulate
        own_ranks = self.hardware.world_size // self._machines
        # The axes: machine, step, round, rank.
        order = np.arange(len(plan)).reshape(self._machines, -1, rounds, own_ranks)

        if self.hardware.balance and not epoch.is_sorted:
            longest = plan.reduce(np.maximum, columns(self.data.lengths)[0])
            prices = plan.cost.prices(self.data.lengths, plan, longest=longest)
            slowest = prices[order].cumsum(axis=2)[:, :, -1].max(axis=2)
            # Each machine's k-th cheapest step goes where the first machine has its own.
            by_price = np.lexsort((longest[order].max(axis=(2, 3)), price_class(slowest)))
            steps = by_price[:, by_price[0].argsort()]
            order = order[np.arange(self._machines)[:, None], steps]
        return Schedule(plan, order.transpose(1, 2, 0, 3).ravel(), self.hardware)
