"""A loader's batches as a sampler plans them.

Workers prefetch from a copy of the plan, so the sampler's own position is always what the training
loop has received.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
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
from .base import BaseLoader, Upcoming
from .epoch import EpochIterator
from .fetch import Entry
from .hooks import BatchRecords, TrainerHooks
from .joining import join, next_length
from .skips import Skips, load_skipped, save_skipped
from .steps import StepTable


@dataclass
class _Restored:
    """What a loaded state holds beside the sampler's position, until its pass begins."""

    epoch: int
    skipped: dict[int, Exception]


class PlannedBatches:
    """Follows a sampler's plan through any framework's loader.

    Attributes:
        upcoming: The batch sampler for that loader.
        loaded: That loader. It gives an `Entry` for each batch of `upcoming`.
        fetcher: What that loader loads from. Only ``skip_bad`` needs it.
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
        upcoming: type[Upcoming] = Upcoming,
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
        self._counts = as_counts(counts, sampler.lengths)
        sizes_vary = any(internal.cost(sampler).budgets) or isinstance(sampler, StepBatchSampler)
        self.needs_weights = sizes_vary or counts is not None
        self._uneven = uneven
        self._restored: _Restored | None = None
        self._skipped_in: int | None = None  # the epoch that `skips` is about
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
        trained = self.hooks.trained() if consumed is None and not self._restored else None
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
        self.sampler.load_state_dict(state, new_limits=new_limits or self._new_limits)
        self._restored = _Restored(self.sampler.epoch, load_skipped(state))

    def __len__(self) -> int:
        self._join(may_change=not self._has_begun)
        batches = next_length(self.sampler, self.hooks.accumulation())
        return len(range(batches)[self.upcoming.turns])

    def turns(self, feed: BaseLoader) -> BatchRecords:
        """One pass. The sampler moves by one batch for each that is drawn."""
        table, start = self._begin_pass(feed)
        self._has_begun = True
        yield from EpochIterator(self, table, start, self.upcoming.turns).turns()

    def fetch(self, indices: list[int]) -> Entry:
        """Load any one batch in this process."""
        return self.fetcher[self.upcoming.keys(indices)]

    def waits_for_others(self) -> bool:
        """Whether other processes train in step with this one."""
        several = self.sampler.world_size > 1 or self.hooks.shares_a_model()
        return several and not self._may_be_uneven()

    def _begin_pass(self, feed: BaseLoader) -> tuple[StepTable, int]:
        """Settle which batches the pass takes; give their steps, and the round to start at."""
        sampler = self.sampler
        self._join(may_change=True)
        self._check_dataset()
        self.hooks.begin_pass(feed)
        if (sampler.world_size > 1 or self.hooks.shares_a_model()) and not self._compared:
            self.hooks.compare_ranks(feed)
            self._compared = True

        # What came before a resume counts too, if it was batched the same way.
        position = internal.position(sampler)
        plan = internal.whole_stretch(sampler)
        plan = plan.in_steps(plan.world_size, self.accumulate, self.exact_cost)

        # A pass that goes on within an epoch keeps that epoch's count of skipped items.
        goes_on = position.consumed or position.earlier
        self.skips.errors = self._skipped_so_far(position.epoch) if goes_on else {}
        self._skipped_in = position.epoch
        self._restored = None
        self.length_check.begin()
        whole_epoch = sampler.plan(position.epoch, all_ranks=True) if position.earlier else plan
        self._begin_metering(plan, whole_epoch, position)

        rounds = len(plan) // plan.world_size
        counted_before = self.hooks.counted_before(rounds, len(sampler))
        return StepTable(plan, whole_epoch, self._counts, counted_before), position.consumed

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
        if self._restored:
            return dict(self._restored.skipped) if self._restored.epoch == epoch else {}
        return self.skips.errors if self._skipped_in == epoch else {}

    def _may_be_uneven(self) -> bool:
        batches = len(self.sampler) * self.sampler.world_size
        return self._uneven or self.hooks.may_be_uneven(batches)

    def _join(self, may_change: bool) -> None:
        if self.upcoming.turns.step:
            return
        hooks = self.hooks
        ranks = hooks.ranks()
        try:
            join(self.sampler, ranks, hooks.accumulation(), may_change, hooks.needs_whole_steps)
        except UnevenRanks as error:
            if not ranks:
                raise
            if not self._may_be_uneven():
                raise ValueError(f"{error}; for inference, give the loader uneven=True") from None
            self.upcoming.turns = slice(ranks[0], None, ranks[1])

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
