"""Choosing the batches of an evaluation, and dealing them to the ranks."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..collate.sizes import shapes_of
from ..core import internal
from ..core.checks import warn_user
from ..core.sampler import BatchSampler
from ..strategies.sorted import SortedBatchSampler
from . import private
from .outputs import differ, first_outputs

Round = list[list[int]]  # one batch for each rank; an empty one where none is left for it
Step = Callable[[Any, list[int]], Any]  # runs a model on the items with these indices
_PROBES = 8
_FLOAT32_TOLERANCE = 1e-4
_ROUNDING_STEPS = 8  # the tolerance in half precision, in units of its last place


def default_batches(trainer: Any, dataset: Any, step: Step) -> list[list[int]] | None:
    """Sorted batches under the training budget, unless padding would change the results."""
    data, hardware, _ = internal.options(trainer.batch_sampler)
    item = dataset[0]
    fields = _length_fields(trainer.train_dataset, data.lengths) if hasattr(item, "keys") else ()
    field, scale = next((found for found in fields if found[0] in item), (None, 0))
    if field is None:
        warn_user(
            "evaluation is not batched by length, because no field of the items gives the lengths "
            "of batch_sampler: pass eval_batch_sampler, a function from a dataset to its sampler"
        )
        return None

    lengths = scale * _sizes(dataset, field)
    reads_padding = _reads_padding(trainer, step, int(lengths.argmin()), int(lengths.argmax()))
    if reads_padding is None:
        return in_order(len(dataset), trainer.args.per_device_eval_batch_size)
    if reads_padding:
        return in_order(len(dataset), 1)
    budget = hardware.cost.budgets[0]
    if hardware.cost.item_cost and len(hardware.cost.budgets) > 1:
        budget = None  # it needs all columns, and only the first is found
    sampler = SortedBatchSampler(
        lengths,
        # The trainer's own loader would put an item over the budget beside others.
        budget=budget and replace(budget, allow_oversize=True),
        batch_size=hardware.cost.batch_size if budget else trainer.args.per_device_eval_batch_size,
        descending=True,
    )
    return batches_of(sampler, len(dataset))


def in_order(items: int, batch_size: int) -> list[list[int]]:
    """Batches of one size, in the dataset's order."""
    return list(torch.utils.data.BatchSampler(range(items), batch_size, drop_last=False))


def batches_of(sampler: BatchSampler, items: int) -> list[list[int]]:
    """All ranks' batches, which must hold every item once."""
    batches = list(sampler.plan(0, all_ranks=True))
    drawn = np.sort(np.concatenate(batches))
    if not np.array_equal(drawn, np.arange(items)):
        raise ValueError(
            f"the evaluation set has {items:,} items, but eval_batch_sampler draws {len(drawn):,} "
            f"of its {len(sampler.lengths):,}: it must draw each item of that very dataset once; "
            "for several datasets, pass a function from a dataset to its sampler"
        )
    return batches


def deal(batches: list[list[int]], ranks: int) -> list[Round]:
    """The batches in rounds, with the largest halved so that the last round is full too."""
    batches = list(batches)
    items = sum(map(len, batches))
    for _ in range(min(-len(batches) % ranks, items - len(batches))):
        place = max(range(len(batches)), key=lambda number: len(batches[number]))
        batch = batches[place]
        batches[place : place + 1] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    batches += [[]] * (-len(batches) % ranks)
    return [batches[start : start + ranks] for start in range(0, len(batches), ranks)]


def _reads_padding(trainer: Any, step: Step, shortest: int, longest: int) -> bool | None:
    """Whether the shortest item's outputs change beside the longest; ``None`` if unknown."""
    if private.is_sharded(trainer) and not trainer.is_in_train:
        return None  # it is not wrapped yet
    alone = first_outputs(trainer, lambda model: step(model, [shortest]))
    padded = first_outputs(trainer, lambda model: step(model, [shortest, longest]))
    if not alone or len(alone) != len(padded):
        return None
    tolerance = _tolerance(trainer)
    pairs = zip(alone, padded, strict=True)
    return not all(_lies_within(one[0], other[0], tolerance) for one, other in pairs)


def _lies_within(alone: torch.Tensor, padded: torch.Tensor, tolerance: float) -> bool:
    """Whether an item's output is the start of its padded output or, padded left, the end."""
    starts = tuple(slice(size) for size in alone.shape)
    ends = tuple(slice(-size, None) for size in alone.shape)
    parts = (padded[place] for place in (starts, ends))
    return any(part.shape == alone.shape and not differ(alone, part, tolerance) for part in parts)


def _tolerance(trainer: Any) -> float:
    """How far rounding may move an output when its batch's shape changes."""
    types = {each.dtype for each in trainer.model.parameters()}
    if trainer.args.bf16 or torch.bfloat16 in types:
        return _ROUNDING_STEPS * torch.finfo(torch.bfloat16).eps
    on_gpu = trainer.args.device.type != "cpu"  # whose TensorFloat-32 is as coarse as float16
    if trainer.args.fp16 or torch.float16 in types or on_gpu:
        return _ROUNDING_STEPS * torch.finfo(torch.float16).eps
    return _FLOAT32_TOLERANCE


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
