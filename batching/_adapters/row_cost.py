"""Pricing batches that ``pack_collate`` deals into rows, whatever their sampler had assumed."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ..core.arrays import Floats, Indices, columns, total
from ..core.cost import Batched, Cost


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


# A user's collate function may keep any part of what pack_collate returns, so the batch itself
# cannot tell the loader.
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


class RowShapes:
    """The shapes of a pass's batches: as they were seen, or else as their lengths foretell."""

    def __init__(self) -> None:
        self._known: dict[bytes, tuple[int, int]] = {}  # by the items' lengths
        self._options: Any = None
        self._frames = 0
        self._length = 0.0

    def see(self, lengths: Floats, dealing: Dealing) -> None:
        """Take note of a batch whose items have these lengths."""
        first = columns(lengths)[0]
        self._known[first.tobytes()] = dealing.shape
        self._options = dealing.options
        self._frames += dealing.frames
        self._length += total(first)

    @property
    def rate(self) -> float:
        """The time steps in one unit of the lengths, such as 100 for seconds."""
        return self._frames / self._length if self._frames and self._length else 1.0

    def pricing(self, cost: Cost, lengths: Floats) -> Cost:
        """The cost of rows of these items, once any have been seen; until then ``cost`` itself."""
        return _InRows(cost.batch_size, cost.budgets, self, lengths) if self._known else cost

    def of(self, lengths: Floats, plan: Batched) -> Indices:
        """The rows and the width of each batch."""
        drawn = columns(lengths)[0][plan.indices]
        shapes = [self._of_batch(drawn[start:end]) for start, end in pairwise(plan.offsets)]
        return np.array(shapes, np.int64).reshape(-1, 2)

    def _of_batch(self, lengths: Floats) -> tuple[int, int]:
        key = lengths.tobytes()
        if key not in self._known:  # another rank's batch, or one from before a resume
            layout = self._options.place(np.rint(lengths * self.rate).astype(np.int64))
            self._known[key] = (layout.rows, layout.width)
        return self._known[key]


@dataclass(frozen=True)
class _InRows(Cost):
    shapes: RowShapes
    lengths: Floats

    def rows(self, plan: Batched, longest: Floats) -> Indices:
        return self.shapes.of(self.lengths, plan)[:, 0]

    def total(
        self,
        lengths: Floats,
        plan: Batched,
        column: int = 0,
        of: Callable[[Floats], Floats] = np.asarray,
        longest: Floats | None = None,
    ) -> Floats:
        if column:  # other fields are padded
            return super().total(lengths, plan, column, of, longest)
        if not plan:
            return np.zeros(0)
        volumes = self.shapes.of(lengths, plan).prod(axis=1) / self.shapes.rate
        # Each item adds what it costs beyond its length, such as a quadratic term.
        drawn = columns(lengths)[0][plan.indices]
        return volumes + np.add.reduceat(of(drawn) - drawn, plan.offsets[:-1])
