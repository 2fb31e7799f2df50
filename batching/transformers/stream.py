"""Training on a stream: its loader, its position in checkpoints, and steps with idle ranks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch

from ..accelerate.stream import StreamLoader
from ..core.checks import warn_user
from ..core.errors import Refusal, cause_of
from .loss import _IGNORED
from .progress import _STATE, Progress
from .steps import StepRunner
from .wrapping import replaced


class TrainStreamLoader(StreamLoader):
    """The trainer's loader of a stream."""

    lag = 0  # how far the trainer's number for a pass is ahead of the epoch

    def __init__(self, trainer: Any, **options: Any) -> None:
        self._args = trainer.args
        super().__init__(trainer.accelerator, trainer.train_dataset, checkpoint=False, **options)

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass, by the trainer's number for it."""
        super().set_epoch(epoch - self.lag)

    def _accumulation(self) -> int:
        return self._args.gradient_accumulation_steps


class StreamProgress(Progress):
    """Without a length, the trainer numbers its passes from 0 after every resume."""

    def start(self, loader: Any) -> tuple[int, int]:
        """Move the loader to the checkpoint; return the trainer's limits of passes and steps."""
        args, position = self._trainer.args, self._saved.stateful_callbacks.get(_STATE)
        if position and not self._restart_epoch:
            try:
                loader.load_state_dict(position)
            except ValueError as error:
                raise Refusal(
                    cause_of(error),
                    "resume with the same options, workers and ranks, or train on epoch "
                    f"{position['epoch']} again from its start with ignore_data_skip=True",
                ) from None
        elif self._saved.global_step and not self._restart_epoch:
            warn_user("the checkpoint holds no position of the stream, so that starts over")
        loader.lag = -position["epoch"] if position else 0
        args.ignore_data_skip = True  # until training begins
        unfinished = self._saved.global_step < args.max_steps
        return sys.maxsize + loader.lag if unfinished else 0, args.max_steps

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Put the position where checkpoints find it, and the finished epochs where logs do."""
        position = state.stateful_callbacks[_STATE] = given["train_dataloader"].state_dict()
        state.epoch = float(position["epoch"])
        # Or the trainer would go on asking the ended stream, once for each of its max_steps.
        control.should_epoch_stop |= not position["consumed"]


class StreamStepRunner(StepRunner):
    """Also takes a batch that a rank only repeats out of the step's counts and of its loss."""

    def get_batch_samples(self, batches: Iterator[Any], wanted: int, device: Any) -> Any:
        """The trainer's next step. It counts the labels of a repeat as ignored ones."""
        self._repeats: dict[int, Any] = {}
        drawn, step_count = super().get_batch_samples(batches, wanted, device)
        return [self._repeats.get(id(batch), batch) for batch in drawn], step_count

    def training_step(self, model: Any, inputs: Any, *args: Any, **options: Any) -> torch.Tensor:
        """The trainer's own. A repeat takes part in the ranks' messages, with no gradient."""
        trainer = self._trainer
        repeat = self._batches and not self._batches[self._trained][0]
        muted = {"compute_loss": partial(_times_zero, trainer.compute_loss)}
        with replaced(trainer, **muted if repeat else {}):
            return super().training_step(model, inputs, *args, **options)

    def _noted(self, batches: Iterator[Any]) -> Iterator[Any]:
        loader = self._trainer.callback_handler.train_dataloader
        for batch in batches:
            turn = loader._latest_turn()
            turn.weighted = True
            if not turn.size and isinstance(batch, Mapping):
                stand_in = {name: _ignored(name, value) for name, value in batch.items()}
                self._repeats[id(stand_in)], batch = batch, stand_in
            self._batches.append(
                (turn.size, batch.get("labels") if hasattr(batch, "get") else None)
            )
            self.items += turn.size
            yield batch


def _ignored(name: str, value: Any) -> Any:
    is_label = name in ("labels", "shift_labels") and torch.is_tensor(value)
    return torch.full_like(value, _IGNORED, dtype=torch.int64) if is_label else value


def _times_zero(compute: Callable[..., Any], *args: Any, **options: Any) -> Any:
    loss = compute(*args, **options)
    return (0 * loss[0], *loss[1:]) if isinstance(loss, tuple) else 0 * loss
