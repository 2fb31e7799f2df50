"""A stream's loader that follows a Lightning ``Trainer``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from .._adapters.versions import version_of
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
        self, trainer: Any, dataset: BatchedStream, sampler: None = None, **options: Any
    ) -> None:
        self._package = package_of(trainer).partition(".")[0]
        self._trainer, self._trains = trainer, False
        self._loop: Any = None  # the trainer's, while it draws from this loader
        self._first = self._drawn = 0  # the batches trained on before the pass, and drawn in it
        super().__init__(dataset, sampler, **options)

    def __iter__(self) -> Iterator[Any]:
        if not self._is_too_early():
            return self._logged()
        self._trainer.fit_loop._combined_loader = None  # so that it is set up again, and restored
        return iter(())

    def _logged(self) -> Iterator[Any]:
        trainer = self._trainer
        for self._drawn, batch in enumerate(super().__iter__(), 1):
            turn = self._turns[-1]
            at_limit = turn.after.consumed == trainer.num_training_batches
            if self._trains and (turn.ends_epoch or at_limit):
                for logger in trainer.loggers:
                    logger.log_metrics(self.meter.as_dict(), step=trainer.global_step)
            yield batch
        self._loop = None  # whatever it holds now is another loader's

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue where `state_dict` was called."""
        super().load_state_dict(state)
        if self._trainer.fit_loop.restarting:
            self._correct_counters(state["epoch"], state["consumed"])

    def _correct_counters(self, epoch: int, consumed: int) -> None:
        """Without a length, Lightning cannot tell whether a checkpoint's epoch was over.

        It would spend an epoch's number on an empty pass, or end an epoch that ``max_steps`` had
        only interrupted.
        """
        epochs, batches = self._trainer.fit_loop.epoch_progress, self._batches
        if (
            consumed
            and batches.is_last_batch
            and batches.current.processed == batches.current.ready
        ):
            epoch, consumed = epoch + 1, 0  # limit_train_batches ended it
        if not consumed or version_of(self._package) < (2, 5):  # which counts a saved batch as lost
            for count in batches.total, batches.current:
                count.ready = count.started = count.completed = count.processed
        if not consumed:
            batches.reset_on_run()
        batches.is_last_batch = False
        for count in epochs.total, epochs.current:
            count.processed = count.completed = epoch
            count.ready = count.started = epoch + bool(consumed)

    def _is_too_early(self) -> bool:
        """Whether ``estimated_stepping_batches`` starts the loader before any checkpoint is in."""
        trainer = self._trainer
        if trainer.state.status != "running" or not trainer.training:
            return False
        return not trainer.optimizers or bool(trainer._checkpoint_connector._loaded_checkpoint)

    def _ranks(self) -> tuple[int, int]:
        return ranks_of(self._trainer) or super()._ranks()

    def _accumulation(self) -> int | None:
        automatic = self._trains and self._trainer.lightning_module.automatic_optimization
        return self._trainer.accumulate_grad_batches if automatic else None

    def _begin_pass(self) -> None:
        trainer = self._trainer
        running = trainer.state.status == "running"
        self._trains, self._drawn = running and trainer.training, 0
        self._loop = trainer._active_loop if running else None
        if running and trainer.world_size > 1:
            keep_means_exact(trainer)
        if not self._trains:
            return
        check_one_loader(trainer)
        # On a resume, current_epoch has yet to count the epoch that the checkpoint ended.
        self.set_epoch(trainer.fit_loop.epoch_progress.current.processed)
        self._first = self._batches.total.processed

    @property
    def _batches(self) -> Any:
        """The trainer's counts of batches."""
        return self._trainer.fit_loop.epoch_loop.batch_progress

    def _latest_turn(self) -> plain.Turn:
        latest = super()._latest_turn()
        ahead = len(getattr(self._loop and self._loop._data_fetcher, "batches", ()))
        return self._turns[-1 - ahead] if ahead < len(self._turns) else latest

    def _finish_pass(self) -> None:
        """The last batch has only been drawn, so it is too soon to miss its weight."""

    def _position(self) -> LoaderPosition:
        """After the latest batch that the trainer has finished, not the latest that it drew."""
        if not (self._trains and self._start):
            return super()._position()
        if (trained := min(self._batches.total.processed - self._first, self._drawn)) <= 0:
            return self._start
        return self._turns[trained - self._drawn - 1].after
