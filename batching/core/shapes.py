"""Costs under which batches have fixed shapes: one for each bucket, or rows that are packed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Indices, columns
from .cost import Cost
from .plan import Plan


@dataclass(frozen=True)
class FixedWidths(Cost):
    """A batch is padded to the first of some rising ``tops`` that holds its longest item."""

    tops: tuple[float, ...]

    def widths(self, lengths: Floats, column: int = 0) -> Floats:
        """The lengths as tensors hold them: rounded up."""
        return lengths if column else np.array(self.tops, float)[self._bucket(lengths)]

    def _bucket(self, lengths: Floats) -> Indices:
        return np.minimum(np.searchsorted(self.tops, lengths), len(self.tops) - 1)


@dataclass(frozen=True)
class FixedShapes(FixedWidths):
    """Empty rows also fill each batch up to the ``heights`` entry of its width."""

    heights: tuple[int, ...]

    def capacity(self, lengths: Floats, *, padded_only: bool = False) -> Indices:
        """For each item, how many of its length fit in one batch."""
        return np.array(self.heights)[self._bucket(lengths)]

    def rows(self, plan: Plan, longest: Floats) -> Indices:
        """For each batch, the number of rows of its tensor."""
        return self.capacity(longest)


@dataclass(frozen=True)
class PackedRows(Cost):
    """A batch is `rows_per_batch` rows of ``row_length``, in which items lie end to end.

    A batch's items fill one row after another, in their order, with ``gap`` between two.
    """

    row_length: float
    gap: float

    @property
    def height(self) -> int:
        """The number of rows in every batch."""
        return int(self.budget().limit / self.row_length + 1e-9)

    @property
    def rows_per_batch(self) -> int:
        """How many of them may hold items."""
        return min(self.height, self.batch_size or self.height)

    def capacity(self, lengths: Floats, *, padded_only: bool = False) -> Indices:
        """For each item, the most items in its row, whatever their lengths."""
        return np.full(len(lengths), (self.batch_size or 1 << 30) // self.rows_per_batch)

    def sums(self, lengths: Floats) -> list[tuple[Floats, float]]:
        """What each item takes of a row, and what a row has."""
        return [(self.widths(lengths) + self.gap, self.row_length + self.gap)]

    def rows(self, plan: Plan, longest: Floats) -> Indices:
        """For each batch, the number of rows of its tensor."""
        return np.full(len(plan), self.height)

    def total(
        self,
        lengths: Floats,
        plan: Plan,
        column: int = 0,
        of: Callable[[Floats], Floats] = np.asarray,
        longest: Floats | None = None,
    ) -> Floats:
        """For each batch, its size. Of a function, the items add what it has beyond the length."""
        widths, size = self.widths(columns(lengths)[column]), self.height * self.row_length
        return size + plan.reduce(np.add, of(widths) - widths)

    def check_fit(self, lengths: Floats, ids: Indices | None = None) -> None:
        """Refuse items that are longer than a row."""
        if len(over := np.flatnonzero(self.widths(lengths) > self.row_length)):
            raise ValueError(
                f"item {over[0] if ids is None else ids[over[0]]} of length "
                f"{lengths[over[0]]:.15g} does not fit a row of {self.row_length:.15g} "
                f"({len(over):,} of {len(lengths):,} items do not): cut them with Windows, or "
                "leave them out with Keep(max_length=...)"
            )
