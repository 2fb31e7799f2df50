"""Giving a sampler the rank of its process and the accumulation of its trainer."""

from __future__ import annotations

import copy
from dataclasses import replace
from weakref import WeakSet

from ..core import internal
from ..core.checks import NotGiven
from ..core.sampler import BatchSampler

# The samplers whose accumulation came from a trainer, and so may change with that one's. A trainer
# may build a new loader on the same sampler for each epoch.
_FOLLOWERS: WeakSet[BatchSampler] = WeakSet()


def join(
    sampler: BatchSampler,
    ranks: tuple[int, int] | None,
    accumulate: int | None,
    may_change: bool,
    whole_steps: bool = False,
) -> None:
    """Give the sampler these ranks and this accumulation, or check those that it has.

    Args:
        sampler: It is changed in place.
        ranks: This process's rank and the number of ranks; ``None`` to take the sampler's word.
        accumulate: The trainer's, if there is one.
        may_change: Whether it may give up an accumulation that it has from a trainer. That plans
            the batches anew, so it is not for the middle of a pass.
        whole_steps: Whether the trainer cannot end an epoch with a short step.
    """
    _, hardware, old_rank = internal.options(sampler)
    rank, world_size = _ranks_for(old_rank, hardware.world_size, ranks)
    if accumulate and _follows(sampler, world_size, accumulate, may_change, whole_steps):
        hardware = replace(hardware, world_size=world_size, accumulate=accumulate)
        internal.assign(sampler, hardware, rank)
        _FOLLOWERS.add(sampler)
    elif (rank, world_size) != (old_rank, hardware.world_size):
        internal.assign(sampler, replace(hardware, world_size=world_size), rank)


def next_length(sampler: BatchSampler, accumulate: int | None) -> int:
    """The sampler's ``len()`` once it has followed its trainer to this accumulation.

    A trainer may ask before the latest pass is saved, so the sampler itself must stay as it is.
    """
    if not accumulate or accumulate == sampler.accumulate or sampler not in _FOLLOWERS:
        return len(sampler)
    _, hardware, rank = internal.options(sampler)
    other = copy.copy(sampler)
    internal.assign(other, replace(hardware, accumulate=accumulate), rank)
    return len(other)


def _ranks_for(rank: int, world_size: int, ranks: tuple[int, int] | None) -> tuple[int, int]:
    loads_everything = world_size == 1 and not isinstance(world_size, NotGiven)  # on purpose
    if ranks is None or ranks == (rank, world_size) or loads_everything:
        return rank, world_size
    lacks_only_its_rank = isinstance(rank, NotGiven) and world_size == ranks[1]
    if world_size > 1 and not lacks_only_its_rank:
        raise ValueError(
            f"the sampler is rank {rank} of {world_size}, but this process is rank "
            f"{ranks[0]} of {ranks[1]}: build the sampler without rank and world_size"
        )
    return ranks


def _follows(
    sampler: BatchSampler, world_size: int, accumulate: int, may_change: bool, whole_steps: bool
) -> bool:
    """Whether the sampler is to take over the trainer's accumulation now."""
    own = internal.options(sampler)[1].accumulate
    if isinstance(own, NotGiven):
        if internal.needs_accumulation(sampler):
            return True
        # Other samplers keep the batches of their seed, and their last step may be short.
        gains = internal.spreads_better_with(sampler, world_size * accumulate)
        return accumulate > 1 and (whole_steps or gains)
    if accumulate == own:
        return False
    if sampler in _FOLLOWERS:
        return may_change
    raise ValueError(
        f"the sampler plans for accumulate={own}, but the trainer accumulates "
        f"{accumulate} batch(es): make them equal, or leave it out of the sampler"
    )
