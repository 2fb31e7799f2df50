"""Choosing an epoch's items: the frame that the pieces in `batching.pieces` fill in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .arrays import Indices, offsets_of
from .items import Items


@dataclass(frozen=True)
class Slots:
    """An epoch as a fixed row of slots, each of which takes one of some similar items.

    Batches that fit the slots' ceilings fit every epoch, which keeps ``len()`` exact while
    the items change. ``None`` stands for every item in order, and saves the memory for that.

    Attributes:
        corpus: All the items.
        ceilings: For each slot, the longest that its item can be.
        example: For each slot, one of the items that it can take.
        fill: Gives each slot's item in an epoch, or -1 where it stays empty.
        optional: The slots that stay empty in some epochs.
        eligible: The items that some epoch draws.
        groups: For each item of the corpus, the group that it must stay in.
    """

    corpus: Items
    ceilings: Items
    example: Indices | None = None
    fill: Callable[[int], Indices] | None = None
    optional: Indices | None = None
    eligible: Indices | None = None
    groups: Indices | None = None

    def examples(self) -> Indices:
        """`example`, spelled out."""
        return np.arange(len(self.corpus)) if self.example is None else self.example

    def items(self, epoch: int) -> Indices | None:
        """Each slot's item in this epoch."""
        return self.fill(epoch) if self.fill else self.example

    def by_group(self, items: Indices | None) -> dict[int, Indices | None]:
        """For each group, the positions of its members within ``items``."""
        if self.groups is None:
            return {0: None}
        labels = self.groups if items is None else self.groups[items]
        order = labels.argsort(kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
        return {int(labels[part[0]]): part for part in parts}

    def cells(self, slots: Indices) -> list[Indices]:
        """These slots split by group, each part from short to long."""
        slots = slots[self.ceilings.take(slots).ascending]
        return [within(slots, part) for part in self.by_group(within(self.example, slots)).values()]

    def merged(self, members: Indices, sizes: Indices, fill: Callable[[int], Indices]) -> Slots:
        """New slots, each of which stands for the next ``size`` of the slots ``members``."""
        starts = offsets_of(sizes)[:-1]
        last = members[starts + sizes - 1]
        ceilings = replace(
            self.ceilings.take(last),
            lengths=np.maximum.reduceat(self.ceilings.lengths[members], starts),
        )
        return replace(self, ceilings=ceilings, example=within(self.example, last), fill=fill)


def within(outer: Any, inner: Any) -> Any:
    """``outer[inner]``, where ``None`` on either side stands for every index in order."""
    return inner if outer is None else outer if inner is None else outer[inner]


class Selector:
    """A piece that changes which items an epoch has, or which may share a batch."""

    stage: ClassVar[int]  # pieces apply in this order, however the user lists them

    def select(self, slots: Slots, seed: int) -> Slots:
        """The slots with this piece applied."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        """What a saved state must agree on."""
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = (
            f"{key}={value!r}" for key, value in self.to_json().items() if value is not None
        )
        return f"{type(self).__name__}({', '.join(settings)})"
