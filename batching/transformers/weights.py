"""Weighting each batch's mean loss, so that every item or label of an epoch weighs the same.

A mean over items gets the loader's weight. The loader cannot count labels, as the collator makes
them, so their mean is estimated here: from a sample of the items, or from a stream so far.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor

from ..accelerate.devices import data_parallel_ranks
from ..core.errors import Refusal
from ..loading.hooks import BatchRecord
from ..torch.check.sandbox import seeded
from ..torch.distributed import gather
from . import private
from .loss import LossReading, LossWatch, Unit, count, is_library_loss

_WATCHED_BATCHES = 4  # of a user's own loss, since one batch can fit a unit by chance
_SAMPLED_ITEMS = 1024
_STREAM_TOTALS = "batching/labels"  # the key among the stateful callbacks of trainer_state.json


class StepBatch(NamedTuple):
    """One batch of an optimiser step."""

    record: BatchRecord
    labels: Any


class LossWeights:
    """Finds out what the loss is a mean over, and weights it, during one call of ``train``."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        _, self._ranks = data_parallel_ranks(trainer.accelerator)
        self._units: list[Unit] = []  # the units that fit every watched batch, likeliest first
        self._uses_step_count = False
        self._has_seen_a_loss = False
        self._to_watch = 1 if is_library_loss(trainer) else _WATCHED_BATCHES
        self._per_item: dict[Unit, float] = {"items": 1}
        self._batches: list[StepBatch] = []
        self._weights: Tensor | None = None  # of this rank's batches in the step
        self._step_weight: Any = 1  # the sum over the step's batches, averaged over the ranks
        if _adds_a_router_loss(trainer):
            # Given the step's count, the model would add that loss in full for every batch.
            self._units = ["labels" if trainer.model.config.is_encoder_decoder else "next labels"]
            self._to_watch = 0

    @property
    def _is_own_mean(self) -> bool:
        """Whether the loss is known to be a mean over its own batch."""
        return bool(self._units) and self._units[0] != "sum" and not self._uses_step_count

    def begin_step(self, batches: list[StepBatch]) -> None:
        """Take note of this rank's batches in the next step."""
        self._batches = batches
        self._weights = None
        self._step_weight = 1

    def weighted_loss(
        self,
        compute: Callable[..., Any],
        number: int,
        *args: Any,
        num_items_in_batch: Any = None,
        **options: Any,
    ) -> Any:
        """The trainer's ``compute_loss``, weighted for the step's batch with this ``number``."""
        if options.get("return_outputs"):  # a subclass's own call, not the step's loss
            return compute(*args, num_items_in_batch=num_items_in_batch, **options)

        self._has_seen_a_loss = True
        # The trainer multiplies a loss that is given the count by the ranks, which spoils a mean.
        step_count = None if self._is_own_mean else num_items_in_batch
        batch = self._batches[number]
        if self._to_watch:
            watch = LossWatch()
            watch.follow(step_count)
            with watch:
                loss = compute(*args, num_items_in_batch=step_count, **options)
            self._narrow_units(watch, loss, batch)
            by_ranks = self._trainer.args.world_size % watch.last_factor == 0
            if step_count is not None and self._is_own_mean and by_ranks:
                loss = loss / watch.last_factor
        else:
            loss = compute(*args, num_items_in_batch=step_count, **options)
        if not (self._is_own_mean or self._uses_step_count):
            return loss

        weight = self._weights_in_step()[number]
        if self._uses_step_count:
            weight = weight * self._from_step_count(step_count, batch)
        elif private.loss_is_divided_by_batches(self._trainer, num_items_in_batch):
            weight = weight * len(self._batches)
        weight = weight.to(loss)
        return torch.where(weight > 0, loss * weight, 0)  # a mean over no labels is NaN

    def for_the_log(self, loss: Tensor) -> Tensor:
        """A weighted loss as its part of the step's plain mean, which the trainer is to log."""
        if self._trainer.loss_mean_over is not None and not self._has_seen_a_loss:
            raise Refusal(
                "training_step does not take its loss from self.compute_loss, so the trainer "
                "cannot weight batches of different sizes",
                "call it, or multiply the loss by the train_dataloader's weight and pass "
                "loss_mean_over=None",
            )
        return loss / self._step_weight

    def _narrow_units(self, watch: LossWatch, loss: Tensor, batch: StepBatch) -> None:
        """Keep the units that fit this batch on every rank. All ranks must weight alike."""
        trainer = self._trainer
        verdict = None
        if batch.record.size:
            reading = LossReading(watch, batch.record.size, batch.labels)
            units = reading.units(loss, trainer, trainer.loss_mean_over)
            verdict = units, watch.used_step_count(loss)
        verdicts = [each for each in gather(verdict) if each]
        if not verdicts:
            return

        before = self._units
        self._units = before or verdicts[0][0]
        self._uses_step_count = verdicts[0][1]
        self._to_watch -= 1
        if self._uses_step_count or trainer.loss_mean_over != "auto" or is_library_loss(trainer):
            self._to_watch = 0
            return
        self._units = [unit for unit in self._units if all(unit in fit for fit, _ in verdicts)]
        if not self._units:
            raise Refusal(
                "batches differ in size and must be weighted, but the loss is no plain mean or "
                "sum over a batch's items or labels",
                "pass loss_mean_over='items'; or 'labels', for the entries of the batch's 'labels' "
                "other than -100; or None, for a sum that only a constant divides",
            )
        if before[:1] != self._units[:1]:
            self._weights = None

    def _from_step_count(self, step_count: Any, batch: StepBatch) -> Any:
        """The factor that turns a loss divided by the trainer's count into the batch's own mean."""
        own = count(self._units[0], batch.record.size, batch.labels).clamp(min=1)
        if self._trainer.args.average_tokens_across_devices:  # the loss was multiplied by the ranks
            own = own * self._ranks
        return step_count / own

    def _weights_in_step(self) -> Tensor:
        if self._weights is not None:
            return self._weights
        unit = self._units[0]
        accelerator = self._trainer.accelerator
        exact = torch.float32 if accelerator.device.type == "mps" else torch.float64
        counts = [count(unit, record.size, labels) for record, labels in self._batches]
        own = torch.stack([torch.as_tensor(each) for each in counts]).to(accelerator.device, exact)

        by_stream_mean = unit != "items" and self._trainer.batch_sampler is None
        if not by_stream_mean:
            item_weights = [record.share / max(record.size, 1) for record, _ in self._batches]
            own = own * own.new_tensor(item_weights) / (self._count_per_item(unit) or 1)
        total = accelerator.gather(own.sum().reshape(1)).mean()
        divisor = (self._stream_mean(float(total)) or 1) if by_stream_mean else 1
        self._weights = own / divisor
        self._step_weight = torch.where(total > 0, total / divisor, 1).float()
        return self._weights

    def _count_per_item(self, unit: Unit) -> float:
        if unit not in self._per_item:
            self._per_item[unit] = gather(_labels_per_item(self._trainer, unit))[0]
        return self._per_item[unit]

    def _stream_mean(self, labels: float) -> float:
        """Add this step's ``labels`` to the checkpointed totals, and give the mean of a step."""
        saved = self._trainer.state.stateful_callbacks
        accumulate = self._trainer.args.gradient_accumulation_steps
        if saved.get(_STREAM_TOTALS, {}).get("accumulate") != accumulate:
            saved[_STREAM_TOTALS] = {
                "version": 1,
                "accumulate": accumulate,
                "labels": 0,
                "steps": 0,
            }
        totals = saved[_STREAM_TOTALS]
        totals["labels"] += labels
        totals["steps"] += 1
        return totals["labels"] / totals["steps"]


def _labels_per_item(trainer: Any, unit: Unit) -> float:
    """The mean number of labels in an item, from items that are spaced evenly by length.

    The same figure divides every batch, so its error scales the loss and favours no label.
    """
    loader = private.train_loader(trainer)
    ids = np.sort(loader.sampler.plan(0, all_ranks=True).indices)
    lengths = loader.sampler.lengths[ids].reshape(len(ids), -1)[:, 0]
    size = min(len(ids), _SAMPLED_ITEMS)
    places = (2 * np.arange(size) + 1) * len(ids) // (2 * size)

    counts = []
    with seeded(0):  # datasets and collators may draw random numbers
        for index in ids[lengths.argsort(kind="stable")[places]].tolist():
            try:
                batch = loader.collator([loader.dataset[index]])
            except Exception:  # training reports or skips a bad item when it gets there
                continue
            counts.append(int(count(unit, 1, batch.get("labels"))))
    if not counts:
        raise RuntimeError("labels cannot be counted: the collator fails on batches of one item")
    return float(np.mean(counts))


def _adds_a_router_loss(trainer: Any) -> bool:
    """Whether the model adds a router's loss, which balances its experts, to the language loss."""
    model = trainer.model
    is_the_models = (
        type(trainer).compute_loss is transformers.Trainer.compute_loss
        and trainer.compute_loss_func is None
    )
    if not is_the_models or not getattr(model, "can_generate", bool)():
        return False
    return getattr(model.config.get_text_config(), "output_router_logits", False)
