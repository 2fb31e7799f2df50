"""The one way for adapters, meters and reports to reach a sampler's insides. It is not public."""

from __future__ import annotations

from .options import DataOptions, HardwareOptions
from .parts import build
from .plan import Plan
from .sampler import BatchSampler
from .scheduler import Scheduler
from .state import Position, Stretch


def options(sampler: BatchSampler) -> tuple[DataOptions, HardwareOptions, int]:
    """Its options and its rank as they were given. A default is a `NotGiven`."""
    return sampler._data, sampler._hardware, sampler._rank


def scheduler(sampler: BatchSampler) -> Scheduler:
    """What plans its epochs."""
    return sampler._scheduler


def position(sampler: BatchSampler) -> Position:
    """Where its next pass starts."""
    return sampler._next


def drawn(sampler: BatchSampler) -> int:
    """The number of batches drawn in its latest pass."""
    return sampler._previous.drawn if sampler._previous else 0


def whole_stretch(sampler: BatchSampler) -> Plan:
    """All ranks' batches in the next pass, with the consumed ones that precede them."""
    return sampler._schedule(sampler._next).plan()


def assign(sampler: BatchSampler, hardware: HardwareOptions, rank: int) -> None:
    """Give it other hardware options and another rank, and keep the next pass's position.

    It happens in place: beside a copy, the user's object would save a position that never moves.
    """
    old, other = sampler._next, build(sampler._scheduler_type, sampler._data, hardware)
    stretches = [*old.earlier, Stretch(sampler._scheduler.hardware, old.consumed, old.method)]
    sampler._hardware, sampler._rank, sampler._planned = hardware, rank, None
    sampler._scheduler = other
    sampler._move(Position.after(old.epoch, stretches, other.hardware))
