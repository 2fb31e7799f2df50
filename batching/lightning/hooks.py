"""What a loader asks of a Lightning ``Trainer``, with a sampler or a stream alike."""

from __future__ import annotations

import os
from typing import Any

from ..loading.base import BaseLoader
from ..loading.hooks import BatchRecord, BatchRecords
from ..loading.versions import require, version_of
from ..torch.weighting import WeightingHooks
from . import private
from .reduction import keep_means_exact
from .weights import WeightedBackward


class LightningHooks(WeightingHooks):
    """The base for samplers and streams. Lightning counts differently without a length.

    Attributes:
        package: ``lightning.pytorch`` or ``pytorch_lightning``: the same code, but other classes.
    """

    def __init__(self, trainer: Any, loss_reduction: str | None) -> None:
        super().__init__(loss_reduction)
        if not hasattr(trainer, "fit_loop"):
            raise TypeError(f"trainer must be a Lightning Trainer, got {type(trainer).__name__}")
        self.trainer = trainer
        self.package = type(trainer.fit_loop).__module__.partition(".loops")[0]
        require(self.package.partition(".")[0], "torch")

    @property
    def is_running(self) -> bool:
        """Whether the trainer has begun, and so has started its processes."""
        return self.trainer.state.status == "running"

    @property
    def trains(self) -> bool:
        """Whether the trainer draws this loader's batches to train on them."""
        return self.trainer.training

    @property
    def progress(self) -> Any:
        """The trainer's counts of batches."""
        return self.trainer.fit_loop.epoch_loop.batch_progress

    @property
    def counts_a_saved_batch_as_lost(self) -> bool:
        """Whether a resume takes the batch at which the checkpoint was saved for unfinished."""
        return version_of(self.package.partition(".")[0]) < (2, 5)

    @property
    def accumulation_schedule(self) -> Any:
        """The trainer's ``GradientAccumulationScheduler``, if it has one."""
        found = (c for c in self.trainer.callbacks if hasattr(c, "get_accumulate_grad_batches"))
        return next(found, None)

    def ranks(self) -> tuple[int, int] | None:
        """This process's data-parallel rank and the number of ranks, once the trainer runs."""
        if not self.is_running:
            return None
        ranks = self.trainer.distributed_sampler_kwargs
        return (ranks["rank"], ranks["num_replicas"]) if ranks else (0, 1)

    def shares_a_model(self) -> bool:
        """Whether there are more processes than ranks."""
        ranks = self.ranks()
        return ranks is not None and ranks[1] < self.trainer.world_size

    def seed(self) -> int | None:
        """The seed of ``seed_everything``."""
        seed = os.environ.get("PL_GLOBAL_SEED")
        return None if seed is None else int(seed)

    def accumulation(self) -> int | None:
        """This epoch's gradient accumulation; ``None`` under manual optimisation."""
        module = self.trainer.lightning_module
        if not (self.trains and getattr(module, "automatic_optimization", False)):
            return None
        schedule = self.accumulation_schedule
        if schedule is None:
            return self.trainer.accumulate_grad_batches
        # The trainer asks for len() and a first batch before the schedule has updated it.
        epoch = self.trainer.fit_loop.epoch_progress.current.processed
        return schedule.get_accumulate_grad_batches(epoch)

    def apply_schedule(self) -> None:
        """Do what the schedule does at an epoch's start, which a resume within the epoch skips."""
        if self.accumulation_schedule is not None and self.accumulation():
            self.trainer.accumulate_grad_batches = self.accumulation()

    def counts_batches(self) -> bool:
        """Lightning's count of training batches is its position in the epoch."""
        return self.trains

    def begin_pass(self, loader: BaseLoader) -> None:
        """Get the trainer ready for batches of any size."""
        if not self.is_running:
            return
        if self.trainer.world_size > 1:
            keep_means_exact(self.trainer)
        loaders = self.trainer.train_dataloader
        if self.trains and isinstance(loaders, list | tuple | dict) and loaders:
            raise ValueError(
                "Lightning restarts combined training loaders in mid-epoch, which loses their "
                "position: pass one Loader, over a ConcatDataset with batching.Mix for the "
                "weights, or over one stream that mixes the sources"
            )
        if self.trains:
            self.trainer.strategy.backward = WeightedBackward(self.trainer, loader)

    def load_unrestored_state(self, loader: BaseLoader) -> bool:
        """Load a checkpoint's state that Lightning has passed over, and say whether it fits.

        Lightning passes over the state after an epoch's end, and where
        ``estimated_stepping_batches`` has set the loader up early.
        """
        state = private.unrestored_state(self.trainer)
        if state is None:
            return False
        private.drop_unrestored_state(self.trainer)
        try:
            loader._batches.load_state_dict(state, new_limits=False)
        except ValueError:
            if self.trainer.fit_loop.restarting and self.progress.current.ready:
                raise
            return False  # between epochs, the batches are free to change
        return True

    def deliver(self, loader: BaseLoader, records: BatchRecords) -> BatchRecords:
        """Log the meter with an epoch's last batch, as Lightning asks for no further batch."""
        if self.trains and not self.trainer.lightning_module.automatic_optimization:
            records = self.checked_for_losses(loader, records)
        for record in records:
            if isinstance(record, BatchRecord) and self.trains and self.is_last(record):
                for logger in self.trainer.loggers:
                    logger.log_metrics(loader.meter.as_dict(), step=self.trainer.global_step)
            yield record

    def is_last(self, record: BatchRecord) -> bool:
        """Whether the trainer will end its epoch with the batch that it is drawing."""
        raise NotImplementedError
