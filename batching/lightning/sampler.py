"""Keeping a sampler's position and a Lightning ``Trainer``'s counters together."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..core.checks import warn_user
from ..loading.hooks import BatchRecord, BatchRecords
from ..loading.joining import next_length
from . import private
from .hooks import LightningHooks


class SamplerHooks(LightningHooks):
    """Follows the trainer's epochs, and corrects its counts after a resume."""

    def __init__(self, trainer: Any, loss_reduction: str | None) -> None:
        super().__init__(trainer, loss_reduction)
        self._restored: dict[str, Any] | None = None  # a loaded state, until its pass begins
        self._lag = 0  # Lightning skips an epoch's number after some kinds of checkpoint
        self._first: int | None = None  # the trainer's batch number at the start of the pass
        self._length: int | None = None  # the epoch's length in the latest pass

    def may_be_uneven(self, batches: int) -> bool:
        """Plain DDP does not communicate in evaluation; strategies that shard the model do."""
        plain_ddp = type(self.trainer.strategy).__name__ == "DDPStrategy"
        _, world_size = self.ranks() or (0, 1)
        return plain_ddp and not self.trains and batches >= world_size

    def counted_before(self, batches: int, epoch_length: int) -> int:
        """An epoch that was batched anew ends with Lightning's, so its first step is short."""
        return epoch_length - batches

    def check_steps(self) -> None:
        """DeepSpeed counts on across an epoch's end, so a short last step shifts all later ones."""
        accumulation = self.accumulation()
        if not (accumulation and self.trainer.strategy.handles_gradient_accumulation):
            return
        batches = self.trainer.num_training_batches
        if batches % accumulation:
            raise ValueError(
                f"{type(self.trainer.strategy).__name__} carries an unfinished step into the next "
                f"epoch, and an epoch's {batches:,} batches are no multiple of {accumulation}, so "
                f"ends_step would be wrong: give the sampler accumulate={accumulation}, and "
                "make any limit_train_batches a multiple of that"
            )

    def trained(self) -> int | None:
        """The batches that Lightning has finished; a batch that raised is not among them."""
        return None if self._first is None else self.progress.current.processed - self._first

    def saved(self) -> dict[str, Any] | None:
        """A loaded state, until its pass begins. Lightning's ``set_epoch`` may move the sampler."""
        return self._restored

    def restored(self, loader: Any, state: Mapping[str, Any]) -> None:
        """Make the trainer's count of batches fit the position."""
        self._first = None
        self._restored = None
        position = loader.state_dict()
        self._restored = position
        counts = self.progress.current
        if self.counts_a_saved_batch_as_lost:
            counts.completed = counts.processed
        private.set_epoch_length(self.trainer, loader)  # a state's seed may have changed len()
        if position["consumed"] or position["earlier"]:
            # The rest may have been batched anew, and Lightning ends the epoch by its count.
            self._count_up_to(len(loader) - len(loader.sampler.upcoming()))
        saved_on_last_batch = self.progress.is_last_batch and counts.completed < counts.processed
        if self._reload_if_scheduled() and saved_on_last_batch:
            # Lightning will tell that the epoch was over by the next epoch's length.
            following = self.accumulation_schedule.get_accumulate_grad_batches(state["epoch"] + 1)
            self._count_up_to(max(counts.processed, next_length(loader.sampler, following)))

    def is_ready(self) -> bool:
        """Always. This is the last moment at which a state's seed may change the epoch's length."""
        loader = self.trainer.train_dataloader
        state = private.unrestored_state(self.trainer)
        if state and getattr(loader, "_hooks", None) is self:
            with suppress(ValueError):  # begin_pass tells whether the state has to fit
                loader._batches.load_state_dict(state, new_limits=False)
            private.set_epoch_length(self.trainer, loader)
        return True

    def begin_pass(self, loader: Any) -> None:
        """Move the sampler to where the trainer stands."""
        super().begin_pass(loader)
        if self.is_running and self.trains:
            self.apply_schedule()
            if self.load_unrestored_state(loader):
                self._restored = loader.sampler.state_dict()
            self._follow_trainer(loader.sampler)
            self._check_length(loader.sampler)

    def deliver(self, loader: Any, records: BatchRecords) -> BatchRecords:
        """Also give a prediction writer its ``batch_indices``."""
        records = super().deliver(loader, records)
        if not self.trainer.predicting:
            yield from records
            return
        loader.batch_sampler = private.index_recorder(self.package)
        for record in records:
            if isinstance(record, BatchRecord):
                loader.batch_sampler.seen_batch_indices.append(record.indices)
            yield record

    def is_last(self, record: BatchRecord) -> bool:
        """Whether Lightning's count ends here, which ``limit_train_batches`` may bring forward."""
        return self.progress.current.ready + 1 == self.trainer.num_training_batches

    def _count_up_to(self, processed: int) -> None:
        """Make the trainer believe that it has trained on so many batches of this epoch."""
        counts = self.progress.current
        shift = processed - counts.processed
        for name in "ready", "started", "processed", "completed":
            setattr(counts, name, getattr(counts, name) + shift)

    def _follow_trainer(self, sampler: Any) -> None:
        trainer = self.trainer
        done = self.progress.current.ready
        if self._restored:
            sampler.load_state_dict(self._restored)  # Lightning has called set_epoch since
            if not done and len(sampler.upcoming()) < len(sampler):  # saved as its epoch ended
                sampler.set_epoch(sampler.epoch + 1)
            self._lag = trainer.current_epoch - sampler.epoch
            self._restored = None
        else:
            sampler.set_epoch(max(0, trainer.current_epoch - self._lag))
        if done:
            self._follow_sampler(sampler)
        self._first = self.progress.current.ready

    def _follow_sampler(self, sampler: Any) -> None:
        """Make the trainer's count in mid-epoch agree with the sampler's position."""
        consumed = len(sampler) - len(sampler.upcoming())
        if not consumed:
            warn_user(
                "the checkpoint does not say which items of its epoch were trained on, so that "
                "epoch starts again"
            )
        private.count_as_fetched(self.trainer, consumed - self.progress.current.processed)
        self._count_up_to(consumed)

    def _reload_if_scheduled(self) -> bool:
        """An accumulation may change ``len()``, which Lightning reads only on reloading."""
        changes = self.accumulation_schedule is not None
        if changes:
            self.trainer.reload_dataloaders_every_n_epochs = 1
        return changes

    def _check_length(self, sampler: Any) -> None:
        if not self._reload_if_scheduled() and self._length not in (None, len(sampler)):
            raise ValueError(
                f"the trainer's accumulation has changed, so an epoch now has {len(sampler):,} "
                f"batches, but Lightning expects {self._length:,}: change it with a "
                "GradientAccumulationScheduler"
            )
        self._length = len(sampler)
