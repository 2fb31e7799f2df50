"""A point in an epoch, and the batches that are left from there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .build import build
from .corrections import DEFAULT_SPREAD, PLANNER
from .options import HardwareOptions
from .scheduler import Schedule, Scheduler


class Stretch(NamedTuple):
    """A part of an epoch that ran with the same hardware options and the same planner."""

    hardware: HardwareOptions
    consumed: int  # batches on each rank
    planner: int = 1  # the oldest pickles name none

    def seen_by(self, given: HardwareOptions, here: HardwareOptions) -> HardwareOptions:
        """The stretch's options, without the differences that the default ``spread`` causes.

        ``given`` are a sampler's options, and ``here`` are the same with its defaults decided.
        """
        if given.spread is not None:
            return self.hardware
        seen = replace(self.hardware, spread=here.spread, whole_rounds=here.whole_rounds)
        # Before spread was the default, no sampler needed to learn its trainer's accumulation.
        was_off = self.planner < DEFAULT_SPREAD and not self.hardware.spread
        if was_off and here.spread and seen.accumulate == 1:
            return replace(seen, accumulate=here.accumulate)
        return seen


@dataclass(frozen=True)
class Position:
    """A point in an epoch.

    Attributes:
        epoch: The epoch's number.
        consumed: The batches that each rank has trained on with the present hardware options.
        earlier: The epoch's stretches before the hardware options last changed.
        planner: The planner's version in the present stretch.
        kept: The present stretch's options, if it began in another order than the default one.
    """

    epoch: int
    consumed: int = 0
    earlier: tuple[Stretch, ...] = ()
    planner: int = PLANNER
    kept: HardwareOptions | None = None

    @classmethod
    def after(
        cls, epoch: int, stretches: Sequence[Stretch], given: HardwareOptions, here: HardwareOptions
    ) -> Position:
        """The point after ``stretches``, for a sampler with the options of `Stretch.seen_by`."""
        done = tuple(stretch for stretch in stretches if stretch.consumed)
        if not done or done[-1].seen_by(given, here) != here:
            return cls(epoch, 0, done)
        hardware, consumed, planner = done[-1]
        return cls(epoch, consumed, done[:-1], planner, None if hardware == here else hardware)

    def present(self, here: HardwareOptions) -> Stretch:
        """The stretch that is running, on a sampler with the options ``here``."""
        return Stretch(self.kept or here, self.consumed, self.planner)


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
