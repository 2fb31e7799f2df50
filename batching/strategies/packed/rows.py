"""The cost of packed batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats, Indices, columns
from ...core.cost import Batched, Cost
from ...core.errors import Refusal


@dataclass(frozen=True)
class PackedRows(Cost):
    """A batch is `rows_per_batch` rows of ``row_length``, in which items lie end to end.

    A batch's items fill one row after another, in their order, with ``gap`` between two.
    """

    fixes_shapes = True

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

    def rows(self, plan: Batched, longest: Floats) -> Indices:
        """For each batch, the number of rows of its tensor."""
        return np.full(len(plan), self.height)

    def total(
        self,
        lengths: Floats,
        plan: Batched,
        column: int = 0,
        of: Callable[[Floats], Floats] = np.asarray,
        longest: Floats | None = None,
    ) -> Floats:
        """Each batch costs rows times row length, plus each item's extra cost.

        That is ``of(length) - length``, such as the quadratic term.
        """
        widths = self.widths(columns(lengths)[column])
        size = self.height * self.row_length
        return size + plan.reduce(np.add, of(widths) - widths)

    def check_fit(self, lengths: Floats, ids: Indices | None = None) -> None:
        """Refuse items that are longer than a row."""
        over = np.flatnonzero(self.widths(lengths) > self.row_length)
        if len(over):
            raise Refusal(
                f"item {over[0] if ids is None else ids[over[0]]} of length "
                f"{lengths[over[0]]:.15g} does not fit a row of {self.row_length:.15g} "
                f"({len(over):,} of {len(lengths):,} items do not)",
                "cut them with Windows, or leave them out with Keep(max_length=...)",
            )
