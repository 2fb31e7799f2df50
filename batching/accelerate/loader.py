"""A loader that follows an ``Accelerator``."""

from __future__ import annotations

from typing import Any

from .. import torch as plain
from ..core.sampler import BatchSampler
from ..loading.pickles import remember_call
from .devices import naming_the_accumulation
from .hooks import AcceleratorHooks


class Loader(plain.Loader):
    """A loader that is already prepared: sharded, on the device, and part of ``save_state``.

    The other arguments are those of `batching.torch.Loader`.

    Args:
        accelerator: Gives the rank, the device and the gradient accumulation.
        checkpoint: Register the position with ``accelerator.save_state`` and ``load_state``.
    """

    @remember_call(checkpoint=False)  # a pickled accelerator has this loader registered
    def __init__(
        self,
        accelerator: Any,
        dataset: Any,
        sampler: BatchSampler | None = None,
        *,
        checkpoint: bool = True,
        **options: Any,
    ) -> None:
        hooks = AcceleratorHooks(accelerator)
        with naming_the_accumulation():
            super().__init__(dataset, sampler, hooks=hooks, **options)
        if checkpoint:
            accelerator.register_for_checkpointing(self)

    @property
    def batch_sampler(self) -> Any:
        """Refused: ``skip_first_batches`` asks for it to build a loader that bypasses this one."""
        raise AttributeError(
            "this loader needs no skip_first_batches: accelerator.load_state restores its "
            "position, or else loader.sampler.seek(epoch, batches)"
        )

    @property
    def drop_last(self) -> Any:
        """Refused: for a stream, ``skip_first_batches`` asks for this instead."""
        raise AttributeError(
            "this loader needs no skip_first_batches: accelerator.load_state restores its position"
        )
