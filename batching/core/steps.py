"""The options that say how batches form optimiser steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .checks import NotGiven, check_bool, check_int, short_repr

_ONE = NotGiven(1)

if TYPE_CHECKING:
    _Count = int
else:
    _Count = Any  # Hydra reads the annotations, and takes no subclass of int for an int


@dataclass(frozen=True)
class Steps:
    """How any strategy's batches form optimiser steps. Pass it in ``using=[...]``.

    ``accumulate`` and ``spread`` are also keywords of every sampler. For steps with a fixed number
    of items, whatever the hardware, see `StepBatchSampler`.

    Args:
        balance: Give the ranks batches of like cost in each step, so that none waits. Without
            it they take turns, and a step's lengths are more varied.
        accumulate: Make ``len()`` a multiple of this, for gradient accumulation.
        spread: Keep the strategy's batches, but order them anew in each epoch, so that every
            optimiser step has all lengths. Where a step has too few batches for that, as on one
            device, any few steps in a row have them.
        same_group: Take all batches of a step from one of the `Groups`, for models with a head
            for each language or task.
    """

    balance: bool = True
    accumulate: _Count = _ONE
    spread: bool = False
    same_group: bool = False

    __repr__ = short_repr

    def __post_init__(self) -> None:
        checked = vars(self)
        for name in "balance", "spread", "same_group":
            checked[name] = check_bool(name, checked[name])
        checked["accumulate"] = check_int("accumulate", self.accumulate)
