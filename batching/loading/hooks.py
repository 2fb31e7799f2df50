"""What a loader asks of the program that draws its batches. Each trainer has a subclass."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .faults import Fault


@dataclass
class BatchRecord:
    """One batch on its way to the loop.

    Attributes:
        batch: Until the loop has it.
        size: Its number of items; 0 if it only repeats another batch to keep step.
        share: Its count over the epoch's mean count in one rank's optimiser step.
        ends_step: Whether the optimiser steps after it.
        ends_epoch: Whether it is the pass's last.
        indices: Its items, if they have an index.
        weighted: Whether the loop has read its weight, or a trainer has applied it.
        any_rank_repeats: Whether this rank or another only repeats a batch at this point.
    """

    batch: Any
    size: int
    share: float
    ends_step: bool
    ends_epoch: bool
    indices: list[int] | None = None
    weighted: bool = False
    any_rank_repeats: bool = False


# An error travels as a value, since raising it would end every generator on its way.
BatchRecords = Iterator[BatchRecord | Fault]


class TrainerHooks:
    """A loop of the user's own, in a process that knows of no others.

    Where a method takes a ``feed``, that is the loader.

    Attributes:
        draws_ahead: Whether the loop may not have begun on the latest batch that it has drawn.
        needs_whole_steps: Whether an epoch's batches must be a multiple of its accumulation.
    """

    draws_ahead = False
    needs_whole_steps = False

    # Ranks

    def ranks(self) -> tuple[int, int] | None:
        """This process's data-parallel rank and the number of ranks, if it knows them."""
        return None

    def shares_a_model(self) -> bool:
        """Whether several processes take each share of the batches."""
        return False

    def may_be_uneven(self, batches: int) -> bool:
        """Whether ranks that share so many batches do not wait for each other after each."""
        return False

    def exchange(self, value: Any) -> list[Any] | None:
        """Every process's ``value``, or ``None`` if the others cannot be reached."""
        return None

    def compare_ranks(self, feed: Any) -> None:
        """Raise on every rank unless all have the same sampler."""

    def seed(self) -> int | None:
        """The trainer's seed, for a sampler or stream without its own. All ranks give the same."""
        return None

    # Optimiser steps

    def accumulation(self) -> int | None:
        """The accumulation of a trainer, which divides each loss by it; ``None`` without one."""
        return None

    def counts_batches(self) -> bool:
        """Whether it finds its steps or its position by counting, and so needs every batch."""
        return (self.accumulation() or 1) > 1

    def counted_before(self, batches: int, epoch_length: int) -> int:
        """Its count of batches when the last so many ``batches`` of an epoch begin."""
        return 0

    def check_steps(self) -> None:
        """Raise if it does not step where the loader's ``weight`` and ``ends_step`` expect."""

    # A pass

    def is_ready(self) -> bool:
        """Whether it wants batches, and is not only trying the loader out."""
        return True

    def begin_pass(self, feed: Any) -> None:
        """The last chance to select an epoch or a position."""

    def deliver(self, feed: Any, turns: BatchRecords) -> BatchRecords:
        """The pass as the loop is to get it: moved to a device, say, or with the meter logged."""
        return turns

    def waiting(self) -> int:
        """How many of the batches that it has drawn it has not yet begun on."""
        return 0

    # Checkpoints

    def trained(self) -> int | None:
        """How many of this pass's batches it has finished, if that may not be all that it drew."""
        return None

    def saved(self) -> dict[str, Any] | None:
        """The state to save in place of the loader's own, if it holds one."""
        return None

    def restored(self, feed: Any, state: Mapping[str, Any]) -> None:
        """Called when the loader has loaded ``state``, to bring its own counters into line."""
