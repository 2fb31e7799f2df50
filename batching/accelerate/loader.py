"""A loader that follows an ``Accelerator``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .. import torch as plain
from ..core.sampler import BatchSampler
from .devices import accumulation, join, on_device
from .stream import StreamLoader


class Loader(plain.Loader):
    """A loader that is already prepared: sharded, on the device, and part of ``save_state``.

    The other arguments are those of `batching.torch.Loader`.

    Args:
        accelerator: Gives the rank, the device and the gradient accumulation.
        checkpoint: Register the position with ``accelerator.save_state`` and ``load_state``.
    """

    _for_streams = StreamLoader

    def __init__(
        self,
        accelerator: Any,
        dataset: Any,
        sampler: BatchSampler | None = None,
        *,
        checkpoint: bool = True,
        **options: Any,
    ) -> None:
        self._accelerator, self._data_ranks = accelerator, join(accelerator)
        super().__init__(dataset, sampler, **options)
        if checkpoint:
            accelerator.register_for_checkpointing(self)

    @property
    def batch_sampler(self) -> Any:
        """Refused: ``skip_first_batches`` asks for it to build a loader that bypasses this one."""
        raise AttributeError(
            "this loader needs no skip_first_batches: accelerator.load_state restores its "
            "position, or else loader.sampler.seek(epoch, batches)"
        )

    def __iter__(self) -> Iterator[Any]:
        def loaded() -> Iterator[Any]:
            if len(self.sampler.upcoming()):  # older Accelerates give None for an empty pass
                yield from self._loaded

        return self._deliver(loaded())

    def load_state_dict(self, state: Mapping[str, Any], *, new_limits: bool = False) -> None:
        """Make the next pass continue where `state_dict` was called."""
        super().load_state_dict(state, new_limits=new_limits)
        if state["consumed"]:
            # Accelerate finds the steps by its count of batches, which it has restored from a run
            # whose accumulation or processes may have been others.
            unfinished = len(self.sampler.upcoming()) > 0
            self._accelerator.step = self.state_dict()["consumed"] if unfinished else 0

    def _ranks(self) -> tuple[int, int]:
        return self._data_ranks

    def _shares_a_model(self) -> bool:
        return self._data_ranks[1] < self._accelerator.num_processes

    def _accumulation(self) -> int | None:
        return accumulation(self._accelerator)

    def _begin_pass(self) -> None:
        super()._begin_pass()
        self._loaded.set_epoch(self.sampler.epoch)  # which Accelerate passes on to the dataset

    def _build(self, dataset: Any, options: dict[str, Any]) -> Any:
        return on_device(self._accelerator, super()._build(dataset, options))
