"""What schedulers share that plan parts of the corpus separately, and then join their steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Generic, TypeVar, cast

import numpy as np

from .arrays import Indices
from .errors import Refusal
from .options import HardwareOptions
from .plan import Plan
from .scheduler import Schedule, Scheduler

Part = TypeVar("Part", bound=Scheduler)


class InParts(Scheduler, Generic[Part]):
    """Holds one scheduler for each part. A part is one or more groups."""

    _parts: Mapping[int, Part]

    def _owners(self, groups: Indices) -> Indices:
        """The part of each of these groups."""
        raise NotImplementedError

    def _where(self, part: int, item: int) -> str:
        """How an error names the part, which holds this item."""
        raise NotImplementedError

    def _make_parts(self, kind: type[Part], hardware: HardwareOptions) -> None:
        parts = {}
        for part, selection in self.selection.parts(self._owners).items():
            data = replace(self.data, seed=self.data.seed << 32 | part)  # a seed of its own
            try:
                parts[part] = kind(data, hardware, selection)
            except Refusal as error:
                where = self._where(part, selection.drawable.ids_at(0))
                raise type(error)(f"{where}, {error.cause}", error.advice) from None
        self._parts = parts
        self.strategies = {}
        for scheduler in parts.values():
            self.strategies |= scheduler.strategies

    def _left_by_part(self, left: Plan) -> dict[int, Plan]:
        """Each part's batches among those ``left``."""
        first_items = self.selection.items.with_ids(left.indices[left.offsets[:-1]])
        owners = self._owners(cast(Indices, first_items.groups).astype(np.int64))
        return {
            part: left.take(np.flatnonzero(owners == part)).in_steps(
                left.world_size, left.accumulate
            )
            for part in self._parts
        }


def joined(schedules: list[Schedule]) -> Plan:
    """The batches of these schedules, one schedule after the other."""
    plans = [schedule.plan() for schedule in schedules]
    return Plan.join(plans).in_steps(1, 1, plans[0].cost)
