"""Drawing the batches of one optimiser step, and training on each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch

from ..core.checks import warn_user
from . import private
from .loss import IGNORED, count
from .packing import FirstBatchTrial
from .trl.metrics import Metrics
from .weights import LossWeights, StepBatch
from .wrapping import replaced


class _Filler(dict[str, Any]):
    """Stands for a batch that a step lacks. It is never trained on."""


class StepRunner:
    """Stands around ``get_batch_samples`` and ``training_step`` during one call of ``train``.

    A batch that a rank only repeats to keep step is taken out of the step's counts and its loss.

    Attributes:
        items: The number that this process has drawn.
    """

    def __init__(self, trainer: Any, metrics: Metrics) -> None:
        self._trainer = trainer
        self._metrics = metrics
        self._get_batch_samples = trainer.get_batch_samples
        self._training_step = trainer.training_step
        self._weights = LossWeights(trainer)
        self._packing_trial = FirstBatchTrial(trainer)
        self._batches: list[StepBatch] = []
        self._trained = self.items = 0
        self._repeats: dict[int, Any] = {}  # by the id of the copy that the trainer counts
        self._warned_of_labels = False

    def get_batch_samples(self, batches: Iterator[Any], wanted: int, device: Any) -> Any:
        """The trainer's next step, with a note of each batch's size."""
        self._batches = []
        self._trained = 0
        self._repeats = {}
        private.train_loader(self._trainer).training_on = None
        drawn, step_count = self._get_batch_samples(self._noted(batches), wanted, device)
        drawn = [self._repeats.get(id(batch), batch) for batch in drawn]
        self._weights.begin_step(self._batches)
        self._check_labels(step_count)
        if self._repeats and torch.is_tensor(step_count):
            step_count = step_count.clamp(min=1)  # all the step's items may have been bad
        if 0 < len(drawn) < wanted:
            # A resumed epoch can end in a short step where the trainer expects a full one, and
            # older trainers would then leave its gradients unapplied.
            name = getattr(self._trainer.model, "main_input_name", "input_ids")
            drawn = [_Filler({name: torch.empty(0, 0)})] * (wanted - len(drawn)) + drawn
        return drawn, step_count

    def training_step(self, model: Any, inputs: Any, *args: Any, **options: Any) -> torch.Tensor:
        """The trainer's own, on the weighted loss."""
        trainer = self._trainer
        if isinstance(inputs, _Filler):
            return torch.zeros((), device=trainer.args.device)
        private.set_batches_in_step(trainer, len(self._batches))
        record, _ = self._batches[self._trained]
        private.train_loader(trainer).training_on = record
        self._packing_trial.see(inputs, record.size)

        compute_loss = self._metrics.counting(trainer.compute_loss, record.size)
        if trainer.loss_mean_over is not None:
            compute_loss = partial(self._weights.weighted_loss, compute_loss, self._trained)
        if not record.size:
            # A repeat takes part in the ranks' messages, with no gradient.
            compute_loss = partial(_times_zero, compute_loss)
        with replaced(trainer, compute_loss=compute_loss):
            loss = self._training_step(model, inputs, *args, **options)
        self._trained += 1
        return self._weights.for_the_log(loss)

    def _noted(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            record = private.train_loader(self._trainer).latest_drawn()
            if not record.size and isinstance(batch, Mapping):
                # The trainer is to count none of a repeat's labels.
                stand_in = {name: _ignored(name, value) for name, value in batch.items()}
                self._repeats[id(stand_in)] = batch
                batch = stand_in
            labels = batch.get("labels") if isinstance(batch, Mapping) else None
            self._batches.append(StepBatch(record, labels))
            self.items += record.size
            yield batch

    def _check_labels(self, step_count: Any) -> None:
        """Warn once of a step in which every label is masked."""
        labels = [each for record, each in self._batches if record.size]
        if self._warned_of_labels or not labels or not all(map(torch.is_tensor, labels)):
            return
        if step_count is None:
            step_count = sum(count("labels", 0, each) for each in labels)
        if not step_count:
            self._warned_of_labels = True
            warn_user(
                f"all labels of step {self._trainer.state.global_step + 1} are {IGNORED}, so its "
                "batches teach nothing and its logged loss is not true: if truncation has cut the "
                "labels off, leave those items out"
            )


def _ignored(name: str, value: Any) -> Any:
    is_label = name in ("labels", "shift_labels") and torch.is_tensor(value)
    return torch.full_like(value, IGNORED, dtype=torch.int64) if is_label else value


def _times_zero(compute: Callable[..., Any], *args: Any, **options: Any) -> Any:
    loss = compute(*args, **options)
    return (0 * loss[0], *loss[1:]) if isinstance(loss, tuple) else 0 * loss
