"""The hooks through which a loader follows a trainer, and the record of one batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .bad_items import Fault


@dataclass
class BatchRecord:
    """One batch on its way to the loop.

    Attributes:
        batch: The collated batch, until the loop has received it.
        size: Its number of items; 0 if it only repeats another batch to keep step.
        share: Its count over the epoch's mean count in one rank's optimiser step.
        ends_step: Whether the optimiser steps after it.
        ends_epoch: Whether it is the pass's last.
        indices: Its items' indices in the dataset; ``None`` for a stream.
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
    """The defaults suit a plain loop in one process. Each trainer's adapter has a subclass.

    Attributes:
        draws_ahead: Whether the trainer prefetches a batch before it trains on the previous one.
        needs_whole_steps: Whether an epoch's batches must be a multiple of the accumulation.
    """

    draws_ahead = False
    needs_whole_steps = False

    # Ranks

    def ranks(self) -> tuple[int, int] | None:
        """This process's data-parallel rank and the number of ranks, if they are known."""
        return None

    def shares_a_model(self) -> bool:
        """Whether several processes get the same batches, as under tensor parallelism."""
        return False

    def may_be_uneven(self, batches: int) -> bool:
        """Whether the ranks may get unequal shares of so many batches, as they never wait."""
        return False

    def exchange(self, value: Any) -> list[Any] | None:
        """Every process's ``value``, or ``None`` if the others cannot be reached."""
        return None

    def compare_ranks(self, loader: Any) -> None:
        """Raise on every rank unless all have the same sampler."""

    def seed(self) -> int | None:
        """The trainer's seed, for a sampler or stream without its own. All ranks give the same."""
        return None

    # Optimiser steps

    def accumulation(self) -> int | None:
        """The accumulation of a trainer, which divides each loss by it; ``None`` without one."""
        return None

    def counts_batches(self) -> bool:
        """Whether the trainer finds its steps or position by counting, and so needs every batch."""
        return (self.accumulation() or 1) > 1

    def counted_before(self, batches: int, epoch_length: int) -> int:
        """The trainer's count of batches when an epoch has only so many ``batches`` left."""
        return 0

    def check_steps(self) -> None:
        """Raise if the trainer does not step where ``loader.ends_step`` says."""

    # A pass

    def is_ready(self) -> bool:
        """Whether the trainer wants batches, and is not only trying the loader out."""
        return True

    def begin_pass(self, loader: Any) -> None:
        """The last chance to select an epoch or a position."""

    def deliver(self, loader: Any, records: BatchRecords) -> BatchRecords:
        """Wrap the pass, for example to move each batch to a device or to log the meter."""
        return records

    def waiting(self) -> int:
        """The number of batches that the trainer has prefetched and not begun to train on."""
        return 0

    # Checkpoints

    def trained(self) -> int | None:
        """The number of this pass's batches that are trained on; ``None`` for all those drawn."""
        return None

    def saved(self) -> dict[str, Any] | None:
        """The state to save in place of the loader's, if the hooks hold one."""
        return None

    def restored(self, loader: Any, state: Mapping[str, Any]) -> None:
        """Called when the loader has loaded ``state``, to correct the trainer's counters."""
