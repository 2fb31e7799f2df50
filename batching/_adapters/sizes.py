"""What the items' real sizes tell: whether the lengths are theirs, and which fields they count."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core import internal
from ..core.arrays import columns
from ..core.checks import warn_user
from ..core.compat import Record
from ..core.sampler import BatchSampler

Field = tuple[Any, ...]  # the keys that lead to an array within an item
Sizes = dict[Field, NDArray[Any]]  # for each field, each item's number of values
ItemAxes = dict[Field, tuple[tuple[int, ...], ...]]  # for each field and axis, each item's size

_FEWEST_BATCHES, _FEWEST_ITEMS, _MOST_ITEMS, _PER_BATCH = 3, 24, 256, 32
_FAR = 1.6  # speed perturbation from 0.8 to 1.25 changes the ratio of two sizes by less

WithSizes = Record  # what held the collate function in loaders' pickles of version 1


def shapes_of(item: Any, field: Field = ()) -> Iterator[tuple[Field, tuple[int, ...]]]:
    """The shape of each array, or list of numbers, in an item."""
    if shape := getattr(item, "shape", None):
        yield field, tuple(shape)
    elif isinstance(item, list) and (not item or isinstance(item[0], int | float | np.number)):
        yield field, (len(item),)
    elif isinstance(item, list) and isinstance(item[0], list):
        yield field, (len(item), len(item[0]))
    elif isinstance(item, Mapping | tuple | list):
        for key, value in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from shapes_of(value, (*field, key))


def axes_of_items(items: Any, count: int) -> ItemAxes:
    """The sizes of the arrays that all of a batch's ``count`` items have."""
    if not isinstance(items, list) or len(items) != count or not items:
        return {}  # the dataset has collated, merged or dropped them
    found = {}
    for field, first in shapes_of(items[0]):
        # One field at a time over all items, which is several times quicker than item by item.
        try:
            arrays = items
            for key in field:
                arrays = [each[key] for each in arrays]
            if isinstance(arrays[0], list):
                found[field] = _axes_of_lists(arrays, len(first))
            else:
                found[field] = tuple(zip(*[each.shape for each in arrays], strict=True))
        except (LookupError, TypeError, AttributeError, ValueError):
            continue  # the items differ in form, which is for the collate function to judge
    return found


def _axes_of_lists(lists: list[Any], axes: int) -> tuple[tuple[int, ...], ...]:
    outer = tuple(map(len, lists))
    return (outer,) if axes == 1 else (outer, tuple(len(each[0]) for each in lists))


def numbers_of_values(items: ItemAxes) -> Sizes:
    """For each field, the number of values in each of a batch's first items."""
    firsts = {field: [sizes[:_PER_BATCH] for sizes in axes] for field, axes in items.items()}
    return {field: np.prod(axes, axis=0) for field, axes in firsts.items()}


class SizeCheck:
    """Warns once if, in the first batches of a pass, the items' sizes ignore their lengths.

    Only the order counts, so the unit does not matter, nor do added tokens or truncation. It
    counts the pairs in which one item is far larger than the other. With the right lengths that
    item is nearly always the longer one; with another dataset's, only by chance.
    """

    def __init__(self, sampler: BatchSampler) -> None:
        self._sampler, self._warned = sampler, False
        self.begin()

    def begin(self) -> None:
        """Start a pass."""
        self._indices: list[int] = []
        self._sizes: list[Sizes] = []

    @property
    def is_done(self) -> bool:
        """Whether it needs no more batches of this pass."""
        return self._warned or len(self._indices) >= _MOST_ITEMS

    def see(self, indices: list[int], sizes: Sizes) -> None:
        """Take note of a batch."""
        if self.is_done or not sizes:
            return
        before, count = len(self._indices), len(next(iter(sizes.values())))
        if count not in (len(indices), _PER_BATCH):  # the dataset has merged or dropped items
            return
        self._indices += indices[:count]
        self._sizes.append(sizes)
        last = len(self._sizes) == len(self._sampler) or before + count >= _MOST_ITEMS
        enough = len(self._sizes) >= _FEWEST_BATCHES and before + count >= _FEWEST_ITEMS
        if (last or (enough and before // 16 < (before + count) // 16)) and (pair := self._fault()):
            self._warned = True
            warn_user(
                f"the dataset's items do not have the sampler's lengths: {pair}. The budget and "
                "the padding figures are then wrong. Was the dataset shuffled, sorted or filtered "
                "after the lengths were taken? Take them from the very dataset that is loaded"
            )

    def _fault(self) -> str | None:
        """A pair of items as evidence, if no field's sizes follow the lengths."""
        items = internal.items_at(self._sampler, self._indices)
        lengths = columns(items.lengths)[0]
        slack = 0 if (lengths % 1).any() else 1  # whole numbers may have been rounded
        no_longer = lengths[:, None] + slack <= 1.1 * lengths
        if items.groups is not None:  # they may differ in sample rate or channels
            no_longer &= items.groups[:, None] == items.groups
        shared = [field for field in self._sizes[0] if all(field in each for each in self._sizes)]
        fields = [np.concatenate([each[field] for each in self._sizes]) for field in shared]
        evidence = None
        for sizes in sorted(fields, key=np.sum, reverse=True) if no_longer.sum() >= 40 else ():
            larger = sizes[:, None] > _FAR * sizes + 2
            chance, wrong = larger.mean(), larger[no_longer].mean()
            if evidence and not np.ptp(sizes) and np.ptp(lengths):
                continue  # a side field of a fixed size
            if wrong < max(0.03, 0.3 * chance):
                return None
            pair = np.unravel_index(np.argmax(no_longer * (sizes[:, None] - sizes)), larger.shape)
            evidence = evidence or " but ".join(
                f"item {self._indices[n]} has length {lengths[n]:g} and {sizes[n]:,} values"
                for n in pair
            )
        return evidence
