"""Splitting a long epoch into short ones."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from ..core.arrays import Indices
from ..core.checks import check_int
from ..core.random import RandomSource
from ..core.selection import Piece, Rotation, Selection

_STREAM = 4


class SubEpochs(Piece):
    """Make each pass a part of the corpus. Pass it in ``using=[...]``.

    Epochs ``0`` to ``parts - 1`` together hold each item once, and so do the next ``parts``, split
    anew. Every part has the lengths of the whole.

    Args:
        parts: The number of passes that cover the corpus.
    """

    stage = 3

    def __init__(self, parts: int) -> None:
        self._parts = check_int("parts", parts)

    def select(self, selection: Selection, seed: int) -> Selection:
        """One place for every ``parts`` neighbours in length."""
        parts, groups = self._parts, selection.sorted_by_group(np.arange(len(selection.ceilings)))
        few = sum(len(group) // parts for group in groups) <= 3 * len(groups) // 2
        if (
            few
            and len(groups) > 8
            and selection.items.method > 1
            and len(selection.ceilings) >= parts
        ):
            members, sizes, lots, labels = _with_small_groups_whole(selection, groups, parts)
        elif max(map(len, groups)) < parts:
            raise ValueError(f"{max(map(len, groups))} items cannot fill {parts} sub-epochs")
        else:
            sizes = np.concatenate([np.diff([*range(0, len(g), parts), len(g)]) for g in groups])
            members, lots, labels = np.concatenate(groups), np.arange(len(sizes)), None

        def choose(epoch: int) -> tuple[int, Indices]:
            cycle, part = divmod(epoch, parts)
            phases = RandomSource(seed, _STREAM, cycle).uniform(len(sizes)) * parts
            return cycle, (phases.astype(np.int64)[lots] + part) % parts

        return Rotation(selection, members, sizes, choose, sizes == parts, labels)

    def to_json(self) -> dict[str, Any]:
        """The number of parts."""
        return {"parts": self._parts}


def _with_small_groups_whole(
    selection: Selection, groups: list[Indices], parts: int
) -> tuple[Indices, Indices, Indices, Indices | None]:
    """The members, sizes, lots and groups of places, where most groups cannot fill the sub-epochs.

    A small group, and what a large one has beyond a multiple of ``parts``, goes into one sub-epoch
    as a whole, so that it still makes batches. These take turns, ``parts`` at a time.
    """
    own = cast(Indices, selection.ceilings.groups)
    kept = [len(group) if len(group) < 2 * parts else len(group) % parts for group in groups]
    pairs = list(zip(groups, kept, strict=True))
    places = [place for group, count in pairs for place in group[count:].reshape(-1, parts)]
    lots, labels = list(range(len(places))), [own[place[0]] for place in places]
    remainders = sorted((group[:count] for group, count in pairs), key=len, reverse=True)
    for start in range(0, len(remainders), parts):
        together, lot = remainders[start : start + parts], len(places)
        for number in range(len(together[0])):
            places.append(np.array([rest[number] for rest in together if number < len(rest)]))
            lots.append(lot)
            labels.append(min(0, int(own.min())) - 1 - start)
    return (
        np.concatenate(places),
        np.array(list(map(len, places))),
        np.array(lots),
        np.array(labels),
    )
