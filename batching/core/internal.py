"""The one way for adapters, meters and reports to reach a sampler's insides. It is not public."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .build import build
from .checks import NotGiven
from .cost import Cost
from .items import Items
from .options import DataOptions, HardwareOptions, as_keywords, features_of
from .plan import Plan
from .position import Position
from .sampler import BatchSampler


def options(sampler: BatchSampler) -> tuple[DataOptions, HardwareOptions, int]:
    """Its options and its rank as they were given. A default is a `NotGiven`."""
    return sampler._data, sampler._hardware, sampler._rank


def keywords(sampler: BatchSampler) -> dict[str, Any]:
    """The options that it was given, as the keywords of `BatchSampler`."""
    return as_keywords(*options(sampler))


def features(sampler: BatchSampler) -> set[str]:
    """What it does, by the names that the table of refused pairs uses."""
    return features_of(sampler._data, sampler._hardware)


def strategy_spec(sampler: BatchSampler) -> str:
    """Its ``spec`` without the options of `Steps`."""
    return sampler._scheduler.spec


def cost(sampler: BatchSampler) -> Cost:
    """What limits and prices its batches, with any fixed shapes or packed rows."""
    return sampler._scheduler.selection.items.cost


def drawable(sampler: BatchSampler) -> Items:
    """The items that some epoch draws."""
    return sampler._scheduler.selection.drawable


def items_at(sampler: BatchSampler, indices: list[int]) -> Items:
    """The items with these indices in the corpus, with their groups."""
    return sampler._scheduler.selection.items.with_ids(np.array(indices))


def needs_accumulation(sampler: BatchSampler) -> bool:
    """Whether its batches are wrong under another accumulation than they were planned for."""
    return bool(sampler._hardware.spread) or sampler._scheduler.needs_accumulation


def spreads_better_with(sampler: BatchSampler, step_batches: int) -> bool:
    """Whether its default order gains from knowing of steps this large, at no risk to the plan.

    Whole steps take a few more batches, which there must be items for. Under ``drop_last`` they
    would leave more items out.
    """
    data, hardware, _ = options(sampler)
    if hardware.spread is not None or data.drop_last or not data.strategy.spreads(step_batches):
        return False
    scheduler = sampler._scheduler
    return scheduler.count + step_batches <= scheduler.selection.fewest


def position(sampler: BatchSampler) -> Position:
    """Where its next pass starts."""
    return sampler._next


def drawn(sampler: BatchSampler) -> int:
    """The number of batches drawn in its latest pass."""
    return sampler._previous.drawn if sampler._previous else 0


def whole_stretch(sampler: BatchSampler) -> Plan:
    """All ranks' batches in the next pass, with the consumed ones that precede them."""
    return sampler._schedule(sampler._next).plan()


def buffer_plan(sampler: BatchSampler, planner: int, spread: bool) -> Plan:
    """Its first epoch under this version of the planner, spread or not."""
    kept = None
    if spread != sampler.spread:
        kept = replace(sampler._scheduler.hardware, spread=spread)
    return sampler._schedule(Position(0, planner=planner, kept=kept)).plan(0, sampler.rank)


def offer_seed(sampler: BatchSampler, seed: int) -> None:
    """Give it a trainer's seed, unless it has its own or stands within an epoch."""
    own = sampler._data.seed
    has_begun = sampler._next.consumed or sampler._next.earlier
    if not isinstance(own, NotGiven) or own == seed or has_begun:
        return
    sampler._data = replace(sampler._data, seed=NotGiven(seed))
    sampler._planned = None
    for cache in "_scheduler", "_identity":
        vars(sampler).pop(cache, None)


def assign(sampler: BatchSampler, hardware: HardwareOptions, rank: int) -> None:
    """Give it other hardware options and another rank, and keep the next pass's position.

    It happens in place: beside a copy, the user's object would save a position that never moves.
    """
    scheduler = build(sampler._scheduler_type, sampler._data, hardware)
    old = sampler._next
    stretches = [*old.earlier, old.present(sampler._scheduler.hardware)]
    sampler._hardware = hardware
    sampler._rank = rank
    sampler._scheduler = scheduler
    sampler._planned = None
    sampler._move(Position.after(old.epoch, stretches, hardware, scheduler.hardware))
