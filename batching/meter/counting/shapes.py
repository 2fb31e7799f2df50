"""The shapes of a batch's tensors and of its items. No value is read, so no device is awaited."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...collate.dealing import Dealing, collate_and_listen
from ...collate.sizes import MAPPINGS, SEQUENCES, Field, ItemAxes, axes_of_items

Shape = tuple[int, ...]

_MOST_FIELDS = 16  # a longer list holds an entry for each item or token
_DEEPEST = 5
_LEAVES = (str, bytes, int, float, type(None), type)


@dataclass
class Shapes:
    """What could be seen of one batch.

    Attributes:
        tensors: The shape of each array in the batch.
        items: The sizes of the arrays in its items, before they were collated.
        dealing: How it was dealt into rows, if it was.
    """

    tensors: dict[Field, Shape]
    items: ItemAxes
    dealing: Dealing | None = None


def collate_and_look(collate: Callable[[Any], Any], items: Any, count: int) -> tuple[Any, Shapes]:
    """The batch that ``collate`` makes of ``count`` items, and its shapes."""
    item_axes = axes_of_items(items, count)  # first, as a collate function may change the items
    batch, dealing = collate_and_listen(collate, items)
    tensors: dict[Field, Shape] = {}
    _note_tensors(batch, (), count, tensors)
    return batch, Shapes(tensors, item_axes, dealing)


def _note_tensors(value: Any, field: Field, count: int, found: dict[Field, Shape]) -> None:
    if isinstance(value, _LEAVES):
        return
    shape = _shape_of(value)
    if shape:
        found[field] = shape
    elif shape is None and len(field) < _DEEPEST:
        for key, part in _parts_of(value, count):
            _note_tensors(part, (*field, key), count, found)


def _shape_of(value: Any) -> Shape | None:
    """The shape of any framework's array, and ``None`` for anything else."""
    if not hasattr(type(value), "dtype"):
        return None
    if getattr(value, "is_nested", False):  # its rows have no common length
        return ()
    return tuple(getattr(value, "shape", ()))


def _parts_of(value: Any, count: int) -> Any:
    """The keys and values of a container's fields."""
    if isinstance(value, SEQUENCES):
        if len(value) > _MOST_FIELDS or _has_an_entry_for_each_item(value, count):
            return ()
        return enumerate(value)
    if isinstance(value, MAPPINGS):
        return value.items()
    # Such as a dataclass, or SpeechBrain's PaddedBatch.
    return getattr(value, "__dict__", {}).items()


def _has_an_entry_for_each_item(entries: Any, count: int) -> bool:
    """Whether these are items left uncollated, and not fields that happen to be as many."""
    if len(entries) != count:
        return False
    shapes = [_shape_of(entry) for entry in entries]
    arrays = [shape for shape in shapes if shape]
    if len(arrays) < count:
        return isinstance(entries, list) and not arrays
    alike = len({len(shape) for shape in arrays}) == 1
    return alike and any(shape[0] > count for shape in arrays)
