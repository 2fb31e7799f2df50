"""An epoch's batches as a value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from .arrays import BLOCK, Indices, blocks, offsets_of


class Plan(Sequence[list[int]]):
    """A sequence of batches, held as one flat array of indices and the offsets that cut it.

    Batch ``k`` is ``indices[offsets[k]:offsets[k + 1]]``. Indexing and iterating give lists
    of ``int``, and a plan equals a list of the same batches.
    """

    def __init__(self, indices: Indices, offsets: Indices) -> None:
        self.indices, self.offsets = indices, offsets
        indices.flags.writeable = offsets.flags.writeable = False

    @property
    def sizes(self) -> Indices:
        """The number of items in each batch."""
        return np.diff(self.offsets)

    def take(self, batches: Indices) -> Plan:
        """The batches with the given numbers, in that order."""
        starts = self.offsets[batches]
        sizes = self.offsets[batches + 1] - starts
        offsets = offsets_of(sizes)
        indices = np.empty(offsets[-1], self.indices.dtype)
        for block, first, last in _spans(offsets):
            places = np.repeat(starts[block] - offsets[block], sizes[block])
            places += np.arange(first, last)
            indices[first:last] = self.indices[places]
        return Plan(indices, offsets)

    def reduce(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """Per batch, such as ``numpy.maximum`` or ``numpy.add`` over its items' ``values``."""
        result = np.empty((len(self), *values.shape[1:]), values.dtype)
        for block, first, last in _spans(self.offsets):
            found = values[self.indices[first:last]]
            result[block] = operation.reduceat(found, self.offsets[block] - first)
        return result

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[list[int]]:
        indices, start = self.indices, 0
        for block in blocks(len(self)):
            for end in self.offsets[1:][block].tolist():
                yield indices[start:end].tolist()
                start = end

    @overload
    def __getitem__(self, which: int) -> list[int]: ...
    @overload
    def __getitem__(self, which: slice) -> Plan: ...
    def __getitem__(self, which: int | slice) -> list[int] | Plan:
        if isinstance(which, slice):
            span = which.indices(len(self))
            return self if span == (0, len(self), 1) else self.take(np.arange(*span))
        if not -len(self) <= which < len(self):
            raise IndexError(f"no batch {which} in a plan of {len(self)}")
        which %= len(self)
        return self.indices[self.offsets[which] : self.offsets[which + 1]].tolist()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Plan):
            same_cuts = np.array_equal(self.offsets, other.offsets)
            return same_cuts and np.array_equal(self.indices, other.indices)
        return list(self) == other if isinstance(other, list) else NotImplemented

    def __repr__(self) -> str:
        return f"<Plan of {len(self.indices):,} items in {len(self):,} batches>"


def _spans(offsets: Indices) -> Iterator[tuple[slice, int, int]]:
    """Runs of batches with about a block of items, each with its first and last offset."""
    count = len(offsets) - 1
    for block in blocks(count, max(1, BLOCK * count // max(1, int(offsets[-1])))):
        yield block, offsets[block.start], offsets[block.stop]
