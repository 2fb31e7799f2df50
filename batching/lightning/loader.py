"""A loader that follows a Lightning ``Trainer``."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from .. import torch as plain
from .._adapters.seeds import warn_if_unseeded
from .._adapters.versions import version_of
from ..core import internal
from ..core.plan import Plan
from ..core.sampler import BatchSampler
from .reduction import keep_means_exact
from .stream import StreamLoader
from .trainer import check_one_loader, package_of, ranks_of


class Loader(plain.Loader):
    """A loader that follows a Lightning ``Trainer``: its ranks, epochs and checkpoints.

    After each training epoch the meter's figures go to the trainer's loggers. The other
    arguments are those of `batching.torch.Loader`.

    Args:
        trainer: The one that will use this loader; in a hook, ``self.trainer``.
    """

    _for_streams = StreamLoader

    def __init__(
        self, trainer: Any, dataset: Any, sampler: BatchSampler | None = None, **options: Any
    ) -> None:
        self._trainer, self._package = trainer, package_of(trainer)
        # DeepSpeedStrategy asks a batch sampler for its size, which DeepSpeed only reports.
        self.batch_sampler = SimpleNamespace(batch_size=1)
        self._restored: dict[str, Any] | None = None  # until its pass begins
        self._lag = 0  # Lightning skips an epoch's number after some kinds of checkpoint
        self._first: int | None = None  # the trainer's batch number at the start of the pass
        super().__init__(dataset, sampler, **options)

    def __iter__(self) -> Iterator[Any]:
        trainer = self._trainer
        for batch in super().__iter__():
            # Lightning does not ask beyond the last batch, so this cannot wait for the end.
            if trainer.training and self._batches.ready + 1 == trainer.num_training_batches:
                for logger in trainer.loggers:
                    logger.log_metrics(self.meter.as_dict(), step=trainer.global_step)
            yield batch

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position after the latest batch that the trainer has finished."""
        if consumed is None and self._restored:
            return self._restored
        if consumed is None and self._first is not None:
            # A checkpoint written on an exception has one batch drawn but not trained on.
            trained = self._batches.processed - self._first
            consumed = max(0, min(internal.drawn(self.sampler), trained))
        return super().state_dict(consumed)

    def load_state_dict(self, state: Mapping[str, Any], *, new_limits: bool = False) -> None:
        """Make the next pass continue where `state_dict` was called."""
        super().load_state_dict(state, new_limits=new_limits)
        self._restored, self._first = super().state_dict(), None
        if version_of(self._package.partition(".")[0]) < (2, 5):
            # It would count the batch that was saved as not yet trained on.
            self._batches.completed = self._batches.processed
        if len(self._restored["earlier"]) > len(state["earlier"]):
            # The rest was batched anew, and Lightning would end the epoch by its old count.
            done = len(self) - len(self.sampler.upcoming())
            shift = done - self._batches.processed
            for count in "ready", "started", "processed", "completed":
                setattr(self._batches, count, getattr(self._batches, count) + shift)

    @property
    def _batches(self) -> Any:
        """The trainer's counts of this epoch's batches."""
        return self._trainer.fit_loop.epoch_loop.batch_progress.current

    def _ranks(self) -> tuple[int, int] | None:
        return ranks_of(self._trainer)

    def _accumulation(self) -> int | None:
        trainer = self._trainer
        if trainer.training and getattr(trainer.lightning_module, "automatic_optimization", False):
            return trainer.accumulate_grad_batches
        return None

    def _shares_a_model(self) -> bool:
        ranks = self._ranks()
        return ranks is not None and ranks[1] < self._trainer.world_size

    def _may_be_uneven(self) -> bool:
        trainer, ranks = self._trainer, self._ranks() or (0, 1)
        # Plain DDP does not communicate in evaluation; strategies that shard the model do.
        plain_ddp = type(trainer.strategy).__name__ == "DDPStrategy"
        evaluates = not trainer.training and len(self.sampler) >= ranks[1]
        return super()._may_be_uneven() or (plain_ddp and evaluates)

    def _latest_batch(self) -> tuple[Plan, int]:
        plan, number = super()._latest_batch()
        ranks, accumulate = plan.world_size, plan.accumulate
        if not (shift := (len(self.sampler) - len(plan) // ranks) % accumulate):
            return plan, number
        # An epoch that was batched anew ends with Lightning's, so its first step is the short one.
        start = number - (number + shift) % accumulate
        step, self._weights = plan[max(start, 0) * ranks : (start + accumulate) * ranks], None
        return step.in_steps(ranks, accumulate), number - max(start, 0)

    def _begin_pass(self) -> None:
        trainer = self._trainer
        if trainer.state.status == "running":
            if trainer.world_size > 1:
                keep_means_exact(trainer)
            if trainer.training:
                self._follow_trainer()
            elif trainer.predicting:
                self._show_indices()
        super()._begin_pass()

    def _show_indices(self) -> None:
        """Lightning takes a prediction writer's ``batch_indices`` from this class alone."""
        wrapper = import_module(f"{self._package}.overrides.distributed")._IndexBatchSamplerWrapper
        self.batch_sampler = wrapper(SimpleNamespace(batch_size=1))
        self.batch_sampler.seen_batch_indices = list(self.sampler.upcoming())

    def _follow_trainer(self) -> None:
        trainer, sampler, done = self._trainer, self.sampler, self._batches.ready
        check_one_loader(trainer)
        if self._first is None and int(os.environ.get("PL_GLOBAL_SEED", 0)):
            warn_if_unseeded(sampler, "seed_everything")
        if self._restored:
            sampler.load_state_dict(self._restored)  # Lightning has called set_epoch since
            if not done and len(sampler.upcoming()) < len(sampler):  # saved as its epoch ended
                sampler.set_epoch(sampler.epoch + 1)
            self._lag, self._restored = trainer.current_epoch - sampler.epoch, None
        elif done:  # a checkpoint from before this loader was adopted
            sampler.seek(trainer.current_epoch, min(done, len(sampler)))
        else:
            sampler.set_epoch(max(0, trainer.current_epoch - self._lag))
        self._first = done
