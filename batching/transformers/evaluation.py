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
from ..core.checks import warn_user
from ..torch.distributed import gather
from . import private
from .eval_batches import Round
from .loss import LossWatch, count
from .trl.metrics import Metrics
from .wrapping import replaced


class Evaluation:
    """One pass over ``rounds``, of which this process takes the batches of ``rank``."""

    def __init__(
        self, trainer: Any, rounds: list[Round], rank: int, mean_over: str | None, metrics: Metrics
    ) -> None:
        self._metrics = metrics
        self._trainer, self._rounds, self._rank, self._mean_over = trainer, rounds, rank, mean_over
        self._ranks = gather(rank)  # of all processes; those that split one model share theirs
        self._order = np.argsort([i for batches in rounds for batch in batches for i in batch])
        self._ordered: dict[int, tuple[Any, Any]] = {}  # logits are too large to order twice
        self._round, self._loss_comes_next = -1, False
        self._unit: Any = None  # a Unit, or "trainer's" if the loss is divided by its count
        self._losses: list[tuple[Any, Any]] = []  # each batch's, and its count of that unit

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
        """The loss of the whole dataset, where the trainer's mean over items is not that."""
        if self._unit in (None, "items"):
            return None
        shares = gather([(float(loss), float(size)) for loss, size in self._losses])
        pairs = [pair for rank in set(self._ranks) for pair in shares[self._ranks.index(rank)]]
        if self._trainer.args.logging_nan_inf_filter:
            pairs = [pair for pair in pairs if math.isfinite(pair[0])]
        if not (total := sum(size for _, size in pairs)):
            return math.nan
        if self._unit == "sum":  # the trainer reports that of an average batch of its own
            batch_size = min(self._trainer.args.eval_batch_size, total)
            return sum(loss for loss, _ in pairs) / total * batch_size
        return sum(loss * size for loss, size in pairs if size) / total

    def _prediction_step(self, step: Any, model: Any, inputs: Any, *args: Any, **more: Any) -> Any:
        self._round += 1
        labels, watch = inputs.get("labels"), LossWatch()
        trainer, trainers_counts = self._trainer, []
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
            unit = watch.unit(loss, labels, trainer.model, self._mean_over)
            self._unit = gather("trainer's" if watch.used_step_count(loss) else unit)[0]
        if self._unit and batch:
            own = self._unit != "trainer's"
            size = count(self._unit, len(batch), labels) if own else trainers_counts[-1]
            self._losses.append((loss, size))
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
        if results is None or self._trainer.args.eval_do_concat_batches:
            return _map_arrays(self._rows_in_order, results)
        # Batches that are kept apart cannot be put in order, so each item becomes a batch.
        rows = [
            _map_arrays(lambda array, row=row: array[row : row + 1], result)
            for result, batches in zip(results, self._rounds, strict=True)
            for row in range(sum(map(len, batches)))
        ]
        return [rows[place] for place in self._order]

    def _rows_in_order(self, array: Any) -> Any:
        if len(array) != len(self._order):
            warn_user(
                f"an output of shape {array.shape} does not have one row for each of the "
                f"{len(self._order):,} items, so it stays in the order of the batches"
            )
            return array
        if id(array) not in self._ordered:
            self._ordered[id(array)] = array, array[self._order]
        return self._ordered[id(array)][1]


def _map_arrays(function: Callable[..., Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_arrays(function, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_arrays(function, each) for each in value)
    return function(value) if isinstance(value, torch.Tensor | np.ndarray) else value
