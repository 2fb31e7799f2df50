"""Running the trainer's own evaluation loop on batches of any size, in any order."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from ..accelerate.devices import gather_each
from ..torch.distributed import gather
from . import private
from .eval_batches import Round
from .loss import LossReading, LossWatch, Unit, count
from .trl.metrics import Metrics
from .wrapping import replaced


class RowsAreNotItems(Exception):
    """An output does not have one row for each item, so it cannot be put in the dataset's order."""


class Evaluation:
    """One pass over ``rounds``, of which this process takes the batches of ``rank``."""

    def __init__(self, trainer: Any, rounds: list[Round], rank: int, metrics: Metrics) -> None:
        self._trainer = trainer
        self._rounds = rounds
        self._rank = rank
        self._metrics = metrics
        self._ranks = gather(rank)  # each process's; the processes of a split model share a rank
        self._order = np.argsort([i for batches in rounds for batch in batches for i in batch])
        self._ordered: dict[int, tuple[Any, Any]] = {}  # logits are too large to order twice
        self._round = -1
        self._loss_comes_next = False
        self._unit: Unit | None = None
        self._uses_count = False  # whether the loss is divided by the trainer's count of labels
        self._losses: list[tuple[Any, Any]] = []  # each batch's loss, and its count of the unit

    def run(self, loop: Callable[[], Any]) -> Any:
        """What the trainer's ``loop`` returns, with each item once and in the dataset's order."""
        trainer, args = self._trainer, self._trainer.args
        hooks = {"prediction_step": partial(self._prediction_step, trainer.prediction_step)}
        if trainer.compute_metrics and not args.batch_eval_metrics:
            hooks["compute_metrics"] = partial(self._compute_metrics, trainer.compute_metrics)
        # Each batch's loss is to be its own mean. Under model parallelism the trainer needs the
        # option to count a batch's tokens at all.
        average = args.average_tokens_across_devices and len(set(self._ranks)) < len(self._ranks)
        with (
            replaced(trainer, **hooks),
            replaced(args, average_tokens_across_devices=average),
            private.gathering_with(trainer, self._gather),
        ):
            output = loop()
        predictions, labels = map(self._in_order, (output.predictions, output.label_ids))
        return output._replace(predictions=predictions, label_ids=labels)

    def loss(self) -> float | None:
        """The loss of the whole dataset, or ``None`` if the trainer's mean over items is right."""
        if self._unit in (None, "items"):
            return None
        shares = gather([(float(loss), float(size)) for loss, size in self._losses])
        pairs = [pair for rank in set(self._ranks) for pair in shares[self._ranks.index(rank)]]
        if self._trainer.args.logging_nan_inf_filter:
            pairs = [pair for pair in pairs if math.isfinite(pair[0])]
        if not (total := sum(size for _, size in pairs)):
            return math.nan
        if self._unit == "sum":  # the stock trainer reports the loss of an average batch
            batch_size = min(self._trainer.args.eval_batch_size, total)
            return sum(loss for loss, _ in pairs) / total * batch_size
        return sum(loss * size for loss, size in pairs if size) / total

    def _prediction_step(self, step: Any, model: Any, inputs: Any, *args: Any, **more: Any) -> Any:
        self._round += 1
        trainer = self._trainer
        labels = inputs.get("labels")
        watch = LossWatch()
        trainers_counts = []
        batch = self._rounds[self._round][self._rank]
        compute_loss = self._metrics.counting(trainer.compute_loss, len(batch))

        def noting_count(*args: Any, **options: Any) -> Any:
            trainers_counts.append(options.get("num_items_in_batch"))
            watch.follow(trainers_counts[-1])
            return compute_loss(*args, **options)

        watching = nullcontext() if self._round else watch
        with replaced(trainer, compute_loss=noting_count), watching:
            loss, *outputs = step(model, inputs, *args, **more)
        self._loss_comes_next = loss is not None
        if loss is None:
            return loss, *outputs
        if not self._round:
            reading = LossReading(watch, max(1, len(batch)), labels)
            # A loss of no known kind gets the stock trainer's mean over items.
            units = reading.units(loss, trainer, trainer.loss_mean_over) or ["items"]
            self._unit, self._uses_count = gather((units[0], watch.used_step_count(loss)))[0]
        if self._unit and batch:
            size = count(self._unit, len(batch), labels)
            # The trainer's count may include labels that are never predicted.
            mean = loss * trainers_counts[-1] / size if self._uses_count else loss
            self._losses.append((mean, size))
        return loss, *outputs

    def _gather(self, value: Any) -> Any:
        if self._loss_comes_next:  # repeated for the trainer's batch size, not for this batch's
            self._loss_comes_next = False
            value = value[:1].repeat(len(self._rounds[self._round][self._rank]))
        return _map_arrays(self._gather_rows, value) if len(self._ranks) > 1 else value

    def _gather_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        parts = gather_each(self._trainer.accelerator, tensor)
        batches = self._rounds[self._round]
        processes = [self._ranks.index(rank) for rank, batch in enumerate(batches) if batch]
        return torch.cat([parts[process] for process in processes])

    def _compute_metrics(self, compute: Any, found: Any) -> Any:
        names = "predictions", "label_ids", "inputs", "losses"
        ordered = {name: self._in_order(getattr(found, name)) for name in names}
        return compute(transformers.EvalPrediction(**ordered))

    def _in_order(self, results: Any) -> Any:
        if results is None or (np.diff(self._order) == 1).all():
            return results
        if self._trainer.args.eval_do_concat_batches:
            return _map_arrays(self._rows_in_order, results)
        # Batches that are kept apart cannot be put in order, so each item becomes a batch.
        rows = []
        for result, batches in zip(results, self._rounds, strict=True):
            items = sum(map(len, batches))
            rows += [_map_arrays(partial(_row, row, items), result) for row in range(items)]
        return [rows[place] for place in self._order]

    def _rows_in_order(self, array: Any) -> Any:
        _check_rows(array, len(self._order))
        if id(array) not in self._ordered:
            self._ordered[id(array)] = array, array[self._order]
        return self._ordered[id(array)][1]


def _row(row: int, items: int, array: Any) -> Any:
    _check_rows(array, items)
    return array[row : row + 1]


def _check_rows(array: Any, items: int) -> None:
    if array.shape[:1] != (items,):
        raise RowsAreNotItems


def _map_arrays(function: Callable[..., Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_arrays(function, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_arrays(function, each) for each in value)
    return function(value) if isinstance(value, torch.Tensor | np.ndarray) else value
