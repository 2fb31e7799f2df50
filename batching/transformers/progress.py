"""Keeping the sampler's position and the trainer's counters together, across a resume too.

The trainer works out its epoch and batch from ``global_step``, which is wrong once the number of
steps in an epoch has changed. So it is told to skip nothing, and how many passes are left; the
sampler's saved position decides what those passes hold.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import transformers

from ..core.errors import Refusal, cause_of
from .loader import TrainLoader
from .trl import metrics_of

_STATE = "batching"  # its key among the stateful callbacks of trainer_state.json


class Progress(transformers.TrainerCallback):
    """Follows one call of ``train``, which may resume from ``checkpoint``."""

    def __init__(self, trainer: Any, checkpoint: str | None) -> None:
        self._trainer, self._restart_epoch = trainer, trainer.args.ignore_data_skip
        self._saved = transformers.TrainerState()
        # The trainer itself reports a checkpoint that is not there.
        if checkpoint and (file := Path(checkpoint, "trainer_state.json")).is_file():
            self._saved = self._saved.load_from_json(str(file))
        self._shortfall = 0  # how many batches an epoch has lost by being batched anew

    @property
    def seed(self) -> int | None:
        """The seed of the sampler that saved the checkpoint, if there is one."""
        return self._saved.stateful_callbacks.get(_STATE, {}).get("seed")

    def start(self, loader: TrainLoader) -> tuple[int, int]:
        """Move the sampler to the checkpoint; return the trainer's limits of passes and steps."""
        args, steps_done = self._trainer.args, self._saved.global_step
        epoch_steps = math.ceil(len(loader) / args.gradient_accumulation_steps)
        self._restore(loader)
        rest = len(loader.sampler.upcoming())
        self._shortfall = len(loader) - rest - loader.state_dict()["consumed"]
        rest_steps = math.ceil(rest / args.gradient_accumulation_steps)
        if args.max_steps > 0:
            steps_left = args.max_steps - steps_done
        else:
            passed = (loader.epoch + 1) * epoch_steps - rest_steps
            steps_left = math.ceil(args.num_train_epochs * epoch_steps) - passed
        passes = 1 + math.ceil((steps_left - rest_steps) / epoch_steps) if steps_left > 0 else 0
        loader.lag = steps_done // epoch_steps - loader.epoch
        args.ignore_data_skip = True  # until training begins
        return steps_done // epoch_steps + passes, steps_done + max(steps_left, 0)

    def finish(self) -> None:
        """Give the arguments back as the user set them."""
        self._trainer.args.ignore_data_skip = self._restart_epoch

    def _restore(self, loader: TrainLoader) -> None:
        sampler, position = loader.sampler, self._saved.stateful_callbacks.get(_STATE)
        epoch, share = divmod(self._saved.epoch or 0, 1)
        if self._restart_epoch or not (position or share):
            sampler.seek(int(epoch), 0)
        elif not position:
            raise Refusal(
                f"the checkpoint was saved {share:.0%} into epoch {epoch:.0f} without a sampler, "
                "so nothing tells which items are left",
                "train on that epoch again from its start with ignore_data_skip=True, or resume "
                "from the end of an epoch",
            )
        else:
            try:
                loader.load_state_dict(position, new_limits=True)
            except ValueError as error:
                raise Refusal(
                    cause_of(error),
                    f"resume with the sampler that saved it, or train on epoch {epoch:.0f} again "
                    "from its start with ignore_data_skip=True",
                ) from None
        if not len(sampler.upcoming()):
            sampler.seek(sampler.epoch + 1, 0)

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Undo what the trainer was told, before other callbacks see it."""
        self.finish()
        if state.global_step != self._saved.global_step:
            raise RuntimeError(
                f"training resumes at step {state.global_step} from a checkpoint that batching's "
                "Trainer.train was not given: pass it as resume_from_checkpoint"
            )
        state.num_train_epochs -= given["train_dataloader"].lag

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Put the position where checkpoints find it, and the true epoch where logs do."""
        loader = given["train_dataloader"]
        position = state.stateful_callbacks[_STATE] = loader.state_dict()
        done = position["consumed"] + (self._shortfall if position["earlier"] else 0)
        state.epoch = position["epoch"] + done / len(loader)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Log the meter's figures."""
        due = control.should_log  # logging clears this flag, and the epoch's loss would go unlogged
        with metrics_of(self._trainer).withheld():
            self._trainer.log(given["train_dataloader"].meter.as_dict())
        control.should_log = due
