"""What a loader asks of a ``Brain``, in training and in evaluation."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from speechbrain.utils.checkpoints import mark_as_loader, mark_as_saver, register_checkpoint_hooks

from .._files import atomic_path
from ..loading.hooks import BatchRecord, BatchRecords
from ..torch.hooks import TorchHooks
from ..torch.weighting import WeightingHooks, is_mean_over


class EvaluationHooks(TorchHooks):
    """A ``Brain`` adds up no metric over its processes, so each takes all the batches.

    Attributes:
        latest_share: During a pass, the latest batch's part of the items so far.
    """

    latest_share: float | None = None

    def ranks(self) -> None:
        """No ranks, so the sampler keeps its own."""

    def deliver(self, loader: Any, records: BatchRecords) -> BatchRecords:
        """Count the items."""
        items = 0
        try:
            for record in records:
                if isinstance(record, BatchRecord):
                    items += record.size
                    self.latest_share = record.size / max(1, items)
                yield record
        finally:
            self.latest_share = None


@register_checkpoint_hooks
class TrainingHooks(WeightingHooks):
    """Follows a ``Brain``'s epochs, and stands for the position in its checkpoints.

    Attributes:
        loader: The training loader.
    """

    needs_whole_steps = True  # a Brain throws away the gradients of an epoch's unfinished step
    loader: Any

    def __init__(self, brain: Any, loss_reduction: str | None) -> None:
        super().__init__(loss_reduction)
        self._brain = brain
        self._epoch: int | None = None  # the sampler's number for the starting epoch
        self._counts_from = 1
        self._recovered: dict[str, Any] | None = None  # until its first batch is trained on
        self._first: int | None = None  # during a pass, the brain's count of batches at its start

    def set_epoch(self, epoch: int) -> None:
        """Note the brain's epoch. An ``EpochCounter`` begins at 1, and a ``range`` at 0."""
        self._counts_from = min(self._counts_from, epoch)
        self._epoch = epoch - self._counts_from

    def seed(self) -> int | None:
        """The seed of ``speechbrain.seed_everything``."""
        seed = os.environ.get("SB_GLOBAL_SEED")
        return None if seed is None else int(seed)

    def accumulation(self) -> int:
        """The brain's ``grad_accumulation_factor``."""
        return self._brain.grad_accumulation_factor

    def counts_batches(self) -> bool:
        """The brain's count of batches is its position in the epoch."""
        return True

    def begin_pass(self, loader: Any) -> None:
        """Go to the start of the brain's epoch, or to a checkpoint's position in that epoch."""
        state = self._recovered
        epoch = self._epoch
        if epoch is None:  # a look at a batch, or a loop of the user's own
            epoch = state["epoch"] if state else loader.epoch
        self._epoch = None
        if state and state["epoch"] == epoch:
            loader.load_state_dict(state)
            self._brain.step = self._in_whole_steps(self._brain.step)
            return
        if state and (state["consumed"] or state["earlier"]):
            raise ValueError(
                f"the checkpoint is from the middle of epoch {state['epoch'] + self._counts_from}, "
                f"but epoch {epoch + self._counts_from} is starting, so items would be lost or "
                "repeated: give fit and the checkpointer the same EpochCounter"
            )
        loader.sampler.seek(epoch, 0)
        self._brain.step = 0  # a checkpoint may have left another count

    def deliver(self, loader: Any, records: BatchRecords) -> BatchRecords:
        """Note where the brain's count begins. After the pass it counts other batches."""
        try:
            for record in self.checked_for_losses(loader, records):
                if self._first is None:
                    self._first = self._brain.step
                yield record
                self._recovered = None
            self._recovered = None
        finally:
            self._first = None

    def weight_gradient(self, loss: Any) -> None:
        """Weight a training loss in its backward pass, unless ``fit_batch`` has done so by then."""
        if self._first is None or not getattr(loss, "requires_grad", False):
            return
        is_mean = is_mean_over(self.loader._latest_record().size, loss.grad_fn)
        loss.register_hook(lambda gradient: gradient * self.loss_factor(self.loader, is_mean))

    def trained(self) -> int | None:
        """The batches up to the latest optimiser step; no checkpoint holds later gradients."""
        if self._first is None:
            return None
        return self._in_whole_steps(self._brain.step) - self._first

    def saved(self) -> dict[str, Any] | None:
        """A recovered state, until its pass begins."""
        return self._recovered if self._first is None else None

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
