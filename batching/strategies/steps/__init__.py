"""Draw each optimiser step at random, and sort only inside it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...core.checks import NotGiven, check_bool, check_int
from ...core.options import Options, check_pieces, steps_in, with_steps
from ...core.sampler import BatchSampler
from ...core.steps import Steps
from .scheduler import StepsFirst, StepStrategy

if TYPE_CHECKING:
    from typing_extensions import Unpack


class StepBatchSampler(BatchSampler):
    """Random optimiser steps of a fixed size, each split by length into micro-batches.

    A step's items do not depend on the ranks, the accumulation or the limits, so one CPU and many
    GPUs compute the same gradients. It saves padding wherever a step has several batches. Multiply
    each loss by the loader's ``weight``. Takes the options of `BatchSampler`, of which
    ``batch_size`` and ``budget`` are optional, and:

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

    def __init__(
        self,
        lengths: Any,
        step_size: int,
        accumulate: int | None = None,
        stratify: bool = True,
        **options: Unpack[Options],
    ) -> None:
        strategy = StepStrategy(check_int("step_size", step_size), check_bool("stratify", stratify))
        options["using"] = _with_accumulation(options.get("using", ()), accumulate)
        super().__init__(lengths, strategy, **options)

    def replace(self, **options: Any) -> StepBatchSampler:
        """A new sampler, at its start, with ``accumulate`` or shared options changed."""
        own = self._hardware.steps
        using = check_pieces(options.pop("using", (*self._data.pieces, own)))
        using = using if Steps in map(type, using) else [*using, Steps(accumulate=own.accumulate)]
        if "accumulate" in options:
            using = with_steps(using, accumulate=Steps.accumulate)  # back to not given
            using = _with_accumulation(using, options.pop("accumulate"))
        return super().replace(using=using, **options)


def _with_accumulation(using: Any, accumulate: int | None) -> list[Any]:
    pieces = check_pieces(using)
    if accumulate is None:
        return pieces
    if not isinstance(steps_in(pieces).accumulate, NotGiven):
        raise ValueError("give accumulate to the sampler or to Steps, not both")
    return with_steps(pieces, accumulate=accumulate)
