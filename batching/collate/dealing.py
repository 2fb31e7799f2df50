"""How ``pack_collate`` tells a loader that it has dealt a batch into rows."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Dealing:
    """What became of a batch that was dealt into rows.

    Attributes:
        options: The `Rows` that did so.
        frames: The time steps of the items together.
        shape: The number of rows, and their length.
    """

    options: Any
    frames: int
    shape: tuple[int, int]


# The rows' shape does not follow from the lengths in any simple way. With the options, a loader
# can also work out the rows of other ranks' batches.
_dealings: ContextVar[list[Dealing]] = ContextVar("dealings")


def report(dealing: Dealing) -> None:
    """Tell the loader that is collating, if there is one."""
    _dealings.get([]).append(dealing)


def collate_and_listen(collate: Callable[[Any], Any], items: Any) -> tuple[Any, Dealing | None]:
    """The batch, and how its first field was dealt into rows, if it was."""
    heard: list[Dealing] = []
    token = _dealings.set(heard)
    try:
        batch = collate(items)
    finally:
        _dealings.reset(token)
    return batch, next(iter(heard), None)
