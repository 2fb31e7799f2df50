"""The ``Trainer``'s loader of training batches, from a sampler or a stream."""

from __future__ import annotations

from typing import Any

from .. import accelerate
from .. import torch as plain
from ..accelerate.devices import naming_the_accumulation
from ..accelerate.hooks import AcceleratorHooks
from ..loading.hooks import BatchRecord


class _TransformersHooks(AcceleratorHooks):
    def __init__(self, trainer: Any, seed: int) -> None:
        super().__init__(trainer.accelerator)
        self._args = trainer.args
        self._seed = seed

    def seed(self) -> int:
        return self._seed

    def accumulation(self) -> int:
        return self._args.gradient_accumulation_steps

    def counts_batches(self) -> bool:
        return True


class TrainLoader(accelerate.Loader):
    """Follows the trainer's arguments, and is no part of ``accelerator.save_state``.

    Attributes:
        collator: What collates the batches.
        lag: How far the trainer's number for a pass is ahead of the epoch.
        packing_was_tried: Whether the model is known to keep this collator's packed items apart.
        training_on: The batch being trained on. The trainer draws a whole step beforehand.
    """

    lag = 0
    packing_was_tried = False
    training_on: BatchRecord | None = None

    def __init__(self, trainer: Any, dataset: Any, seed: int, **options: Any) -> None:
        self.collator = options["collate_fn"]
        options |= {"hooks": _TransformersHooks(trainer, seed), "skip_bad": trainer.skip_bad}
        with naming_the_accumulation():
            plain.Loader.__init__(self, dataset, trainer.batch_sampler, **options)

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass, by the trainer's number for it."""
        super().set_epoch(epoch - self.lag)

    def latest_drawn(self) -> BatchRecord:
        """The batch that was drawn last. Whoever asks takes care of a repeat, of size 0."""
        record = super()._latest_record()
        record.weighted = True
        return record

    def _latest_record(self, member: str = "") -> BatchRecord:
        return self.training_on or super()._latest_record(member)
