"""Costs under which the batches of a bucket have one width, or one shape."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Floats, Indices
from ...core.cost import Batched, Cost


@dataclass(frozen=True)
class FixedWidths(Cost):
    """A batch is padded to the first of some rising ``tops`` that holds its longest item."""

    fixes_shapes = True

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

    def rows(self, plan: Batched, longest: Floats) -> Indices:
        """For each batch, the number of rows of its tensor."""
        return self.capacity(longest)
