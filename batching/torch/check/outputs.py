"""Finding each item's part of a model's output, by comparing shapes with those of single items."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, unpack_sequence

from ...collate.unpack import unpack

_EDGE_FRAMES = 2  # what a strided layer's rounding may add to or take from a row


class Run(NamedTuple):
    """One call of the model.

    Attributes:
        batch: What the collate function gave.
        output: What the model made of it.
        count: The number of items.
    """

    batch: Any
    output: Any
    count: int  # type: ignore[assignment]

    @property
    def packing(self) -> Mapping[str, Any] | None:
        """The packing, if the items lie in rows."""
        parts = self.batch.values() if isinstance(self.batch, Mapping) else self.batch
        for part in [self.batch] if isinstance(self.batch, Tensor) else [self.batch, *parts]:
            if isinstance(part, Mapping) and {"segment_ids", "starts"} <= part.keys():
                return part
        return None


# For each array in the output, by its name: for each run, each item's part.
Parts = dict[str, list[list[Any]]]


def split_outputs(runs: list[Run]) -> Parts:
    """Every item's part of every run's output. Some of the runs must have other counts."""
    found = dict(_split(runs, [run.output for run in runs], "output"))
    if not found:
        raise ValueError(
            "forward returns nothing that has an entry for each item: return the outputs, or the "
            "items' own losses, and not their sum or mean"
        )
    return found


def _split(runs: list[Run], values: list[Any], name: str) -> Iterator[tuple[str, list[list[Any]]]]:
    """The parts of one value in the output, given what it is in each run."""
    first = values[0]
    if isinstance(first, PackedSequence):
        yield name, [unpack_sequence(value) for value in values]
    elif isinstance(first, Tensor | np.ndarray):
        yield from _split_tensors(runs, [torch.as_tensor(value) for value in values], name)
    elif isinstance(first, Mapping):
        for key in first:
            yield from _split(runs, [value[key] for value in values], f"{name}[{key!r}]")
    elif dataclasses.is_dataclass(first):
        for field in dataclasses.fields(first):
            inner = [getattr(value, field.name) for value in values]
            yield from _split(runs, inner, f"{name}.{field.name}")
    elif isinstance(first, tuple | list):
        if all(len(value) == run.count for run, value in zip(runs, values, strict=True)):
            yield name, [list(value) for value in values]
        else:
            for number, entries in enumerate(zip(*values, strict=True)):
                yield from _split(runs, list(entries), f"{name}[{number}]")


def _split_tensors(
    runs: list[Run], tensors: list[Tensor], name: str
) -> Iterator[tuple[str, list[list[Any]]]]:
    pairs = list(zip(runs, tensors, strict=True))
    if _lie_in_rows(runs, tensors):
        yield name, [unpack(tensor, run.packing or {}) for run, tensor in pairs]
        return

    # A model that squeezes its output loses the items' axis of a single item.
    axes = max(tensor.ndim for tensor in tensors)
    for axis in range(axes):
        whole = [each.unsqueeze(axis) if each.ndim == axes - 1 else each for each in tensors]
        sizes = [each.shape[axis] if each.ndim == axes else None for each in whole]
        if sizes == [run.count for run in runs]:
            yield name, [list(each.unbind(axis)) for each in whole]
            return

    # What has one shape for any batch, such as a mean loss, belongs to no item.
    if len({tensor.shape for tensor in tensors}) > 1:
        run, tensor = max(pairs, key=lambda pair: pair[0].count)
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)} for {run.count} items, and no axis of it "
            "counts the items: let forward return one entry for each item, or rows with time second"
        )


def _lie_in_rows(runs: list[Run], tensors: list[Tensor]) -> bool:
    """Whether the first axis counts the packing's rows, and the second follows their length."""
    if any(run.packing is None for run in runs) or any(tensor.ndim < 2 for tensor in tensors):
        return False
    packed = np.array([tuple((run.packing or {})["segment_ids"].shape) for run in runs])
    found = np.array([tuple(tensor.shape[:2]) for tensor in tensors])
    if (packed[:, 0] != found[:, 0]).any() or (np.ptp(packed[:, 1]) and not np.ptp(found[:, 1])):
        return False
    scale = found[:, 1].max() / max(1, packed[:, 1].max())
    return bool((np.abs(found[:, 1] - scale * packed[:, 1]) <= _EDGE_FRAMES).all())
