"""Draw each optimiser step at random, and sort only inside it."""

from __future__ import annotations

from typing import Any

from ...core.checks import check_bool, check_int
from ...core.options import OptionsButAccumulate, Unpack
from ...core.sampler import BatchSampler
from .scheduler import StepsFirst, StepStrategy


class StepBatchSampler(BatchSampler):
    """Random optimiser steps of a fixed size, each split by length into micro-batches.

    A step's items do not depend on the ranks, the accumulation or the limits, so one CPU and many
    GPUs compute the same gradients, unless the model mixes the items of a batch, as in-batch
    negatives and batch normalisation do.

    It saves padding wherever a step has several batches. Multiply
    each loss by the loader's ``weight``. Takes the options of `BatchSampler`, of which
    ``batch_size`` and ``budget`` are optional, and those below. For steps of full batches under
    any other strategy, see `Steps`.

    Args:
        step_size: The items in an optimiser step, over all ranks. An epoch's steps share its items
            evenly, so they may be a little smaller; with ``drop_last`` each has exactly this many.
        accumulate: The batches on each rank in a step. By default a trainer's, or else the least
            with which every step of every epoch fits ``batch_size`` and ``budget``.
        stratify: Take one item from each band of lengths, so that each step is a miniature of the
            corpus. With ``False`` the steps are those of a plain shuffle.

    >>> sampler = StepBatchSampler(range(1, 101), step_size=20, budget=400, world_size=2)
    >>> sampler.accumulate, len(sampler)
    (2, 10)
    """

    _scheduler_type = StepsFirst
    _strategy_type = StepStrategy

    def __init__(
        self,
        lengths: Any,
        step_size: int,
        accumulate: int | None = None,
        stratify: bool = True,
        **options: Unpack[OptionsButAccumulate],
    ) -> None:
        strategy = StepStrategy(check_int("step_size", step_size), check_bool("stratify", stratify))
        super().__init__(lengths, strategy, accumulate=accumulate, **options)
