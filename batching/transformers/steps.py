"""The batches of one optimiser step: drawing them, and weighting their mean losses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import transformers

from ..core.checks import warn_user
from ..loading.hooks import BatchRecord
from ..torch.distributed import gather
from . import private
from .loss import IGNORED, LossWatch, Unit, count
from .trl.metrics import Metrics
from .wrapping import replaced


class _Filler(dict[str, Any]):
    """Stands for a batch that a step lacks. It is never trained on."""


class StepRunner:
    """Stands around ``get_batch_samples`` and ``training_step`` during one call of ``train``.

    A batch that a rank only repeats to keep step is taken out of the step's counts and its loss.

    Attributes:
        items: The number that this process has drawn.
    """

    def __init__(self, trainer: Any, mean_over: str | None, metrics: Metrics) -> None:
        self._trainer, self._mean_over, self._metrics = trainer, mean_over, metrics
        self._get_batch_samples = trainer.get_batch_samples
        self._training_step = trainer.training_step
        several = trainer.args.gradient_accumulation_steps * trainer.args.world_size > 1
        scaled_by_trainer = private.declares_scaled_loss(trainer)
        self._weighs = several and mean_over is not None and not scaled_by_trainer
        self._unit: Unit | None = None  # until the first loss has been watched
        self._batches: list[tuple[BatchRecord, Any]] = []  # the step's, each with its labels
        self._weights: torch.Tensor | None = None
        self._trained = self.items = 0
        self._repeats: dict[int, Any] = {}  # by the id of the copy that the trainer counts
        self._warned_of_labels = False
        if _adds_a_router_loss(trainer):
            # Given the step's count, the model would add that loss in full for every batch.
            self._unit = "labels" if trainer.model.config.is_encoder_decoder else "next labels"

    def get_batch_samples(self, batches: Iterator[Any], wanted: int, device: Any) -> Any:
        """The trainer's next step, with a note of each batch's size."""
        self._batches, self._weights, self._trained = [], None, 0
        self._repeats = {}
        private.train_loader(self._trainer).training_on = None
        drawn, step_count = self._get_batch_samples(self._noted(batches), wanted, device)
        drawn = [self._repeats.get(id(batch), batch) for batch in drawn]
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
        compute_loss = self._metrics.counting(trainer.compute_loss, record.size)
        if not record.size:
            # A repeat takes part in the ranks' messages, with no gradient.
            compute_loss = partial(_times_zero, compute_loss)
        if self._weighs:
            compute_loss = partial(self._weighted_loss, compute_loss)
        with replaced(trainer, compute_loss=compute_loss):
            loss = self._training_step(model, inputs, *args, **options)
        self._trained += 1
        return loss

    def _noted(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            record = private.train_loader(self._trainer).latest_drawn()
            if not record.size and isinstance(batch, Mapping):
                # The trainer is to count none of a repeat's labels.
                stand_in = {name: _ignored(name, value) for name, value in batch.items()}
                self._repeats[id(stand_in)] = batch
                batch = stand_in
            self._batches.append((record, batch.get("labels") if hasattr(batch, "get") else None))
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

    def _weighted_loss(
        self,
        compute: Callable[..., Any],
        *args: Any,
        num_items_in_batch: Any = None,
        **options: Any,
    ) -> Any:
        trainer = self._trainer
        if options.get("return_outputs"):  # a subclass's own call, not the step's loss
            return compute(*args, num_items_in_batch=num_items_in_batch, **options)
        if self._unit:
            loss = compute(*args, num_items_in_batch=None, **options)
        else:
            watch = LossWatch()
            watch.follow(num_items_in_batch)
            with watch:
                loss = compute(*args, num_items_in_batch=num_items_in_batch, **options)
            unit = watch.unit(loss, self._batches[0][1], trainer.model, self._mean_over)
            # All ranks go by the first, or they could disagree on whether to communicate.
            corrected, self._unit = gather((watch.used_step_count(loss), unit))[0]
            if corrected or self._unit == "sum":
                self._weighs = False
                return loss
            if num_items_in_batch is not None and trainer.args.world_size % watch.last_factor == 0:
                loss = loss / watch.last_factor  # the trainer took it for one rank's share
        if not private.divides_by_accumulation(trainer, num_items_in_batch):
            loss = loss / len(self._batches)
        weight = self._weight(self._unit).to(loss.dtype)
        return torch.where(weight > 0, loss * weight, 0)  # a mean over no labels is NaN

    def _weight(self, unit: Unit) -> torch.Tensor:
        """This batch's count over the mean count of the step's batches on all ranks."""
        if self._weights is None:
            device = self._trainer.args.device
            counts = [count(unit, record.size, labels) for record, labels in self._batches]
            own = torch.stack([torch.as_tensor(each, device=device) for each in counts])
            everyone = self._trainer.accelerator.gather(own)
            exact = torch.float32 if device.type == "mps" else torch.float64
            self._weights = own.to(exact) * len(everyone) / everyone.sum().clamp(min=1)
        return self._weights[self._trained]


def _ignored(name: str, value: Any) -> Any:
    is_label = name in ("labels", "shift_labels") and torch.is_tensor(value)
    return torch.full_like(value, IGNORED, dtype=torch.int64) if is_label else value


def _times_zero(compute: Callable[..., Any], *args: Any, **options: Any) -> Any:
    loss = compute(*args, **options)
    return (0 * loss[0], *loss[1:]) if isinstance(loss, tuple) else 0 * loss


def _adds_a_router_loss(trainer: Any) -> bool:
    """Whether the loss is that of a language model that also balances its experts."""
    model = trainer.model
    is_the_models = (
        type(trainer).compute_loss is transformers.Trainer.compute_loss
        and trainer.compute_loss_func is None
    )
    if not is_the_models or not getattr(model, "can_generate", bool)():
        return False
    return getattr(model.config.get_text_config(), "output_router_logits", False)
