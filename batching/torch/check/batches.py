"""The batches that a model is tried on, and what the collate function did to their items."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...windows import map_fields
from .comparison import END, START, cropped
from .parts import Call, Part, Parts, leaves
from .sandbox import seeded

Cut = tuple[slice, ...]


class Batches:
    """Collates some items together, beside other neighbours, and alone.

    Attributes:
        places: Each item's place in the batch, which differs from its number if the batch is
            sorted.
        sides: Where the items lie within their padded tensors: `START`, `END` or both.
        alters_items: Whether the collate function gives an item other values in the batch than
            alone.
        can_be_altered: Whether the items hold sequences of numbers, and not only texts or paths.
    """

    def __init__(self, items: Sequence[Any], collate_fn: Callable[[list[Any]], Any]) -> None:
        self._items = [map_fields(_detached, item) for item in items]
        self._collate_fn = collate_fn
        self.can_be_altered = bool(_shapes(self._items[0]))
        calls = [self.together(), *(self.bare(number) or self.alone(number) for number in self)]
        self._in_batch, *alone = Parts(calls, "batch").of_calls
        bare = [parts[0] for parts in alone]
        self.places = _places_of(bare, self._in_batch)
        pairs = [(part, self._in_batch[self.places[number]]) for number, part in enumerate(bare)]
        self.sides = _sides_of(pairs)
        self._main = _main_field(self._in_batch, self._items)
        self.alters_items = self._main is not None and not all(
            _sides_that_match(own.get(self._main), padded.get(self._main)) for own, padded in pairs
        )

    def __iter__(self) -> Iterator[int]:
        """The items' numbers."""
        return iter(range(len(self._items)))

    def together(self) -> Call:
        """All items."""
        return self._collated(self._items)

    def keeping(self, parity: int) -> Call:
        """All items, with other values of the same shapes in the odd or the even ones."""
        items = enumerate(self._items)
        return self._collated([x if n % 2 == parity else map_fields(_altered, x) for n, x in items])

    def alone(self, number: int) -> Call:
        """One item, as the collate function gives it."""
        return self._collated([self._items[number]])

    def bare(self, number: int) -> Call | None:
        """One item without the padding that it gets even alone; ``None`` if none is found."""
        call = self.alone(number)
        batch = _without_padding(call.value, self._items[number])
        return None if batch is None else Call(batch, 1, _packing_in(batch))

    def is_widest(self, number: int) -> bool:
        """Whether an item has no more padding in the batch than alone."""
        together = self.together()
        copies = self._collated([self._items[number]] * together.size)
        return together.packing is None and _shapes(copies.value) == _shapes(together.value)

    def vary_the_padding(self, singles: list[Call]) -> bool:
        """Whether some item has another width in the batch than in its call by itself."""
        if self._main is None:  # the model pads by itself, or the items are all alike
            shapes = {tuple(_shapes(item)) for item in self._items}
            return len(shapes) > 1 or not self.can_be_altered
        parts = Parts([self.together(), *singles], "batch").of_calls
        return len({getattr(p.get(self._main), "shape", None) for c in parts for p in c}) > 1

    def _collated(self, items: list[Any]) -> Call:
        with seeded(0):  # and on copies, as some collators change their items
            batch = self._collate_fn(copy.deepcopy(items))
        return Call(batch, len(items), _packing_in(batch))


def _packing_in(batch: Any) -> Mapping[str, Any] | None:
    if isinstance(batch, Mapping) and {"segment_ids", "starts"} <= batch.keys():
        return batch
    fields = list(batch.values()) if isinstance(batch, Mapping) else batch
    found = map(_packing_in, fields) if isinstance(fields, tuple | list) else ()
    return next(filter(None, found), None)


def _sequences_in(value: Any) -> list[Tensor]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, Tensor) and leaf.ndim]


def _shapes(value: Any) -> list[torch.Size]:
    return [tensor.shape for tensor in _sequences_in(value)]


def _main_field(in_batch: list[Part], items: list[Any]) -> str | None:
    """The name of the batch's largest tensor, apart from those of one shape in every item."""
    fixed = set.intersection(*(set(_shapes(item)) for item in items))
    sizes = {
        name: leaf.numel()
        for name, leaf in in_batch[0].items()
        if isinstance(leaf, Tensor) and leaf.ndim and leaf.shape not in fixed
    }
    return max(sizes, key=sizes.__getitem__, default=None)


def _sides_that_match(own: Any, padded: Any) -> list[str]:
    """At which ends a padded value holds an item's own."""
    if not (isinstance(own, Tensor) and isinstance(padded, Tensor)):
        return [START, END] if type(own) is type(padded) and own == padded else []
    parts = {side: cropped(padded, own.shape, side) for side in (START, END)}
    return [side for side, part in parts.items() if _is_copy(part, own)]


def _is_copy(found: Tensor, own: Tensor) -> bool:
    return found.shape == own.shape and torch.allclose(found, own.to(found.dtype), equal_nan=True)


def _places_of(bare: list[Part], in_batch: list[Part]) -> list[int]:
    """Give each item the place that holds most of its fields, and its own among equals."""

    def matches(number: int, place: int) -> tuple[int, bool]:
        fields = bare[number].items()
        found = [name for name, own in fields if _sides_that_match(own, in_batch[place].get(name))]
        return sum(map(_size, map(bare[number].get, found))), number == place

    free = set(range(len(bare)))
    places = {}
    # The largest first, since a short item may be the start of a longer one.
    for number in sorted(free, key=lambda number: -sum(map(_size, bare[number].values()))):
        places[number] = max(free, key=lambda place: matches(number, place))
        free.remove(places[number])
    return [places[number] for number in sorted(places)]


def _size(leaf: Any) -> int:
    return leaf.numel() if isinstance(leaf, Tensor) else 1


def _sides_of(pairs: list[tuple[Part, Part]]) -> list[str]:
    """Where the items lie, going by each field whose padding is on one side in all items."""
    found = set()
    for name in pairs[0][0]:
        matches = (_sides_that_match(bare.get(name), padded.get(name)) for bare, padded in pairs)
        sides = {START, END}.intersection(*matches)
        if len(sides) == 1:
            found |= sides
    return sorted(found) or [START]


def _without_padding(batch: Any, item: Any) -> Any:
    """A batch of one item, cut to that item's own sequences; ``None`` if none of them is padded."""
    batch = tuple(batch) if isinstance(batch, list) else batch
    fields: list[Any] = []
    map_fields(fields.append, batch)
    # A packing's arrays are cut as masks are, even if they start like a short label.
    of_packing = set(map(id, (_packing_in(batch) or {}).values()))
    fields = [field for field in fields if id(field) not in of_packing]
    sequences = sorted(_sequences_in(item), key=Tensor.numel, reverse=True)
    cuts = {id(field): cut for field in fields if (cut := _place_in(field, sequences))}

    # A mask is in no item, but has the rows and the width of a sequence that is.
    mask_cuts: dict[tuple[int, ...], Cut] = {}
    for field in sorted((each for each in fields if id(each) in cuts), key=Tensor.numel):
        cut = cuts[id(field)]
        for axis in range(1, field.ndim):
            if field[cut].shape[axis] < field.shape[axis]:
                mask_cuts[len(field), field.shape[axis]] = cut[0], cut[axis]
    if not mask_cuts:
        return None

    def trimmed(field: Any) -> Any:
        if not isinstance(field, Tensor):
            return field
        cut = cuts.get(id(field)) or mask_cuts.get(tuple(field.shape[:2]))
        return field if cut is None else field[cut].clone()

    batch = map_fields(trimmed, batch)
    bare_packing: Any = _packing_in(batch)
    if bare_packing and "cu_seqlens" in bare_packing:
        bare_packing["cu_seqlens"] = bare_packing["cu_seqlens"][:2]
    return batch


def _place_in(field: Any, sequences: list[Tensor]) -> Cut | None:
    """Where a batch's tensor holds one of its only item's sequences."""
    if not isinstance(field, Tensor) or field.ndim < 2 or not len(field):
        return None
    for own in sequences:
        is_alike = own.numel() and own.is_floating_point() == field.is_floating_point()
        sides = _sides_that_match(own, field[0].cpu()) if is_alike else []
        if sides:
            axes = [slice(size) if sides[0] == START else slice(-size, None) for size in own.shape]
            return slice(1), *axes
    return None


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
