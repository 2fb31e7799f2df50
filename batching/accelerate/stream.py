"""A stream's loader that follows an ``Accelerator``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import send_to_device

from ..torch.stream import BatchedStream
from ..torch.stream import loader as plain
from .devices import accumulation, join


class StreamLoader(plain.StreamLoader, DataLoaderStateMixin):
    """One that is already prepared: split by rank, on the device, and part of ``save_state``."""

    def __init__(
        self,
        accelerator: Any,
        dataset: BatchedStream,
        sampler: None = None,
        *,
        checkpoint: bool = True,
        **options: Any,
    ) -> None:
        self._accelerator, self._data_ranks = accelerator, join(accelerator)
        self.gradient_state = accelerator.gradient_state
        super().__init__(dataset, sampler, **options)
        if checkpoint:
            accelerator.register_for_checkpointing(self)

    @property
    def drop_last(self) -> Any:
        """Refused: ``skip_first_batches`` asks for it to build a loader that bypasses this one."""
        raise AttributeError(
            "this loader needs no skip_first_batches: accelerator.load_state restores its position"
        )

    def __iter__(self) -> Iterator[Any]:
        accelerator = self._accelerator
        self.begin()
        try:
            for batch in super().__iter__():
                turn = self._latest_turn()
                self.end_of_dataloader = turn.ends_epoch  # where gradient accumulation ends
                if accelerator.device_placement:
                    batch = send_to_device(batch, accelerator.device, accelerator.non_blocking)
                yield batch
        finally:
            self.end()

    def _begin_pass(self) -> None:
        # Accelerate finds the steps by this count, which a break or another run has left anywhere.
        if self.accumulate > 1 and self._restored:
            self._accelerator.step = self._upcoming().consumed

    def _ranks(self) -> tuple[int, int]:
        return self._data_ranks

    def _accumulation(self) -> int | None:
        return accumulation(self._accelerator)
