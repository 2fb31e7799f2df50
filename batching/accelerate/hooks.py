"""What a loader asks of an ``Accelerator``."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from accelerate.utils import send_to_device

from ..loading.base import BaseLoader
from ..loading.hooks import BatchRecord, BatchRecords
from ..torch.hooks import TorchHooks
from .devices import accumulation, join
from .private import PreparedLoader, set_batches_done


class AcceleratorHooks(TorchHooks):
    """Follows an ``Accelerator``, and tells it when an epoch ends."""

    def __init__(self, accelerator: Any) -> None:
        self._ranks = join(accelerator)
        self._accelerator = accelerator
        self._restored_step: tuple[int, int] | None = None  # an epoch, and the batches done in it

    def ranks(self) -> tuple[int, int]:
        """Processes that split one model share a rank."""
        return self._ranks

    def shares_a_model(self) -> bool:
        """Whether there are more processes than ranks."""
        return self._ranks[1] < self._accelerator.num_processes

    def accumulation(self) -> int:
        """The accelerator's gradient accumulation, or DeepSpeed's."""
        return accumulation(self._accelerator)

    def restored(self, loader: BaseLoader, state: Mapping[str, Any]) -> None:
        """Note the count of batches by which Accelerate is to find the steps."""
        self._restored_step = (loader.epoch, loader.state_dict()["consumed"])
        if hasattr(loader, "sampler") and not loader.sampler.upcoming():
            self._restored_step = (loader.epoch, 0)  # the state's epoch is over

    def begin_pass(self, loader: BaseLoader) -> None:
        """Set Accelerate's count, and tell a dataset its epoch, as a prepared loader does."""
        # Accelerate's restored count may be for another accumulation or other processes.
        if self._restored_step and loader.accumulate > 1:
            epoch, done = self._restored_step
            set_batches_done(self._accelerator, done if epoch == loader.epoch else 0)
        self._restored_step = None
        if hasattr(loader, "sampler") and hasattr(loader.dataset, "set_epoch"):
            loader.dataset.set_epoch(loader.epoch)

    def deliver(self, loader: BaseLoader, records: BatchRecords) -> BatchRecords:
        """Move each batch to the device, and end the accumulation with the last batch."""
        with PreparedLoader(self._accelerator) as prepared:
            for record in records:
                if isinstance(record, BatchRecord):
                    prepared.note(record.ends_epoch)
                    record.batch = self._on_device(record.batch)
                yield record

    def _on_device(self, batch: Any) -> Any:
        accelerator = self._accelerator
        if accelerator.distributed_type == "XLA":  # XLA runs a step only when told to
            import_module("torch_xla.core.xla_model").mark_step()
        if not accelerator.device_placement:
            return batch
        return send_to_device(batch, accelerator.device, accelerator.non_blocking)
