"""What every adapter does: rank, position, meter and the check of the dataset's length."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from ..core.limits import columns
from ..core.plan import Plan
from ..core.sampler import BatchSampler
from ..meter import Measurement, PaddingMeter

_SAMPLERS_JOB = ("batch_size", "batch_sampler", "shuffle", "drop_last", "last_batch")


class Upcoming:
    """The batch sampler that a framework's loader gets. Drawing from it moves nothing."""

    def __init__(self, sampler: BatchSampler) -> None:
        self._sampler = sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._sampler.upcoming())


class Feed:
    """Hands out loaded batches, and moves the sampler by one batch for each.

    Workers prefetch from a copy of the plan, so the sampler's own position is always what
    the training loop has received.

    Attributes:
        sampler: The sampler that was passed in, now with this process's rank.
        indices: The items of the latest batch.
    """

    _loaded: Iterable[Any]  # one entry for each batch of `Upcoming`

    def __init__(self, dataset: Any, sampler: BatchSampler, new_limits: bool = False) -> None:
        if not isinstance(sampler, BatchSampler):
            raise TypeError(f"sampler must be one of batching's, got {type(sampler).__name__}")
        self.dataset, self.sampler, self._new_limits = dataset, sampler, new_limits
        self.indices: list[int] = []
        self._check_dataset()
        self._meter = _PlanMeter(sampler, self._rounding())
        self._join()

    @property
    def meter(self) -> PaddingMeter:
        """The padding and other figures of this epoch so far, over all ranks."""
        return self._meter

    @property
    def epoch(self) -> int:
        """The epoch that the next pass takes; after a resume, the one to finish."""
        return self.sampler.epoch

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass. A position loaded for that epoch stays."""
        self.sampler.set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position after the latest batch, or after ``consumed`` batches of this pass."""
        self._join()
        return self.sampler.state_dict(consumed)

    def load_state_dict(self, state: Mapping[str, Any], *, new_limits: bool = False) -> None:
        """Make the next pass continue where `state_dict` was called."""
        self._join()
        self.sampler.load_state_dict(state, new_limits=new_limits or self._new_limits)

    def __len__(self) -> int:
        self._join()
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._deliver(self._loaded)

    def _deliver(self, loaded: Iterable[Any]) -> Iterator[Any]:
        # A generator, so the pass is chosen at its first batch: trainers set the epoch late.
        self._join()
        self._check_dataset()
        self._begin_pass()
        self._meter.begin(self.sampler)
        # Strict also runs both to their ends, which is how each learns that the pass is over.
        for batch, indices in zip(loaded, self.sampler, strict=True):
            self.indices = indices
            self._meter.steps += 1
            yield batch

    def _ranks(self) -> tuple[int, int] | None:
        """This process's rank and the number of ranks; ``None`` to take the sampler's word."""
        return None

    def _begin_pass(self) -> None:
        """The last chance to move the sampler."""

    def _rounding(self) -> Callable[[float], float] | None:
        """What a batch's longest length is padded to."""
        multiple = budget_multiple(self.sampler)
        return partial(_round_up, multiple) if multiple else None

    def _join(self) -> None:
        sampler, ranks = self.sampler, self._ranks()
        if ranks is None or ranks == (sampler.rank, sampler.world_size):
            return
        if sampler.world_size > 1:
            raise ValueError(
                f"the sampler is rank {sampler.rank} of {sampler.world_size}, but this process is "
                f"rank {ranks[0]} of {ranks[1]}: build the sampler without rank and world_size"
            )
        sampler.set_epoch(sampler.epoch)  # the state is now that of the next pass, not of a peek
        share = sampler.replace(rank=ranks[0], world_size=ranks[1])
        share.load_state_dict(sampler.state_dict())
        # In place: beside a copy, the user's own object would save a position that never moves.
        sampler.__dict__ = share.__dict__

    def _check_dataset(self) -> None:
        if not (hasattr(self.dataset, "__len__") and hasattr(self.dataset, "__getitem__")):
            raise TypeError(
                f"a sampler needs a dataset with len() and indexing, got "
                f"{type(self.dataset).__name__}"
            )
        if len(self.dataset) != len(self.sampler.lengths):
            raise ValueError(
                f"the dataset has {len(self.dataset):,} items, but the sampler has "
                f"{len(self.sampler.lengths):,} lengths: take the lengths from this very dataset, "
                "after any filtering or splitting"
            )


class _PlanMeter(PaddingMeter):
    """Reads all ranks' batches off the plan, and only when asked, so a step pays nothing."""

    def __init__(self, sampler: BatchSampler, rounding: Callable[[float], float] | None) -> None:
        super().__init__(sampler.lengths)
        self._first_column = columns(sampler.lengths)[0]
        self._rounding = rounding
        self._batches: Plan | list[list[int]] = []
        self._counted = self.steps = 0

    def begin(self, sampler: BatchSampler) -> None:
        if self._counted:  # somebody reads this meter, and the repeat rate needs whole epochs
            self._catch_up()
        self.next_epoch()
        self._world_size = sampler.world_size
        self._batches = rest = sampler.upcoming(all_ranks=True)
        if len(rest) < len(sampler) * sampler.world_size:
            # What came before a resume counts too, if it was batched the same way.
            whole = sampler.plan(sampler.epoch, all_ranks=True)
            if whole[len(whole) - len(rest) :] == rest:
                self._batches = whole
        self._counted, self.steps = 0, (len(self._batches) - len(rest)) // sampler.world_size

    def result(self) -> Measurement:
        self._catch_up()
        return super().result()

    def _catch_up(self) -> None:
        for batch in self._batches[self._counted : self.steps * self._world_size]:
            self.update_items(
                batch, self._rounding(self._first_column[batch].max()) if self._rounding else None
            )
            self._counted += 1


def budget_multiple(sampler: BatchSampler) -> int | None:
    """The ``pad_to_multiple`` of the sampler's first budget."""
    budget = sampler._layout.limits.budgets[0]
    return budget.pad_to_multiple if budget else None


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse the options of a framework's loader that would change the batches or their order."""
    if taken := [name for name in _SAMPLERS_JOB if name in options]:
        raise TypeError(f"the sampler decides the batches, so leave out {', '.join(taken)}")
    for name, allowed in ("in_order", True), ("auto_reload", False), ("snapshot_every_n_steps", 1):
        if options.get(name, allowed) != allowed:
            raise ValueError(
                f"{name}={options[name]} would lose track of the position: leave it out"
            )


def _round_up(multiple: int, length: float) -> float:
    return math.ceil(length / multiple) * multiple
