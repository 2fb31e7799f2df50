"""Noticing that a dataset's items are not those whose lengths the sampler has."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..collate.sizes import Field, shapes_of
from ..core import internal
from ..core.arrays import Floats, columns
from ..core.checks import warn_user
from ..core.sampler import BatchSampler
from .shapes import Shapes

Sizes = dict[Field, list[int]]  # for each array in the items, every item's number of values

_MOST_ITEMS = 256  # of a pass
_ITEMS_A_BATCH = 32
_PROBES = 64
_FEWEST_LENGTHS = 16
_FEWEST_PAIRS = 40
_FAR = 1.6  # speed perturbation from 0.8 to 1.25 changes the ratio of two sizes by less
_ADDED_VALUES = 2  # such as special tokens
_ABOUT_AS_LONG = 1.1
_LARGE = 256  # values in an item
_RARE = 0.03
_BELOW_CHANCE = 0.3
_MOST_GROWTH = 4  # from the padded items to a tensor that is made of them


class LengthCheck:
    """Compares the first items of each pass with their lengths.

    Only the order counts, so the unit does not matter, nor do added tokens or truncation. A few
    batches of like lengths prove little, so a suspicion is settled on items of all lengths.

    Args:
        sampler: Has the lengths.
        load: Gives the item with an index.
    """

    def __init__(self, sampler: BatchSampler, load: Callable[[int], Any]) -> None:
        self._sampler = sampler
        self._load = load
        self._is_settled = False
        self.begin()

    def begin(self) -> None:
        """Start a pass."""
        self._indices: list[int] = []
        self._sizes: list[Sizes] = []
        self._next_check = 1
        self._is_done = self._is_settled

    def see(self, indices: list[int], shapes: Shapes) -> None:
        """Take note of a batch, before the loop gets it."""
        if self._is_done or not shapes.items:
            return
        sizes = {
            field: list(map(math.prod, zip(*(axis[:_ITEMS_A_BATCH] for axis in axes), strict=True)))
            for field, axes in shapes.items.items()
        }
        self._indices += indices[:_ITEMS_A_BATCH]
        self._sizes.append(sizes)
        self._is_done = len(self._indices) >= _MOST_ITEMS
        if len(self._indices) < self._next_check:
            return
        self._next_check = 2 * len(self._indices)  # a check takes time that grows with the square
        lengths = columns(self._sampler.lengths)[0][self._indices]
        fields = _by_field(self._sizes)
        is_varied = len(set(lengths.tolist())) >= _FEWEST_LENGTHS
        if is_varied and any(_rise_together(lengths, each) for each in fields):
            self._is_done = True  # chance would not put so many items in order
            return
        if any(internal.cost(self._sampler).budgets):
            self._warn_of_one_size(lengths, fields)
        if not self._evidence(self._indices, fields, fewest_pairs=1):
            return

        # A collate function may load the audio itself, so that the items hold only their labels.
        padded = len(indices) * max(map(max, sizes.values()))
        if max(map(math.prod, shapes.tensors.values()), default=0) <= _MOST_GROWTH * padded:
            self.settle()
        self._is_settled = self._is_done = True

    def settle(self) -> None:
        """Load items of all lengths. If their sizes ignore the lengths, raise under a budget."""
        items = internal.drawable(self._sampler)
        order = np.argsort(columns(items.lengths)[0], kind="stable")
        places = order[np.linspace(0, len(order) - 1, min(_PROBES, len(order))).astype(int)]
        indices, sizes = [], []
        for index in items.ids_at(places).tolist():
            with suppress(Exception):  # the error is for the pass that comes to this item
                shapes = shapes_of(self._load(index))
                sizes.append({field: [math.prod(shape)] for field, shape in shapes})
                indices.append(index)
        pair = sizes and self._evidence(indices, _by_field(sizes), _FEWEST_PAIRS)
        if not pair:
            return
        message = (
            f"the dataset's items do not have the sampler's lengths: {pair}. Was the dataset "
            "shuffled, sorted or filtered after the lengths were taken? Take them from the very "
            "dataset that is loaded"
        )
        if any(items.cost.budgets):
            raise ValueError(f"the budget cannot be kept, as {message}")
        warn_user(f"grouping by length saves no padding, as {message}")

    def _warn_of_one_size(self, lengths: Floats, fields: list[Floats]) -> None:
        """Large items of one size may be padded already, or be crops. Shapes cannot tell which."""
        if not fields or np.ptp(fields[0]) or fields[0][0] < _LARGE:
            return
        if lengths.max() < _FAR * lengths.min() or any((lengths == each).all() for each in fields):
            return
        self._is_settled = self._is_done = True
        warn_user(
            f"items of lengths {lengths.min():g} to {lengths.max():g} all have {fields[0][0]:,} "
            "values, so the budget does not limit a batch's memory. Leave the padding to the "
            "collate function; or, if the model needs one width as Whisper does, use batch_size"
        )

    def _evidence(self, indices: list[int], fields: list[Floats], fewest_pairs: int) -> str | None:
        """A pair of items, if no field's sizes follow the lengths.

        It counts the pairs in which one item is far larger than the other. With the right lengths
        that item is nearly always the longer one; with another dataset's, only by chance.
        """
        items = internal.items_at(self._sampler, indices)
        lengths = columns(items.lengths)[0]
        if any(_rise_together(lengths, sizes) for sizes in fields):
            return None  # the usual case, and far quicker than comparing all pairs
        varying = [sizes for sizes in fields if np.ptp(sizes)]
        if len(varying) > 1:
            fields = [*fields, np.sum(varying, axis=0)]  # as of a prompt and its answer

        rounding = 0 if (lengths % 1).any() else 1
        no_longer = lengths[:, None] + rounding <= _ABOUT_AS_LONG * lengths
        if items.groups is not None:  # they may differ in sample rate or channels
            no_longer &= items.groups[:, None] == items.groups
        if no_longer.sum() < fewest_pairs:
            return None
        evidence = None
        for sizes in fields:
            if evidence and not np.ptp(sizes):
                continue  # a side field of a fixed size
            larger = sizes[:, None] > _FAR * sizes + _ADDED_VALUES
            if larger[no_longer].mean() < max(_RARE, _BELOW_CHANCE * larger.mean()):
                return None
            pair = np.unravel_index(np.argmax(no_longer * (sizes[:, None] - sizes)), larger.shape)
            evidence = evidence or " but ".join(
                f"item {indices[n]} has length {lengths[n]:g} and {sizes[n]:,} values" for n in pair
            )
        return evidence


def _by_field(batches: list[Sizes]) -> list[Floats]:
    """The sizes of each array that all items have, the largest array first."""
    shared = [field for field in batches[0] if all(field in each for each in batches)]
    fields = [np.concatenate([each[field] for each in batches]) for field in shared]
    return sorted(fields, key=np.sum, reverse=True)


def _rise_together(lengths: Floats, sizes: Floats) -> bool:
    """Whether the sizes differ, and no item is smaller than a shorter one."""
    order = np.lexsort((sizes, lengths))
    ordered = sizes[order]
    if lengths[order[0]] == lengths[order[-1]]:
        return False  # any sizes would rise
    return bool(ordered[0] < ordered[-1] and (ordered[1:] >= ordered[:-1]).all())
