"""Keeping a stream's position in the trainer's checkpoints."""

from __future__ import annotations

import sys
from typing import Any

from ..core.errors import Refusal, cause_of
from .progress import _STATE, Progress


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
            raise Refusal(
                "the checkpoint holds no position of the stream, so nothing tells which items "
                "are left",
                "read the stream again from its start with ignore_data_skip=True",
            )
        loader.lag = -position["epoch"] if position else 0
        args.ignore_data_skip = True  # until training begins
        unfinished = self._saved.global_step < args.max_steps
        return sys.maxsize + loader.lag if unfinished else 0, args.max_steps

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        """Put the position where checkpoints find it, and the finished epochs where logs do."""
        position = state.stateful_callbacks[_STATE] = given["train_dataloader"].state_dict()
        state.epoch = float(position["epoch"])
        # Otherwise the trainer would go on asking the ended stream, once for each of its max_steps.
        control.should_epoch_stop |= not position["consumed"]
