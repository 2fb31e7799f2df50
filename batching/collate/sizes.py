"""What the items' real sizes tell: whether the lengths are theirs, and which fields they count."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core import internal
from ..core.arrays import columns
from ..core.checks import warn_user
from ..core.compat import Record
from ..core.sampler import BatchSampler

Field = tuple[Any, ...]  # the keys that lead to an array within an item
ItemAxes = dict[Field, tuple[tuple[int, ...], ...]]  # for each field and axis, each item's size

_FEWEST_BATCHES, _FEWEST_ITEMS, _MOST_ITEMS, _PER_BATCH = 3, 24, 256, 32
_FAR = 1.6  # speed perturbation from 0.8 to 1.25 changes the ratio of two sizes by less

# These are tested for every batch. A plain dict comes first, as an abstract class is slow to test.
MAPPINGS = (dict, Mapping)
SEQUENCES = (tuple, list)
_NUMBERS = (int, float, np.number)
_SHAPE = attrgetter("shape")

WithSizes = Record  # what held the collate function in loaders' pickles of version 1


def shapes_of(item: Any, field: Field = ()) -> Iterator[tuple[Field, tuple[int, ...]]]:
    """The shape of each array, or list of numbers, in an item."""
    if shape := getattr(item, "shape", None):
        yield field, tuple(shape)
    elif isinstance(item, list) and (not item or isinstance(item[0], _NUMBERS)):
        yield field, (len(item),)
    elif isinstance(item, list) and isinstance(item[0], list):
        yield field, (len(item), len(item[0]))
    elif isinstance(item, SEQUENCES):
        for place, value in enumerate(item):
            yield from shapes_of(value, (*field, place))
    elif isinstance(item, MAPPINGS):
        for key, value in item.items():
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
                arrays = list(map(itemgetter(key), arrays))
            if isinstance(arrays[0], list):
                found[field] = _axes_of_lists(arrays, len(first))
            else:
                found[field] = tuple(zip(*map(_SHAPE, arrays), strict=True))
        except (LookupError, TypeError, AttributeError, ValueError):
            continue  # the items differ in form, which is for the collate function to judge
    return found


def _axes_of_lists(lists: list[Any], axes: int) -> tuple[tuple[int, ...], ...]:
    outer = tuple(map(len, lists))
    return (outer,) if axes == 1 else (outer, tuple(len(each[0]) for each in lists))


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
        self._sizes: list[ItemAxes] = []
        self._next_check = _FEWEST_ITEMS

    @property
    def is_done(self) -> bool:
        """Whether it needs no more batches of this pass."""
        return self._warned or len(self._indices) >= _MOST_ITEMS

    def see(self, indices: list[int], sizes: ItemAxes) -> None:
        """Take note of a batch."""
        if self.is_done or not sizes:
            return
        self._indices += indices[:_PER_BATCH]
        self._sizes.append(sizes)
        count = len(self._indices)
        is_last = len(self._sizes) == len(self._sampler) or count >= _MOST_ITEMS
        if not is_last and (len(self._sizes) < _FEWEST_BATCHES or count < self._next_check):
            return
        self._next_check = 2 * count  # a check takes time that grows with the square
        pair = self._fault()
        if pair:
            self._warned = True
            warn_user(
                f"the dataset's items do not have the sampler's lengths: {pair}. The budget and "
                "the padding figures are then wrong. Was the dataset shuffled, sorted or filtered "
                "after the lengths were taken? Take them from the very dataset that is loaded"
            )

    def _numbers_of_values(self, field: Field) -> NDArray[Any]:
        batches = ([axis[:_PER_BATCH] for axis in each[field]] for each in self._sizes)
        return np.array([math.prod(shape) for axes in batches for shape in zip(*axes, strict=True)])

    def _fault(self) -> str | None:
        """A pair of items as evidence, if no field's sizes follow the lengths."""
        items = internal.items_at(self._sampler, self._indices)
        lengths = columns(items.lengths)[0]
        slack = 0 if (lengths % 1).any() else 1  # whole numbers may have been rounded
        no_longer = lengths[:, None] + slack <= 1.1 * lengths
        if items.groups is not None:  # they may differ in sample rate or channels
            no_longer &= items.groups[:, None] == items.groups
        shared = [field for field in self._sizes[0] if all(field in each for each in self._sizes)]
        fields = [self._numbers_of_values(field) for field in shared]
        if any(_rise_together(lengths, sizes) for sizes in fields):
            return None  # the usual case, and far quicker than comparing all pairs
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


def _rise_together(lengths: NDArray[Any], sizes: NDArray[Any]) -> bool:
    """Whether the sizes differ, and no item is smaller than a shorter one."""
    ordered = sizes[np.lexsort((sizes, lengths))]
    return bool(ordered[0] < ordered[-1] and (ordered[1:] >= ordered[:-1]).all())
