"""A loader's default collate function, which makes the tensors that the sampler's cost prices."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..collate.padding import FixedWidth
from ..collate.sizes import Field, shapes_of
from ..core import internal
from ..core.arrays import Floats, Indices, columns
from ..core.cost import Cost
from ..core.items import Items
from ..core.sampler import BatchSampler
from ..strategies.bucket.shapes import FixedShapes
from ..strategies.packed.rows import PackedRows
from ..windows import map_fields
from .bad_items import Fault

Collate = Callable[..., Any]
_MOST_PROBES = 1000  # items that fail, before the dataset is taken for broken


def fitted_collate(pad: Collate, pack: Collate, dataset: Any, sampler: BatchSampler) -> Collate:
    """A framework's ``pad_collate`` or ``pack_collate``, set up for the sampler's batches.

    Under rounding, fixed shapes or packing it loads the shortest and the longest item, to learn
    which fields the lengths count and in what unit.
    """
    items = internal.drawable(sampler)
    cost = items.cost
    if isinstance(cost, PackedRows):
        unit, multiple = _Unit.of(dataset, items), cost.budget().pad_to_multiple
        options = {"row_length": cost.row_length, "gap": cost.gap, "pad_to_multiple": multiple}
        steps = {name: unit.steps(value) for name, value in options.items() if value}
        return partial(pack, rows=cost.height, field=unit.alike, **steps)
    if isinstance(cost, FixedShapes):
        unit = _Unit.of(dataset, items)
        return _ToShapes(pad, unit.fields, cost.heights, tuple(map(unit.room_for, cost.tops)))
    check_padded(cost)
    multiples: dict[Field, int] = {}
    for column in reversed(range(len(cost.budgets))):
        if multiple := cost.budget(column).pad_to_multiple:
            unit = _Unit.of(dataset, items, column, required=False)
            multiples |= dict.fromkeys(unit.fields, max(1, unit.steps(multiple)))
    return partial(pad, pad_to_multiple=_nested(multiples)) if multiples else pad


def check_padded(cost: Cost) -> None:
    """Refuse the default collate function, which pads, under a budget that counts no padding."""
    if any(budget and not budget.padded for budget in cost.budgets):
        raise ValueError(
            "the budget has padded=False, so padded batches would exceed it: collate with "
            "pack_collate, or use a plain budget. If the model skips the padding, give "
            "pad_collate, and as measure= a function that adds up a batch's lengths"
        )


@dataclass(frozen=True)
class _Unit:
    """The fields that a column of lengths counts: they have ``offset + rate * length`` steps."""

    fields: list[Field]
    rate: float
    offset: float
    alike: list[Field]  # those as long as the first, which can share its rows

    @classmethod
    def of(cls, dataset: Any, items: Items, column: int = 0, required: bool = True) -> _Unit:
        lengths = columns(items.lengths)[column]
        low, short = _first_loadable(dataset, items, lengths, np.argsort(lengths, kind="stable"))
        high, long = _first_loadable(dataset, items, lengths, np.argsort(-lengths, kind="stable"))
        rates = {
            field: (shape[0] - short.get(field, (0,))[0] * (low < high)) / (high - low or high or 1)
            for field, shape in long.items()
        }
        # Fields that grow as the lengths do, or else those that grow fastest, as samples do.
        rate = 1 if 1 in rates.values() else max(rates.values(), default=0)
        if fields := [field for field in rates if rates[field] == rate > 0]:
            steps = long[fields[0]][0]
            alike = [field for field in fields if long[field][0] == steps]
            return cls(fields, rate, steps - rate * high, alike)
        if required:
            raise ValueError(
                "no array in the dataset's items grows with their lengths: pass a collate function"
            )
        return cls([], 1, 0, [])

    def steps(self, length: float) -> int:
        """So much length in time steps. A rate near 1 is taken for speed perturbation."""
        return round(length if 0.7 < self.rate < 1.4 and not length % 1 else length * self.rate)

    def room_for(self, length: float) -> int:
        """The steps that hold any item of this length, which in another unit may be rounded."""
        margin = 0 if self.rate == 1 else max(2, self.rate / 50)
        return max(1, math.ceil(self.offset + self.rate * length + margin))


def _first_loadable(
    dataset: Any, items: Items, lengths: Floats, order: Indices
) -> tuple[float, dict[Field, tuple[int, ...]]]:
    """The length and the shapes of the first item in this order that can be loaded.

    A damaged file is often the shortest. Its error is for the pass that comes to it.
    """
    places = order[:_MOST_PROBES]
    faults = []
    for place, index in zip(places.tolist(), items.ids_at(places).tolist(), strict=True):
        try:
            return float(lengths[place]), dict(shapes_of(dataset[index]))
        except Exception as error:
            faults.append(Fault.of(error, f"item {index}"))
    raise faults[0].take()


@dataclass(frozen=True)
class _ToShapes:
    """Pads the ``fields`` to the first shape that holds the items, with empty items as filling."""

    pad: Collate
    fields: list[Field]
    heights: tuple[int, ...]
    widths: tuple[int, ...]

    def __call__(self, items: Sequence[Any]) -> Any:
        longest = max(dict(shapes_of(item))[self.fields[0]][0] for item in items)
        for height, width in zip(self.heights, self.widths, strict=True):
            if len(items) <= height and longest <= width:
                filled = [*items, *[emptied(items[0])] * (height - len(items))]
                widths = dict.fromkeys(self.fields, FixedWidth(width))
                return self.pad(filled, pad_to_multiple=_nested(widths))
        if not longest:  # a state of planning method 2 may hold all empty items in one batch
            return self.pad(items)
        raise ValueError(
            f"no fixed shape holds {len(items)} items of up to {longest} steps: give the sampler "
            "the lengths that the items have after any augmentation"
        )


def emptied(item: Any) -> Any:
    """An item of the same form that holds nothing: no time steps, zeros and empty text."""
    return map_fields(_empty_field, item)


def _empty_field(item: Any) -> Any:
    if isinstance(item, list) and item and getattr(item[0], "shape", None):
        return list(map(emptied, item))  # fields, as pad_collate takes them
    if hasattr(item, "asnumpy"):  # MXNet has no empty arrays
        item = item.asnumpy()
    if isinstance(item, list | str | bytes) or getattr(item, "shape", None):
        return item[:0]
    if hasattr(item, "new_zeros"):
        return item.new_zeros(())
    if hasattr(item, "dtype"):
        return np.zeros_like(item)
    return type(item)() if isinstance(item, int | float) else None


def _nested(values: Mapping[Field, int]) -> Any:
    """The values as ``pad_collate`` takes them: shaped like an item."""
    if () in values:
        return values[()]
    keys = dict.fromkeys(field[0] for field in values)
    return {key: _nested({f[1:]: v for f, v in values.items() if f[0] == key}) for key in keys}
