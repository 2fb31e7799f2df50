"""Keeping a stream's position and a Lightning ``Trainer``'s counters together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..loading.base import BaseLoader
from ..loading.hooks import BatchRecord, BatchRecords
from ..torch.distributed import find_ranks
from . import private
from .hooks import LightningHooks


class StreamHooks(LightningHooks):
    """Follows a trainer that knows no length.

    Lightning then draws one batch ahead, and draws the first batch before it has finished
    restoring its own counters.
    """

    draws_ahead = True

    def __init__(self, trainer: Any, loss_reduction: str | None) -> None:
        super().__init__(trainer, loss_reduction)
        self._trains = False
        self._loop: Any = None  # the trainer's loop, while it draws from this loader
        self._first = 0  # the batches trained on before the pass
        self._reached = 0  # the batches drawn in the epoch

    @property
    def trains(self) -> bool:
        """Whether the pass began in training; a checkpoint may be saved during validation."""
        return self._trains

    def ranks(self) -> tuple[int, int] | None:
        """The trainer's ranks once it runs, and until then the launcher's ranks."""
        return super().ranks() or find_ranks(self.group)

    def is_ready(self) -> bool:
        """Not if ``estimated_stepping_batches`` starts the loader before any checkpoint is in."""
        trainer = self.trainer
        if not (self.is_running and trainer.training):
            return True
        if trainer.optimizers and not private.is_restoring(trainer):
            return True
        private.forget_training_loader(trainer)
        return False

    def begin_pass(self, loader: BaseLoader) -> None:
        """Select the trainer's epoch."""
        self._trains = self.is_running and self.trainer.training
        self._loop = private.running_loop(self.trainer) if self.is_running else None
        super().begin_pass(loader)
        if self._trains:
            self.load_unrestored_state(loader)
            # On a resume, current_epoch has yet to count the epoch that the checkpoint ended.
            loader.set_epoch(self.trainer.fit_loop.epoch_progress.current.processed)
            self._first = self.progress.total.processed
            self._reached = loader.state_dict()["consumed"]

    def deliver(self, loader: BaseLoader, records: BatchRecords) -> BatchRecords:
        """Log the meter, and let go of the trainer's loop at the end."""
        yield from super().deliver(loader, self._counted(records))
        self._loop = None  # the loop's next batches are another loader's

    def is_last(self, record: BatchRecord) -> bool:
        """At the stream's end, or at ``limit_train_batches``."""
        return record.ends_epoch or self._reached == self.trainer.num_training_batches

    def waiting(self) -> int:
        """The batches that Lightning's fetcher holds."""
        return private.batches_drawn_ahead(self._loop) if self._loop else 0

    def trained(self) -> int | None:
        """The batches of this pass that Lightning has finished."""
        return self.progress.total.processed - self._first if self._trains else None

    def restored(self, loader: BaseLoader, state: Mapping[str, Any]) -> None:
        """Without a length, Lightning cannot tell whether a checkpoint's epoch was over.

        It would spend an epoch's number on an empty pass, or end an epoch that ``max_steps`` had
        only interrupted.
        """
        if not self.trainer.fit_loop.restarting:
            return
        epoch = state["epoch"]
        consumed = state["consumed"]
        batches = self.progress
        is_finished = batches.current.processed == batches.current.ready
        if consumed and batches.is_last_batch and is_finished:  # limit_train_batches ended it
            epoch += 1
            consumed = 0
        if not consumed or self.counts_a_saved_batch_as_lost:
            for count in batches.total, batches.current:
                count.ready = count.started = count.completed = count.processed
        if not consumed:
            batches.reset_on_run()
        batches.is_last_batch = False
        epochs = self.trainer.fit_loop.epoch_progress
        for count in epochs.total, epochs.current:
            count.processed = count.completed = epoch
            count.ready = count.started = epoch + bool(consumed)

    def _counted(self, records: BatchRecords) -> BatchRecords:
        for record in records:
            self._reached += 1
            yield record
            self.apply_schedule()  # not before the first batch, when Lightning would refuse it
