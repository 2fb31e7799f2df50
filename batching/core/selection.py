"""Which items each epoch has. The pieces in `batching.pieces` each change a selection."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, cast

import numpy as np

from .arrays import Indices, offsets_of
from .items import Items

EMPTY = -1  # in place of an item


class Selection:
    """The same items in every epoch.

    An epoch is a fixed row of places, each of which holds one item. Batches that fit the longest
    item of every place fit every epoch, which keeps ``len()`` exact where the items change.

    Attributes:
        items: What the places are filled from.
        drawable: Those of them that some epoch draws.
        ceilings: For each place, the longest that its item can be.
        certain: The ceilings of the places that are never empty.
        method: The oldest planning method that selects the same.
    """

    varies = False
    method = 1

    def __init__(self, items: Items) -> None:
        self.items = self.drawable = self.ceilings = self.certain = items

    def draw(self, epoch: int) -> Indices:
        """For each place, the position of its item in `items`, or `EMPTY`."""
        return np.arange(len(self.items))

    def of_epoch(self, epoch: int) -> Items:
        """The items of an epoch."""
        if not self.varies:
            return self.items
        drawn = self.draw(epoch)
        return self.items.take(drawn[drawn != EMPTY])

    def sorted_by_group(self, places: Indices) -> list[Indices]:
        """These places split by group, each part from short to long."""
        chosen = replace(self.ceilings.take(places), ids=places)
        return [part.ids_at(part.ascending) for part in chosen.by_group().values()]

    def parts(self, modulus: int) -> dict[int, Selection]:
        """One selection for each remainder that the groups' numbers leave by ``modulus``."""
        owners = cast(Indices, self.drawable.groups).astype(np.int64) % modulus
        found = replace(self.drawable, groups=owners, ids=None, labels=None).by_group()
        parts = {
            part: self.drawable.take(cast(Indices, items.ids)) for part, items in found.items()
        }
        if not self.varies:
            return {part: Selection(items) for part, items in parts.items()}
        draw = lru_cache(1)(self.draw)
        return {part: _Part(self, draw, items, part, modulus) for part, items in parts.items()}


class _Part(Selection):
    """The places of ``whole`` that the ``drawable`` items can take. Others leave them empty."""

    varies = True

    def __init__(
        self,
        whole: Selection,
        draw: Callable[[int], Indices],
        drawable: Items,
        part: int,
        modulus: int,
    ) -> None:
        def mine(items: Items) -> Indices:
            groups = cast(Indices, items.groups).astype(np.int64)
            return (groups >= 0) & (groups % modulus == part)

        self.items, self.drawable, self.method = whole.items, drawable, whole.method
        self._draw, self._mine = draw, np.append(mine(whole.items), False)  # the last is `EMPTY`
        self._places = np.flatnonzero(
            mine(whole.ceilings) | (cast(Indices, whole.ceilings.groups) < 0)
        )
        self.ceilings = whole.ceilings.take(self._places)
        if len(drawable.by_group()) == 1:
            groups = cast(Indices, drawable.groups)[:1].repeat(len(self._places))
            self.ceilings = replace(self.ceilings, groups=groups)
        self.certain = whole.certain.take(np.flatnonzero(mine(whole.certain)))

    def draw(self, epoch: int) -> Indices:
        drawn = self._draw(epoch)[self._places]
        return np.where(self._mine[drawn], drawn, EMPTY)


class Rotation(Selection):
    """Fewer or more places than ``source`` has, in each of which some of its places take turns.

    Args:
        source: The selection to draw from.
        members: Its places, those of each new place together and from short to long.
        sizes: The number of members of each new place.
        choose: Gives, for an epoch, the epoch of ``source`` to draw from, and the number of each
            place's chosen member. A number beyond its members leaves the place empty.
        full: For each place, whether a member is always chosen.
        groups: The places' groups, where those are not their members'.
    """

    varies = True

    def __init__(
        self,
        source: Selection,
        members: Indices,
        sizes: Indices,
        choose: Callable[[int], tuple[int, Indices]],
        full: Any = True,
        groups: Indices | None = None,
    ) -> None:
        self._source, self._members, self._sizes, self._choose = source, members, sizes, choose
        self._starts, self.items = offsets_of(sizes)[:-1], source.items
        longest = np.maximum.reduceat(source.ceilings.lengths[members], self._starts)
        last = source.ceilings.take(members[self._starts + sizes - 1])
        self.ceilings = replace(
            last, lengths=longest, groups=last.groups if groups is None else groups
        )
        self.method = source.method if groups is None else 2
        # The source's places that may stay empty are its last.
        steady = np.maximum.reduceat(members, self._starts) < len(source.certain)
        self.certain = self.ceilings.take(np.flatnonzero(steady & full))
        self.drawable = source.drawable if source.varies else self.items.take(np.unique(members))

    def draw(self, epoch: int) -> Indices:
        """For each place, the position of its item in `items`, or `EMPTY`."""
        source_epoch, turns = self._choose(epoch)
        chosen = self._members[self._starts + np.minimum(turns, self._sizes - 1)]
        return np.where(turns < self._sizes, self._source.draw(source_epoch)[chosen], EMPTY)


class Piece:
    """Something for ``using=[...]`` that changes which items an epoch has or may batch together."""

    stage: ClassVar[float]  # pieces apply in this order, however the user lists them
    sorted_epochs = 0  # how many epochs it wants to go from short to long
    machines = 1  # among how many machines it has split the groups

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

    def to_json(self) -> dict[str, Any]:
        """What a saved state must agree on."""
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = (f"{k}={value!r}" for k, value in self.to_json().items() if value is not None)
        return f"{type(self).__name__}({', '.join(settings)})"
