"""Batching for Accelerate."""

from __future__ import annotations

from typing import Any

from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader

from . import torch as plain
from .core.sampler import BatchSampler

__all__ = ["Loader"]


class Loader(plain.Loader):
    """A loader that is already prepared: sharded, on the device, and part of ``save_state``.

    The other arguments are those of `batching.torch.Loader`.

    Args:
        accelerator: Gives the rank and the device.
        checkpoint: Register the position with ``accelerator.save_state`` and ``load_state``.
    """

    def __init__(
        self,
        accelerator: Any,
        dataset: Any,
        sampler: BatchSampler,
        *,
        checkpoint: bool = True,
        **options: Any,
    ) -> None:
        if not hasattr(accelerator, "register_for_checkpointing"):
            raise TypeError(f"accelerator must be an Accelerator, got {type(accelerator).__name__}")
        for name in "split_batches", "dispatch_batches":
            if getattr(accelerator, name):
                raise ValueError(
                    f"{name}=True cuts batches up among the processes, but the sampler gives each "
                    "process whole batches of its own: turn it off"
                )
        self._device = accelerator.device if accelerator.device_placement else None
        self._non_blocking = accelerator.non_blocking
        self._share = _data_parallel_ranks(accelerator)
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

    def _ranks(self) -> tuple[int, int]:
        return self._share

    def _build(self, dataset: Any, options: dict[str, Any]) -> Any:
        # As one process, so nothing is sharded again; gradient accumulation still learns of
        # the epoch's last batch.
        return prepare_data_loader(
            super()._build(dataset, options),
            self._device,
            num_processes=1,
            process_index=0,
            put_on_device=self._device is not None,
            non_blocking=self._non_blocking,
        )


def _data_parallel_ranks(accelerator: Any) -> tuple[int, int]:
    """How Accelerate would shard a loader: processes that split one model share their data."""
    probe = prepare_data_loader(
        DataLoader([0]),  # type: ignore[arg-type]
        torch_device_mesh=accelerator._prepare_device_mesh(),
    )
    shard = probe.batch_sampler
    return getattr(shard, "process_index", 0), getattr(shard, "num_processes", 1)
