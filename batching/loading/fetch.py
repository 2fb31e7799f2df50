"""Loading and collating one batch, where that happens: in a worker or in the main process.

Errors come back as values. One that passed through a framework's loader would end its pass, or
cost the whole batch.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..meter.counting.shapes import Shapes, collate_and_look
from .faults import Fault

_NAMED_ITEMS = 8  # of a batch that fails as a whole


@dataclass
class LoadResult:
    """What comes with a loaded batch. Pinning and moving to a device pass over it.

    Attributes:
        shapes: Those of the batch, if there is one and they can be seen.
        bad: The items that were left out, by their places in the planned batch.
        failure: What the loop is to get in place of the batch.
    """

    shapes: Shapes | None = None
    bad: dict[int, Fault] = field(default_factory=dict)
    failure: Fault | None = None


Entry = tuple[Any, LoadResult]
Make = Callable[[list[Any]], tuple[Any, Shapes]]


def make_batch(parts: Sequence[Any], make: Make, name: Callable[[int], str], skip: bool) -> Entry:
    """The batch that ``make`` gives for ``parts``; with ``skip``, for those that do not fail.

    Args:
        parts: The items, or what they are loaded from.
        make: Gives the batch of any of them, and its shapes.
        name: Says which item is at a place in ``parts``.
        skip: Leave bad items out. Otherwise the first is the batch's failure.
    """
    try:
        batch, shapes = make(list(parts))
        return batch, LoadResult(shapes)
    except Exception as error:
        first_error = error

    # Only trying the items one by one tells which are at fault.
    bad = {}
    for place, part in enumerate(parts):
        try:
            make([part])
        except Exception as error:
            bad[place] = Fault.of(error, name(place))
            if not skip:
                return None, LoadResult(failure=bad[place])

    sound = [place for place in range(len(parts)) if place not in bad]
    if not sound:
        return None, LoadResult(bad=bad)
    if skip:
        try:
            batch, shapes = make([parts[place] for place in sound])
            return batch, LoadResult(shapes, bad)
        except Exception as error:
            first_error = error
    names = ", ".join(map(name, sound[:_NAMED_ITEMS]))
    if len(sound) > _NAMED_ITEMS:
        names += f" and {len(sound) - _NAMED_ITEMS} more"
    return None, LoadResult(bad=bad, failure=Fault.of(first_error, f"the batch of {names}"))


class Fetcher:
    """Stands in for a dataset in a framework's loader. Its key is a whole batch of indices."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], skip: bool) -> None:
        self.dataset = dataset
        self.collate = collate
        self.skip = skip

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, indices: list[int]) -> Entry:
        dataset = self.dataset
        items = []
        bad: dict[int, Any] = {}
        for index in indices:
            try:
                items.append(dataset[index])
            except Exception as error:
                fault = Fault.of(error, f"item {index}")
                if not self.skip:
                    return None, LoadResult(failure=fault)
                bad[len(items) + len(bad)] = fault
        if not bad:
            # The collate function may be what decodes the items, and so fail on some.
            return make_batch(items, self._collated, lambda n: f"item {indices[n]}", self.skip)
        if not items:
            return None, LoadResult(bad=bad)

        places = [place for place in range(len(indices)) if place not in bad]
        batch, note = make_batch(
            items, self._collated, lambda n: f"item {indices[places[n]]}", True
        )
        note.bad = bad | {places[n]: fault for n, fault in note.bad.items()}
        return batch, note

    def _collated(self, items: list[Any]) -> tuple[Any, Shapes]:
        return collate_and_look(self.collate, items, len(items))


def copy_of(batch: Any) -> Any:
    """The same tensors in containers of their own, so that a loop may pop the labels from one."""
    if hasattr(batch, "shape"):
        return batch
    if type(batch) in (tuple, list):
        return type(batch)(map(copy_of, batch))
    return copy.copy(batch)
