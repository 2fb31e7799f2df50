"""A stream's loader that follows a Lightning ``Trainer``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from ..torch.stream import BatchedStream
from ..torch.stream import loader as plain
from ..torch.stream.position import LoaderPosition
from .reduction import keep_means_exact
from .trainer import check_one_loader, package_of, ranks_of


class StreamLoader(plain.StreamLoader):
    """One that takes its ranks, epochs and accumulation from a ``Trainer``, and logs the meter.

    Lightning draws one batch ahead from a loader without a length, and the first of them before
    it has finished restoring its own counters.
    """

    batch_sampler = SimpleNamespace(batch_size=1)  # DeepSpeedStrategy asks, and only reports it

    def __init__(
        self, trainer: Any, stream: BatchedStream, sampler: None = None, **options: Any
    ) -> None:
        package_of(trainer)
        self._trainer, self._trains, self._was_loaded = trainer, False, False
        self._fetcher: Any = None
        self._first = self._drawn = 0  # the trainer's count of batches before the pass, and ours
        super().__init__(stream, sampler, **options)

    def __iter__(self) -> Iterator[Any]:
        trainer = self._trainer
        for self._drawn, batch in enumerate(super().__iter__(), 1):
            at_limit = self._first + self._drawn == trainer.num_training_batches
            if self._trains and (self._turns[-1].ends_epoch or at_limit):
                for logger in trainer.loggers:
                    logger.log_metrics(self.meter.as_dict(), step=trainer.global_step)
            yield batch
        self._fetcher = None  # whatever it holds now is another loader's

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue where `state_dict` was called."""
        super().load_state_dict(state)
        self._was_loaded, loop = True, self._trainer.fit_loop
        epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
        if not loop.restarting:
            return
        # Without a length, Lightning cannot tell that a checkpoint's batch ended its epoch. It
        # would spend the next epoch's number on an empty pass, or go on with the old batch count.
        if state["epoch"] > epochs.current.processed:
            epochs.increment_processed()
        if not state["consumed"]:
            batches.reset_on_run()
            for count in epochs.total, epochs.current:
                count.ready = count.started = count.completed = count.processed
        for count in batches.total, batches.current:
            count.ready = count.started = count.completed = count.processed

    def _ranks(self) -> tuple[int, int]:
        return ranks_of(self._trainer) or super()._ranks()

    def _accumulation(self) -> int | None:
        automatic = self._trains and self._trainer.lightning_module.automatic_optimization
        return self._trainer.accumulate_grad_batches if automatic else None

    def _begin_pass(self) -> None:
        trainer = self._trainer
        running = trainer.state.status == "running"
        self._trains, self._drawn = running and trainer.training, 0
        self._fetcher = trainer._active_loop._data_fetcher if running else None
        if running and trainer.world_size > 1:
            keep_means_exact(trainer)
        if not self._trains:
            return
        check_one_loader(trainer)
        self._load_early()
        self.set_epoch(trainer.current_epoch)
        self._first = self._upcoming().consumed
        if self._restored is None and trainer.fit_loop.restarting:
            self._first = self._processed

    def _load_early(self) -> None:
        """``estimated_stepping_batches`` starts the loader, which Lightning then never restores."""
        checkpoint = self._trainer._checkpoint_connector._loaded_checkpoint
        if checkpoint.get("loops") and not self._was_loaded:
            raise RuntimeError("EARLY")

    @property
    def _processed(self) -> int:
        return self._trainer.fit_loop.epoch_loop.batch_progress.current.processed

    def _latest_turn(self) -> plain.Turn:
        latest = super()._latest_turn()
        ahead = len(getattr(self._fetcher, "batches", ()))
        return self._turns[-1 - ahead] if ahead < len(self._turns) else latest

    def _finish_pass(self) -> None:
        """The last batch has only been drawn, so it is too soon to miss its weight."""

    def _position(self) -> LoaderPosition:
        """After the latest batch that the trainer has finished, not the latest that it drew."""
        if not (self._trains and self._start):
            return super()._position()
        if (trained := min(self._processed - self._first, self._drawn)) <= 0:
            return self._start
        return self._turns[trained - self._drawn - 1].after
