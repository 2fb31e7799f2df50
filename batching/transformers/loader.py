"""The ``Trainer``'s loader of training batches, from a sampler or a stream."""

from __future__ import annotations

from itertools import islice
from typing import Any

import torch

from .. import accelerate
from .. import torch as plain
from ..accelerate.devices import naming_the_accumulation
from ..accelerate.hooks import AcceleratorHooks
from ..loading.base import BaseLoader
from ..loading.hooks import BatchRecord, BatchRecords


class _TransformersHooks(AcceleratorHooks):
    def __init__(self, trainer: Any) -> None:
        super().__init__(trainer.accelerator)
        self._args = trainer.args

    def accumulation(self) -> int:
        return self._args.gradient_accumulation_steps

    def counts_batches(self) -> bool:
        return True

    def deliver(self, feed: BaseLoader, turns: BatchRecords) -> BatchRecords:
        turns = super().deliver(feed, turns)
        if hasattr(feed, "sampler") and len(feed.sampler.upcoming()) < len(feed):
            # Starting a DataLoader takes a random number, which this epoch took before the resume.
            with torch.random.fork_rng(devices=[]):
                first = list(islice(turns, 1))
            yield from first
        yield from turns


class TrainLoader(accelerate.Loader):
    """It follows the trainer's arguments, and is no part of ``accelerator.save_state``."""

    lag = 0  # how far the trainer's number for a pass is ahead of the epoch
    training_on: BatchRecord | None = (
        None  # the trainer draws a whole step before it trains on any of it
    )

    def __init__(self, trainer: Any, dataset: Any, **options: Any) -> None:
        options["hooks"] = _TransformersHooks(trainer)
        sampler = trainer.batch_sampler
        with naming_the_accumulation():
            plain.Loader.__init__(self, dataset, sampler, skip_bad=trainer.skip_bad, **options)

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
