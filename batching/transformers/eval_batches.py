"""Choosing the batches of an evaluation, and dealing them to the ranks."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..collate.sizes import shapes_of
from ..core import internal
from ..core.checks import warn_user
from ..core.sampler import BatchSampler
from ..strategies.sorted import SortedBatchSampler

Round = list[list[int]]  # one batch for each rank; an empty one where none is left for it
_PROBES = 8


def like_training(trainer: Any, dataset: Any) -> BatchSampler | None:
    """Sorted batches under the training budget, if the items show how their lengths were taken."""
    data, hardware, _ = internal.options(trainer.batch_sampler)
    budget, batch_size = hardware.cost.budgets[0], hardware.cost.batch_size
    for field, scale in _length_fields(trainer.train_dataset, data.lengths):
        if isinstance(item := dataset[0], Mapping) and field in item:
            return SortedBatchSampler(
                scale * _sizes(dataset, field),
                # The trainer's own loader would put an item over the budget beside others.
                budget=budget and replace(budget, allow_oversize=True),
                batch_size=batch_size if budget else trainer.args.per_device_eval_batch_size,
                descending=True,
            )
    warn_user(
        "evaluation is not batched by length, because no field of the items gives the lengths of "
        "batch_sampler: pass eval_batch_sampler, a function from a dataset to its sampler"
    )
    return None


def deal(sampler: BatchSampler, items: int, ranks: int) -> list[Round]:
    """Every item once, in batches that go round the ranks as evenly as they can."""
    batches = list(sampler.plan(0, all_ranks=True))
    drawn = np.sort(np.concatenate(batches))
    if not np.array_equal(drawn, np.arange(items)):
        raise ValueError(
            f"the evaluation set has {items:,} items, but eval_batch_sampler draws {len(drawn):,} "
            f"of its {len(sampler.lengths):,}: it must draw each item of that very dataset once; "
            "for several datasets, pass a function from a dataset to its sampler"
        )
    for _ in range(min(-len(batches) % ranks, items - len(batches))):
        place = max(range(len(batches)), key=lambda number: len(batches[number]))
        batch = batches[place]
        batches[place : place + 1] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    batches += [[]] * (-len(batches) % ranks)
    return [batches[start : start + ranks] for start in range(0, len(batches), ranks)]


def _length_fields(dataset: Any, lengths: Any) -> Iterator[tuple[str, float]]:
    """The fields whose sizes give ``lengths``, each with its factor; the cheapest to read first."""
    probes = np.linspace(0, len(lengths) - 1, _PROBES).astype(int).tolist()
    items = [dataset[index] for index in probes]
    if lengths.ndim > 1 or not isinstance(items[0], Mapping):
        return
    for field in sorted(items[0], key=lambda key: not isinstance(items[0][key], numbers.Real)):
        sizes = np.array([_size(item.get(field)) for item in items])
        if sizes.sum() > 0:
            scale = lengths[probes].sum() / sizes.sum()
            if np.allclose(scale * sizes, lengths[probes], rtol=0.01, atol=0):
                yield field, scale


def _sizes(dataset: Any, field: str) -> Any:
    if field in getattr(dataset, "column_names", ()) and dataset.format["type"] != "custom":
        dataset = dataset.select_columns(field).with_format("numpy")  # decodes no other column
    return np.array([_size(dataset[index][field]) for index in range(len(dataset))])


def _size(value: Any) -> float:
    """A number as it is, and for anything else the number of values in its arrays."""
    if isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0:
        return float(value)
    return sum(math.prod(shape) for _, shape in shapes_of(value))
