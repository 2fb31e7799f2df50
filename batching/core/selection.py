"""Which items each epoch has. The pieces in `batching.pieces` each change a selection."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from .arrays import Indices, offsets_of
from .items import Items, split_by

EMPTY = -1  # in a slot that has no item in this epoch

Owners = Callable[[Indices], Indices]  # from groups' numbers to the parts that they belong to


class Selection:
    """The same items in every epoch. Subclasses change them from epoch to epoch.

    An epoch is a fixed row of *slots*, each of which holds one item or none. Batches that fit the
    longest item that each slot can hold fit every epoch, which keeps ``len()`` exact.

    Attributes:
        items: What the slots are filled from.
        drawable: Those of them that some epoch draws.
        slots: For each slot, an upper bound on the lengths of its item, and its group.
        always_filled: For each slot, whether it holds an item in every epoch.
        varies: Whether the items change from epoch to epoch.
        cycle: How many epochs in a row share out one set of items, and so may trade them.
    """

    varies = False
    cycle = 1

    def __init__(self, items: Items) -> None:
        self.items = self.drawable = self.slots = items
        self.always_filled: NDArray[np.bool_] = np.broadcast_to(True, len(items))

    @property
    def fewest(self) -> int:
        """The number of items that every epoch has at least."""
        return int(np.count_nonzero(self.always_filled)) if self.varies else len(self.items)

    def draw(self, epoch: int) -> Indices:
        """For each slot, the position of its item in `items`, or `EMPTY`."""
        return np.arange(len(self.items))

    def take(self, slots: Indices) -> Selection:
        """A selection of only these slots, given in rising order."""
        if not self.varies:
            return Selection(self.items.take(slots))
        sizes = np.ones(len(slots), np.int64)
        return Rotation(self, slots, sizes, lambda epoch: (epoch, sizes - 1))

    def sorted_by_group(self, slots: Indices) -> list[Indices]:
        """These slots split by group, each part from short to long."""
        chosen = replace(self.slots.take(slots), ids=slots)
        return [part.ids_at(part.ascending) for part in chosen.by_group().values()]

    def parts(self, owners: Owners) -> dict[int, Selection]:
        """One selection for each part that some groups belong to."""
        members = split_by(owners(_groups_of(self.drawable)))
        parts = {part: self.drawable.take(positions) for part, positions in members.items()}
        if not self.varies:
            return {part: Selection(items) for part, items in parts.items()}
        draw = lru_cache(self.cycle)(self.draw)  # all parts ask for the same epoch
        return {part: _Part(self, draw, items, part, owners) for part, items in parts.items()}


class _Part(Selection):
    """One group's or machine's view of a selection that varies.

    A slot is `EMPTY` in the epochs where its item belongs to another part.
    """

    varies = True

    def __init__(
        self,
        whole: Selection,
        draw: Callable[[int], Indices],
        drawable: Items,
        part: int,
        owners: Owners,
    ) -> None:
        self.items = whole.items
        self.drawable = drawable
        self.cycle = whole.cycle
        self._draw = draw
        # The entry at the end is the one that `EMPTY` looks up.
        self._is_own_item = np.append(owners(_groups_of(whole.items)) == part, False)

        # The part has its own slots, and all those that several groups share.
        slot_groups = _groups_of(whole.slots)
        is_shared = slot_groups < 0
        is_own = ~is_shared & (owners(slot_groups) == part)
        self._slot_numbers = np.flatnonzero(is_own | is_shared)
        self.slots = whole.slots.take(self._slot_numbers)
        self.always_filled = (whole.always_filled & is_own)[self._slot_numbers]
        if len(drawable.by_group()) == 1:  # then a shared slot holds that group or nothing
            groups = cast(Indices, drawable.groups)[:1].repeat(len(self.slots))
            self.slots = replace(self.slots, groups=groups)

    def draw(self, epoch: int) -> Indices:
        drawn = self._draw(epoch)[self._slot_numbers]
        return np.where(self._is_own_item[drawn], drawn, EMPTY)


class Rotation(Selection):
    """A selection that changes with the epoch.

    Each slot has a list of candidates of similar length, and ``choose`` picks one for each epoch.

    Args:
        source: The selection to draw from. The candidates are its slots.
        candidates: All slots' candidates, slot after slot, and each slot's from short to long.
        sizes: The number of candidates of each slot.
        choose: Gives, for an epoch, the epoch of ``source`` to draw from, and for each slot the
            number of the chosen candidate. A number beyond its candidates leaves the slot empty.
        always_chosen: For each slot, whether ``choose`` always picks a candidate.
        groups: The slots' groups, where those are not their candidates'.
    """

    varies = True

    def __init__(
        self,
        source: Selection,
        candidates: Indices,
        sizes: Indices,
        choose: Callable[[int], tuple[int, Indices]],
        always_chosen: Any = True,
        groups: Indices | None = None,
    ) -> None:
        self._source = source
        self._candidates = candidates
        self._sizes = sizes
        self._starts = offsets_of(sizes)[:-1]
        self._choose = choose
        self.items = source.items
        self.drawable = source.drawable if source.varies else self.items.take(np.unique(candidates))

        # A slot takes its longest candidate's group and sort key, and each column's maximum.
        last = source.slots.take(candidates[self._starts + sizes - 1])
        longest = np.maximum.reduceat(source.slots.lengths[candidates], self._starts)
        self.slots = replace(
            last, lengths=longest, groups=last.groups if groups is None else groups
        )
        all_filled = np.logical_and.reduceat(source.always_filled[candidates], self._starts)
        self.always_filled = all_filled & always_chosen

    def draw(self, epoch: int) -> Indices:
        """For each slot, the position of its item in `items`, or `EMPTY`."""
        source_epoch, choices = self._choose(epoch)
        chosen = self._candidates[self._starts + np.minimum(choices, self._sizes - 1)]
        return np.where(choices < self._sizes, self._source.draw(source_epoch)[chosen], EMPTY)


def _groups_of(items: Items) -> Indices:
    return cast(Indices, items.groups).astype(np.int64)


class Piece:
    """Something for ``using=[...]`` that changes which items an epoch has or may batch together."""

    stage: ClassVar[float]  # pieces apply in this order, however the user lists them
    sorted_epochs = 0  # how many epochs it wants to go from short to long
    machines = 1  # among how many machines it splits the items

    @property
    def features(self) -> set[str]:
        """Its names in the table of refused pairs."""
        return set()

    def per_item(self) -> dict[str, Any]:
        """Its arrays that need one entry for each item of the corpus, by what errors call them."""
        return {}

    def select(self, selection: Selection, seed: int) -> Selection:
        """The selection with this piece applied."""
        return selection

    def scheduler(self, data: Any, hardware: Any, selection: Selection) -> Any:
        """A `Scheduler` to use in place of the sampler's own, or ``None``."""
        return None

    def to_json(self) -> dict[str, Any]:
        """What a saved state must agree on."""
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = (f"{k}={value!r}" for k, value in self.to_json().items() if value is not None)
        return f"{type(self).__name__}({', '.join(settings)})"
