"""Calling a module on each group of a batch."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from ...core.arrays import Indices
from ...core.checks import check_int
from .arguments import Splitter, checked_lengths
from .arrays import Arrays
from .groups import Group, choose_groups, default_call_cost
from .results import AmbiguousResult, Joiner

Grouping = Callable[[Indices, float], list[Group]]
_grouping: ContextVar[Grouping] = ContextVar("grouping", default=choose_groups)


@contextmanager
def grouped_by(grouping: Grouping) -> Iterator[None]:
    """Replace the choice of groups, so that ``check_model`` can compare two choices."""
    token = _grouping.set(grouping)
    try:
        yield
    finally:
        _grouping.reset(token)


def run_in_groups(
    arrays: Arrays,
    module: Callable[..., Any],
    inputs: Any,
    lengths: Any,
    per_item: Sequence[Any],
    call_cost: float | None,
    pad_to_multiple: int,
) -> Any:
    """What ``run_by_length`` returns, with a framework's ``arrays``."""
    if not arrays.is_array(inputs):
        raise TypeError(f"inputs must be one padded array or tensor, got {type(inputs).__name__}")
    steps = checked_lengths(tuple(inputs.shape), lengths)
    multiple = check_int("pad_to_multiple", pad_to_multiple)
    if not (call_cost is None or (isinstance(call_cost, numbers.Real) and call_cost >= 0)):
        raise ValueError(f"call_cost must be a number of time steps, at least 0, got {call_cost!r}")
    if not len(steps):
        return module(inputs, lengths, *per_item)
    if call_cost is None:
        call_cost = default_call_cost(steps, arrays.is_on_cpu(inputs))
    width = inputs.shape[1]

    def run(groups: list[Group]) -> Any:
        # The longest group keeps the batch's width, so the results have the plain call's shape.
        groups = [groups[0]._replace(width=width), *groups[1:]]
        splitter = Splitter(arrays, groups, steps, width)
        columns = [splitter.cut(inputs), splitter.split(lengths, "lengths")]
        columns += [splitter.split(value, f"per_item[{n}]") for n, value in enumerate(per_item)]
        results = [module(*arguments) for arguments in zip(*columns, strict=True)]
        return Joiner(arrays, groups).join(results)

    needed = np.maximum(steps, 1)  # few layers take an input without time steps
    needed = np.minimum(needed + -needed % multiple, width)
    with suppress(AmbiguousResult):
        return run(_grouping.get()(needed, call_cost))
    return run([Group(np.arange(len(steps)), width)])


def batch_norm_refusal(layer: str) -> ValueError:
    """The error for batch normalisation in training."""
    return ValueError(
        f"{layer} is batch normalisation in training, whose statistics would be each group's and "
        "not the batch's. Keep it outside run_by_length, or use layer normalisation, or accept "
        "that with per_group_batch_norm=True"
    )
