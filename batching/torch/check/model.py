"""`check_model`: the trials, and their verdict."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ...collate.sizes import shapes_of
from ...core.checks import warn_user
from ...windows import map_fields
from ..collate import pad_collate
from ..private import is_batch_norm
from . import rounding
from .influence import influence
from .outputs import Parts, Run, split_outputs
from .sandbox import Sandbox, seeded

_NOISE_MARGIN = 4  # a random model must differ by this many times what it does from itself
_FAINTEST = 1e-4  # a gradient from batch-mates below this share may be terms that cancel

# The runs, by their numbers. One for each item alone follows them.
_TOGETHER, _AGAIN, _EVEN_KEPT, _ODD_KEPT, _FIRST_ALONE = range(5)


class _Finding(NamedTuple):
    """By how much an item's part of one output differs between two runs."""

    share: float
    size: float
    item: int
    name: str

    def __str__(self) -> str:
        if math.isinf(self.size):
            return f"{self.name} of item {self.item} changes in shape, in text or to NaN"
        share = "" if math.isinf(self.share) else f" ({self.share:.2%} of the largest value)"
        return f"{self.name} of item {self.item} changes by {self.size:.3g}{share}"


def check_model(
    forward: Callable[..., Any],
    items: Sequence[Any],
    collate_fn: Callable[[list[Any]], Any] = pad_collate,
) -> None:
    """Raise ``ValueError`` if an item's output depends on its padding or on its batch-mates.

    The error says which, for what item, and by how much. The model is checked in the mode that it
    is in, but without dropout, so call ``eval()`` first to check inference. Its mode, its buffers
    and the random state are left as they were.

    Args:
        forward: A model or a function. It is called with what ``collate_fn`` returns: a tuple as
            arguments, a dict as keywords. It returns tensors with an axis for the items, or for
            rows and then time; or lists with an entry for each item; or tuples and dicts of those.
            What belongs to no item, such as a mean loss, is not checked.
        items: A handful of the dataset's items, of different lengths.
        collate_fn: The one that you train with.

    >>> import torch
    >>> items = [torch.ones(length, 2) for length in (3, 9)]
    >>> check_model(lambda batch, lengths: batch.sum(1) / lengths[:, None], items)
    >>> check_model(lambda batch, lengths: batch.mean(1), items)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: an item's output depends on its padding: output of item 0 changes by 0.667 ...
    """
    items = [items[number] for number in range(len(items))]
    if len(items) < 2:
        raise ValueError(f"check_model needs two or more items to compare, got {len(items)}")

    def collate(some: Sequence[Any]) -> Any:
        with seeded(0):  # and on copies, as some collators change their items
            return collate_fn(copy.deepcopy([map_fields(_detached, item) for item in some]))

    # Run all items together, twice; with every second one changed; and each alone.
    model = Sandbox(forward)
    dtypes = model.calibrate(collate(items))
    batches = [items, items, _keeping(items, 0), _keeping(items, 1), *([item] for item in items)]
    runs = []
    for number, batch in enumerate(batches):
        output = model(collate(batch), seed=int(number == _AGAIN))
        runs.append(Run(collate(batch), output, len(batch)))
    trials = _Trials(split_outputs(runs), rounding.tolerance(dtypes))

    # An item that is padded no more in the batch than alone can only differ through its mates.
    shapes = list(shapes_of(runs[_TOGETHER].batch))
    unpadded = []
    if runs[_TOGETHER].packing is None:
        for number, item in enumerate(items):
            if list(shapes_of(collate([item] * len(items)))) == shapes:
                unpadded.append(number)

    finding = trials.worst([*trials.with_other_mates(), *trials.alone(unpadded)])
    if finding:
        raise ValueError(
            f"an item's output depends on its batch-mates: {finding} with the other items. "
            + _usual_cause_of_mixing(model, runs[_TOGETHER])
        )
    share = _influence_of_mates(model, runs)
    if share > min(rounding.tolerance(dtypes), _FAINTEST):
        raise ValueError(
            f"an item's output depends on its batch-mates: they have {share:.2%} of the influence "
            "that its own values have, which rounding hides in the output. "
            + _usual_cause_of_mixing(model, runs[_TOGETHER])
        )
    finding = trials.worst(trials.alone(range(len(items))))
    if finding:
        raise ValueError(
            f"an item's output depends on its padding: {finding} from what it is alone. Mask the "
            "padding before convolutions, attention, pooling and normalisation over time, and run "
            "recurrent layers through run_rnn"
        )
    item_shapes = {tuple(shapes_of(item)) for item in items}
    if len(item_shapes) == 1 and any(item_shapes):
        raise ValueError("the items are all of one length, so none was padded: give different ones")


class _Trials:
    """Compares the items' outputs between runs."""

    def __init__(self, parts: Parts, tolerance: float) -> None:
        self._parts = parts
        self._scales: dict[str, float] = {}
        self._limits: dict[str, float] = {}
        for name, runs in parts.items():
            alone = [run[0] for run in runs[_FIRST_ALONE:]]
            self._count = len(alone)
            if all(map(rounding.is_all_nan, alone)):
                raise ValueError(f"{name} is NaN for every item even alone: nothing to compare")
            self._scales[name] = rounding.scale_of(alone)
            self._limits[name] = tolerance * self._scales[name]
        noise = self.worst(self._between(_AGAIN, range(self._count)))
        if noise:
            self._allow_for(noise)

    def with_other_mates(self) -> Iterator[_Finding]:
        """Each item in the same place and shape, beside other values."""
        yield from self._between(_EVEN_KEPT, range(0, self._count, 2))
        yield from self._between(_ODD_KEPT, range(1, self._count, 2))

    def alone(self, items: Iterable[int]) -> Iterator[_Finding]:
        """These items in the batch, against each by itself."""
        return self._between(None, items)

    def worst(self, findings: Iterable[_Finding]) -> _Finding | None:
        """The largest of the differences that rounding does not explain."""
        return max((each for each in findings if each.size > self._limits[each.name]), default=None)

    def _between(self, run: int | None, items: Iterable[int]) -> Iterator[_Finding]:
        for item in items:
            for name, runs in self._parts.items():
                alone = runs[_FIRST_ALONE + item][0]
                other = alone if run is None else runs[run][item]
                size = rounding.difference(alone, runs[_TOGETHER][item], other)
                scale = self._scales[name]
                yield _Finding(size / scale if scale else math.inf, size, item, name)

    def _allow_for(self, noise: _Finding) -> None:
        warn_user(
            f"forward is random even without dropout: {noise} between two equal calls. Only a "
            f"dependence of {_NOISE_MARGIN} times that can be found, so turn the randomness off"
        )
        for each in self._between(_AGAIN, range(self._count)):
            self._limits[each.name] = max(self._limits[each.name], _NOISE_MARGIN * each.size)


def _influence_of_mates(model: Sandbox, runs: list[Run]) -> float:
    """That of the odd items on the even ones or the reverse; 0 where there are no gradients."""
    together = runs[_TOGETHER]

    def kept_parts(parity: int, output: Any) -> Iterator[Tensor]:
        for parts in split_outputs([*runs, together._replace(output=output)]).values():
            for item in range(parity, together.count, 2):
                alone, part = parts[_FIRST_ALONE + item][0], parts[-1][item]
                if isinstance(part, Tensor) and part.requires_grad and alone.numel():
                    yield part[rounding.extent(alone, part.detach())]

    shares = []
    for parity, run in enumerate((runs[_EVEN_KEPT], runs[_ODD_KEPT])):
        # A model may well convert its input to NumPy, or have a layer without a backward pass.
        with suppress(RuntimeError):
            shares.append(influence(model, together.batch, run.batch, partial(kept_parts, parity)))
    return max(filter(None, shares), default=0.0)


def _keeping(items: list[Any], parity: int) -> list[Any]:
    """The items, with other values of the same shapes in those whose number has another parity."""
    return [
        item if number % 2 == parity else map_fields(_altered, item)
        for number, item in enumerate(items)
    ]


def _altered(value: Any) -> Any:
    """Another valid value of a sequence: whole numbers rotate, and floats also double."""
    if isinstance(value, Tensor) and value.ndim:
        return value.roll(1, 0) * 2 if value.is_floating_point() else value.roll(1, 0)
    if isinstance(value, np.ndarray) and value.ndim:
        return np.roll(value, 1, 0) * 2 if value.dtype.kind == "f" else np.roll(value, 1, 0)
    if isinstance(value, list) and value:
        if getattr(value[0], "ndim", 0):  # fields, as pad_collate takes them
            return [_altered(each) for each in value]
        return [value[-1], *value[:-1]]
    return value


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) else value


def _usual_cause_of_mixing(model: Sandbox, run: Run) -> str:
    causes = []
    if any(is_batch_norm(each) and each.training for each in model.modules):
        causes.append("Batch normalisation does so in training; call eval() to check inference.")
    if run.packing is not None:
        causes.append("In rows, a convolution may reach across the gap, or a layer ignore it.")
    return " ".join(causes) or "Look for statistics over the whole batch, and for confused axes."
