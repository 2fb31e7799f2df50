"""The shapes of the arrays within items."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

Field = tuple[Any, ...]  # the keys that lead to an array within an item
ItemAxes = dict[Field, tuple[tuple[int, ...], ...]]  # for each field and axis, each item's size

# These are tested for every batch. A plain dict comes first, as an abstract class is slow to test.
MAPPINGS = (dict, Mapping)
SEQUENCES = (tuple, list)
_NUMBERS = (int, float, np.number)
_SHAPE = attrgetter("shape")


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
    if getattr(items[0], "shape", None):
        with suppress(AttributeError, ValueError):  # the usual case, so it has a short way
            return {(): tuple(zip(*map(_SHAPE, items), strict=True))}
    found: ItemAxes = {}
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
