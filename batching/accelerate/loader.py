"""A loader that follows an ``Accelerator``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .. import torch as plain
from .._adapters.versions import require
from ..core.sampler import BatchSampler
from .devices import data_parallel_ranks, deepspeed_config, on_device


class Loader(plain.Loader):
    """A loader that is already prepared: sharded, on the device, and part of ``save_state``.

    The other arguments are those of `batching.torch.Loader`.

    Args:
        accelerator: Gives the rank, the device and the gradient accumulation.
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
        require("accelerate", "torch")
        if not hasattr(accelerator, "register_for_checkpointing"):
            raise TypeError(f"accelerator must be an Accelerator, got {type(accelerator).__name__}")
        self._accelerator, self._data_ranks = accelerator, data_parallel_ranks(accelerator)
        config = deepspeed_config(accelerator)
        if config.get("train_micro_batch_size_per_gpu") == "auto":
            # Accelerate would look for a DataLoader's batch_size. DeepSpeed only reports it.
            config["train_micro_batch_size_per_gpu"] = 1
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
        configured = deepspeed_config(self._accelerator).get("gradient_accumulation_steps")
        if isinstance(configured, int):  # it replaces the accelerator's once the model is prepared
            return configured
        return self._accelerator.gradient_accumulation_steps

    def _begin_pass(self) -> None:
        super()._begin_pass()
        self._loaded.set_epoch(self.sampler.epoch)  # which Accelerate passes on to the dataset

    def _build(self, dataset: Any, options: dict[str, Any]) -> Any:
        return on_device(self._accelerator, super()._build(dataset, options))
