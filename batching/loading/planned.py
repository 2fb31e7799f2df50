"""A loader's batches as a sampler plans them.

Workers prefetch from a copy of the plan, so the sampler's own position is always what the training
loop has received.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..core import internal
from ..core.checks import as_counts
from ..core.cost import Cost
from ..core.errors import UnevenRanks
from ..core.plan import Plan
from ..core.sampler import BatchSampler
from ..core.state import Position
from ..meter.length_check import LengthCheck
from ..meter.planned import PlanMeter
from ..strategies.steps import StepBatchSampler
from .bad_items import Skips, load_skipped, save_skipped
from .base import BaseLoader
from .epoch import EpochIterator
from .fetch import Entry, PrefetchSampler
from .hooks import BatchRecords, TrainerHooks
from .joining import join, next_length


class PlannedBatches:
    """Follows a sampler's plan through any framework's loader.

    Attributes:
        upcoming: The batch sampler for the framework's loader.
        loaded: The framework's loader. It gives an `Entry` for each batch of `upcoming`.
        fetcher: The `Fetcher` that the framework's loader reads. Only ``skip_bad`` needs it.
        counts: Each item's tokens or frames, if the loss is a mean over those.
        exact_cost: Prices the batches, if the loader itself pads them.
    """

    loaded: Iterable[Entry]
    fetcher: Any
    exact_cost: Cost | None = None

    def __init__(
        self,
        dataset: Any,
        sampler: BatchSampler,
        hooks: TrainerHooks,
        *,
        new_limits: bool = False,
        counts: Any = None,
        uneven: bool = False,
        skip_bad: int = 0,
        upcoming: type[PrefetchSampler] = PrefetchSampler,
    ) -> None:
        if not isinstance(sampler, BatchSampler):
            raise TypeError(f"sampler must be one of batching's, got {type(sampler).__name__}")
        self.dataset = dataset
        self.sampler = sampler
        self.hooks = hooks
        self._check_dataset()
        self.upcoming = upcoming(sampler)
        self.skips = Skips(skip_bad)
        self.meter = PlanMeter(sampler.lengths, internal.cost(sampler))
        self.length_check = LengthCheck(sampler, dataset.__getitem__)
        self._new_limits = new_limits
        self.counts = as_counts(counts, sampler.lengths)
        sizes_vary = any(internal.cost(sampler).budgets) or isinstance(sampler, StepBatchSampler)
        self.needs_weights = sizes_vary or counts is not None
        self._uneven = uneven
        self._skips_epoch: int | None = None
        self._compared = False
        self._has_begun = False
        self._join(may_change=True)

    @property
    def epoch(self) -> int:
        """The epoch that the next pass takes."""
        return self.sampler.epoch

    @property
    def accumulate(self) -> int:
        """The number of batches on each rank in an optimiser step."""
        return self.hooks.accumulation() or self.sampler.accumulate

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass."""
        self.sampler.set_epoch(epoch)

    def state_dict(self, consumed: int | None) -> dict[str, Any]:
        """The sampler's position, with the items that its epoch has skipped."""
        # A trainer's accumulation may already be that of the next epoch.
        self._join(may_change=not self._has_begun)
        trained = self.hooks.trained() if consumed is None else None
        if trained is not None:
            # A checkpoint written on an exception has one batch drawn but not trained on.
            consumed = max(0, min(internal.drawn(self.sampler), trained))
        state = self.sampler.state_dict(consumed)
        if state["consumed"] or state["earlier"]:
            state |= save_skipped(self._skipped_so_far(state["epoch"]))
        return state

    def load_state_dict(self, state: Mapping[str, Any], new_limits: bool) -> None:
        """Make the next pass continue where `state_dict` was called."""
        self._join(may_change=True)
        seed = state.get("seed") if isinstance(state, Mapping) else None
        if self.hooks.seed() is not None and isinstance(seed, int):
            internal.offer_seed(
                self.sampler, seed
            )  # a run goes on with the seed that it began with
        self.sampler.load_state_dict(state, new_limits=new_limits or self._new_limits)
        self.restore_progress({**state, "epoch": self.sampler.epoch})

    def progress(self) -> dict[str, Any]:
        """For a pickle: the skipped items. The sampler's own pickle has the position."""
        return {"epoch": self._skips_epoch} | save_skipped(self.skips.errors)

    def restore_progress(self, progress: dict[str, Any]) -> None:
        """Take over what `progress` gave."""
        self.skips.errors = load_skipped(progress)
        self._skips_epoch = progress["epoch"]

    def __len__(self) -> int:
        self._join(may_change=not self._has_begun)
        batches = next_length(self.sampler, self.hooks.accumulation())
        return len(range(batches)[self.upcoming.rounds])

    def records(self, loader: BaseLoader) -> BatchRecords:
        """One pass. The sampler moves by one batch for each that is drawn."""
        yield from self._begin_pass(loader)

    def waits_for_others(self) -> bool:
        """Whether other processes train in step with this one."""
        several = self.sampler.world_size > 1 or self.hooks.shares_a_model()
        return several and not self._may_be_uneven()

    def _begin_pass(self, loader: BaseLoader) -> EpochIterator:
        """Settle the ranks, the epoch and the position, which the trainer may have changed."""
        sampler = self.sampler
        self._join(may_change=True)
        self._check_dataset()
        self.hooks.begin_pass(loader)
        if (sampler.world_size > 1 or self.hooks.shares_a_model()) and not self._compared:
            self.hooks.compare_ranks(loader)
            self._compared = True

        # The plan includes the batches before a resume, if the hardware was the same.
        position = internal.position(sampler)
        plan = internal.whole_stretch(sampler)
        plan = plan.in_steps(plan.world_size, self.accumulate, self.exact_cost)

        # A pass that goes on within an epoch keeps that epoch's count of skipped items.
        self.skips.errors = self._skipped_so_far(position.epoch) if self.upcoming.resumes() else {}
        self._skips_epoch = position.epoch
        self.length_check.begin()
        whole_epoch = sampler.plan(position.epoch, all_ranks=True) if position.earlier else plan
        self._begin_metering(plan, whole_epoch, position)
        self._has_begun = True
        return EpochIterator(self, plan, whole_epoch, position.consumed)

    def _begin_metering(self, plan: Plan, whole_epoch: Plan, position: Position) -> None:
        skipped = list(self.skips.errors)
        earlier = None
        if position.earlier:
            # The epoch's other items were trained on under other hardware options.
            earlier = np.setdiff1d(whole_epoch.indices, np.r_[plan.indices, skipped])
        self.meter.begin(plan, position.consumed, earlier)
        self.meter.skipped = len(skipped) if self.skips.limit else None
        if skipped:
            done = plan.indices[: plan.offsets[position.consumed * plan.world_size]]
            places = np.flatnonzero(np.isin(done, skipped))
            for number in plan.offsets.searchsorted(places, "right").tolist():
                self.meter.lose(number - 1, skipped)

    def _skipped_so_far(self, epoch: int) -> dict[int, Exception]:
        return self.skips.errors if self._skips_epoch == epoch else {}

    def _may_be_uneven(self) -> bool:
        batches = len(self.sampler) * self.sampler.world_size
        return self._uneven or self.hooks.may_be_uneven(batches)

    def _join(self, may_change: bool) -> None:
        """Give the sampler this process's rank, and the trainer's seed and accumulation."""
        if self.upcoming.rounds.step:
            return
        hooks = self.hooks
        if not self._has_begun and (seed := hooks.seed()) is not None:
            internal.offer_seed(self.sampler, seed)
        ranks = hooks.ranks()
        try:
            join(self.sampler, ranks, hooks.accumulation(), may_change, hooks.needs_whole_steps)
        except UnevenRanks as error:
            if not ranks:
                raise
            if not self._may_be_uneven():
                raise ValueError(f"{error}; for inference, give the loader uneven=True") from None
            self.upcoming.rounds = slice(ranks[0], None, ranks[1])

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


class SamplerLoader(BaseLoader):
    """A loader that always has a sampler.

    Attributes:
        sampler: The sampler that was passed in, now with this process's rank.
    """

    _batches: PlannedBatches

    def __init__(self, batches: PlannedBatches) -> None:
        super().__init__(batches.dataset, batches, batches.hooks)
        self.sampler = batches.sampler
