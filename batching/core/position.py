"""A point in an epoch, and the batches that are left from there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .build import build
from .corrections import PLANNER
from .options import HardwareOptions
from .scheduler import Schedule, Scheduler


class Stretch(NamedTuple):
    """A part of an epoch that ran with the same hardware options and the same planner."""

    hardware: HardwareOptions
    consumed: int  # batches on each rank
    planner: int = 1  # the oldest pickles name none


@dataclass(frozen=True)
class Position:
    """A point in an epoch.

    Attributes:
        epoch: The epoch's number.
        consumed: The batches that each rank has trained on with the present hardware options.
        earlier: The epoch's stretches before the hardware options last changed.
        planner: The planner's version in the present stretch.
    """

    epoch: int
    consumed: int = 0
    earlier: tuple[Stretch, ...] = ()
    planner: int = PLANNER

    @classmethod
    def after(cls, epoch: int, stretches: Sequence[Stretch], here: HardwareOptions) -> Position:
        """The point after ``stretches``, as a sampler with the options ``here`` sees it."""
        done = tuple(stretch for stretch in stretches if stretch.consumed)
        if done and done[-1].hardware == here:
            return cls(epoch, done[-1].consumed, done[:-1], done[-1].planner)
        return cls(epoch, 0, done)

    def present(self, here: HardwareOptions) -> Stretch:
        """The stretch that is running, on a sampler with the options ``here``."""
        return Stretch(here, self.consumed, self.planner)


def replay(position: Position, scheduler: Scheduler, kind: type[Scheduler]) -> Schedule:
    """The batches of the present stretch, which hold the items that earlier stretches left."""
    built = {(scheduler.hardware, PLANNER): scheduler}
    left = None
    stretches = [*position.earlier, position.present(scheduler.hardware)]
    for restart, (hardware, consumed, planner) in enumerate(stretches):
        if (hardware, planner) not in built:
            built[hardware, planner] = build(kind, scheduler.data, hardware, planner)
        schedule = built[hardware, planner].schedule(position.epoch, left, restart)
        if restart < len(position.earlier):
            left = schedule.plan(consumed)
    return schedule
