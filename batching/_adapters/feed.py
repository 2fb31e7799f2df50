"""What every adapter does: rank, position, meter and the check of the dataset's length."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..core import internal
from ..core.arrays import Floats
from ..core.checks import NotGiven, as_counts
from ..core.cost import Cost
from ..core.plan import Plan
from ..core.sampler import BatchSampler
from ..meter import PaddingMeter
from .meter import PlanMeter
from .sizes import Observed, SizeCheck

_SAMPLERS_JOB = ("batch_size", "batch_sampler", "shuffle", "drop_last", "last_batch")


class Upcoming:
    """The batch sampler that a framework's loader gets. Drawing from it moves nothing."""

    def __init__(self, sampler: BatchSampler) -> None:
        self._sampler = sampler
        self.turns = slice(None)  # the batches to take, where ranks take turns at one sampler's

    def __len__(self) -> int:
        return len(range(len(self._sampler))[self.turns])

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._sampler.upcoming()[self.turns])


class Feed:
    """Hands out loaded batches, and moves the sampler by one batch for each.

    Workers prefetch from a copy of the plan, so the sampler's own position is always what
    the training loop has received.

    Attributes:
        sampler: The sampler that was passed in, now with this process's rank.
        indices: The items of the latest batch.
    """

    _loaded: Iterable[Any]  # one entry for each batch of `Upcoming`

    def __init__(
        self, dataset: Any, sampler: BatchSampler, new_limits: bool = False, counts: Any = None
    ) -> None:
        if not isinstance(sampler, BatchSampler):
            raise TypeError(f"sampler must be one of batching's, got {type(sampler).__name__}")
        self.dataset, self.sampler, self._new_limits = dataset, sampler, new_limits
        self.indices: list[int] = []
        self._check_dataset()
        self._counts = as_counts(counts, sampler.lengths)
        self._weights: Floats | None = None
        self._meter, self._size_check = PlanMeter(sampler.lengths), SizeCheck(sampler)
        self._join()

    @property
    def accumulate(self) -> int:
        """The number of batches on each rank in an optimiser step."""
        return self._accumulation() or self.sampler.accumulate

    @property
    def weight(self) -> float:
        """The factor for the latest batch's mean loss, as in ``(loader.weight * loss).backward()``.

        A step's gradients, summed over its batches and averaged over the ranks, are then those
        of one batch with all its items. Where a trainer divides the loss by the accumulation
        itself, the weight leaves that to it.
        """
        plan, number = self._latest_batch()
        if self._weights is None:
            self._weights = plan.loss_weights(self._counts)[:, self.sampler.rank]
        return float(self._weights[number]) / (1 if self._accumulation() else plan.accumulate)

    @property
    def ends_step(self) -> bool:
        """Whether the optimiser steps after the latest batch; if not, use DDP's ``no_sync``."""
        plan, number = self._latest_batch()
        return (number + 1) % plan.accumulate == 0 or (number + 1) * plan.world_size == len(plan)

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
        self._begin_metering()
        # Strict also runs both to their ends, which is how each learns that the pass is over.
        for entry, indices in zip(loaded, self._own_batches(), strict=True):
            batch, observed = self._unwrap(entry, indices)
            self.indices = indices
            self._meter.rounds += 1
            if observed.dealing:
                self._meter.row_shapes.see(self.sampler.lengths[indices], observed.dealing)
            self._size_check.see(indices, observed.sizes)
            yield batch

    def _own_batches(self) -> Iterable[list[int]]:
        """The pass's batches that this process loads. Drawing them moves the sampler."""
        return self.sampler

    def _ranks(self) -> tuple[int, int] | None:
        """This process's rank and the number of ranks; ``None`` to take the sampler's word."""
        return None

    def _accumulation(self) -> int | None:
        """The accumulation of a trainer, which divides each loss by it; ``None`` without one."""
        return None

    def _begin_pass(self) -> None:
        """The last chance to move the sampler."""

    def _unwrap(self, entry: Any, indices: list[int]) -> tuple[Any, Observed]:
        """The batch in an entry of `_loaded`, and its items' sizes where those can be seen."""
        return entry, Observed()

    def _cost(self) -> Cost | None:
        """What prices the batches, if they are padded otherwise than the sampler's cost says."""
        return None

    def _latest_batch(self) -> tuple[Plan, int]:
        if not self.indices or not self._meter.rounds:
            raise RuntimeError("this describes the latest batch, and the loader has given none yet")
        return self._meter.plan, self._meter.rounds - 1

    def _begin_metering(self) -> None:
        # What came before a resume counts too, if it was batched the same way.
        plan = internal.whole_stretch(self.sampler)
        plan = plan.in_steps(plan.world_size, self.accumulate, self._cost())
        self._meter.begin(plan, internal.position(self.sampler).consumed)
        self._size_check.begin()
        self._weights = None

    def _join(self) -> None:
        """Give the sampler this process's rank and the trainer's accumulation, or check them."""
        _, hardware, rank = internal.options(self.sampler)
        world_size, steps = hardware.world_size, hardware.steps
        ranks, accumulate = self._ranks(), self._accumulation()
        alone = world_size == 1 and not isinstance(world_size, NotGiven)  # loads all, on purpose
        if ranks and ranks != (rank, world_size) and not alone:
            if world_size > 1 and not (isinstance(rank, NotGiven) and world_size == ranks[1]):
                raise ValueError(
                    f"the sampler is rank {rank} of {world_size}, but this process is rank "
                    f"{ranks[0]} of {ranks[1]}: build the sampler without rank and world_size"
                )
            rank, world_size = ranks
        if accumulate and isinstance(steps.accumulate, NotGiven):
            # Other samplers keep the batches of their seed, and their last step may be short.
            if internal.needs_accumulation(self.sampler):
                steps = replace(steps, accumulate=accumulate)
        elif accumulate and accumulate != steps.accumulate:
            raise ValueError(
                f"the sampler plans for accumulate={steps.accumulate}, but the trainer accumulates "
                f"{accumulate} batch(es): make them equal, or leave it out of the sampler"
            )
        if (rank, world_size) != (
            self.sampler.rank,
            hardware.world_size,
        ) or steps is not hardware.steps:
            internal.assign(
                self.sampler, replace(hardware, world_size=world_size, steps=steps), rank
            )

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


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse the options of a framework's loader that would change the batches or their order."""
    if taken := [name for name in _SAMPLERS_JOB if name in options]:
        raise TypeError(f"the sampler decides the batches, so leave out {', '.join(taken)}")
    for name, allowed in ("in_order", True), ("auto_reload", False), ("snapshot_every_n_steps", 1):
        if options.get(name, allowed) != allowed:
            raise ValueError(
                f"{name}={options[name]} would lose track of the position: leave it out"
            )
