"""What a loader asks of a ``Brain``, in training and in evaluation."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from speechbrain.utils.checkpoints import mark_as_loader, mark_as_saver, register_checkpoint_hooks

from .._files import atomic_path
from ..core.checks import warn_user
from ..loading.hooks import BatchRecord, BatchRecords
from ..loading.seeds import warn_if_unseeded
from ..torch.hooks import TorchHooks


class EvaluationHooks(TorchHooks):
    """A ``Brain`` adds up no metric over its processes, so each takes all the batches.

    Attributes:
        latest_share: During a pass, the latest batch's part of the items so far.
    """

    latest_share: float | None = None

    def ranks(self) -> None:
        """None, which leaves them to the sampler."""

    def deliver(self, feed: Any, turns: BatchRecords) -> BatchRecords:
        """Count the items."""
        items = 0
        try:
            for record in turns:
                if isinstance(record, BatchRecord):
                    items += record.size
                    self.latest_share = record.size / max(1, items)
                yield record
        finally:
            self.latest_share = None


@register_checkpoint_hooks
class TrainingHooks(TorchHooks):
    """Follows a ``Brain``'s epochs, and stands for the position in its checkpoints.

    Attributes:
        loader: The one that it hosts.
    """

    needs_whole_steps = True  # a Brain throws away the gradients of an epoch's unfinished step
    loader: Any

    def __init__(self, brain: Any) -> None:
        self._brain = brain
        self._epoch: int | None = None  # the sampler's number for the one that is starting
        self._counts_from = 1
        self._recovered: dict[str, Any] | None = None  # until its pass begins
        self._first: int | None = None  # during a pass, the brain's count of batches at its start

    def set_epoch(self, epoch: int) -> None:
        """Note the brain's epoch. An ``EpochCounter`` begins at 1, and a ``range`` at 0."""
        self._counts_from = min(self._counts_from, epoch)
        self._epoch = epoch - self._counts_from

    def accumulation(self) -> int:
        """The brain's ``grad_accumulation_factor``."""
        return self._brain.grad_accumulation_factor

    def counts_batches(self) -> bool:
        """Its count is its position."""
        return True

    def begin_pass(self, feed: Any) -> None:
        """Go to the start of the brain's epoch, or to a checkpoint's position in that."""
        if "SB_GLOBAL_SEED" in os.environ:
            warn_if_unseeded(feed.sampler, "SpeechBrain's seed")
        epoch = feed.epoch if self._epoch is None else self._epoch
        state = self._recovered
        if state and state["epoch"] == epoch:
            feed.load_state_dict(state)
            self._brain.step = self._in_whole_steps(self._brain.step)
        else:
            if state and (state["consumed"] or state["earlier"]):
                warn_user(
                    "the checkpoint is from the middle of another epoch than the one that starts "
                    "now, so its position is not used: give the checkpointer the epoch counter too"
                )
            feed.sampler.seek(epoch, 0)
            self._brain.step = 0  # a checkpoint may have left another count
        self._epoch = self._recovered = None

    def deliver(self, feed: Any, turns: BatchRecords) -> BatchRecords:
        """Note where the brain's count begins. After the pass it counts other batches."""
        try:
            for record in turns:
                if self._first is None:
                    self._first = self._brain.step
                yield record
        finally:
            self._first = None

    def trained(self) -> int | None:
        """Up to the latest optimiser step, since no checkpoint holds the gradients after it."""
        if self._first is None:
            return None
        return self._in_whole_steps(self._brain.step) - self._first

    def saved(self) -> dict[str, Any] | None:
        """A recovered state, until its pass begins."""
        return self._recovered

    @mark_as_saver
    def save(self, path: Path) -> None:
        """Write the position into a checkpoint."""
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps(self.loader.state_dict()), encoding="utf-8")

    @mark_as_loader
    def recover(self, path: Path, end_of_epoch: bool) -> None:
        """Read the position, and hold it: ``evaluate`` recovers too, but only for the weights."""
        self._recovered = None
        if end_of_epoch:  # the epoch counter says all, so the sampler is free to change
            return
        try:
            self._recovered = json.loads(Path(path).read_text(encoding="utf-8"))
        except ValueError as error:
            raise ValueError(
                f"{path} is damaged ({error}): delete it to take that epoch from its start"
            ) from None

    def _in_whole_steps(self, batches: int) -> int:
        return batches - batches % self.accumulation()
