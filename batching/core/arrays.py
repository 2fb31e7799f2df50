"""Array helpers that give the same bits on every platform and need little scratch memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[Any]  # whole numbers of any width

BLOCK = 1 << 15  # items worked on at once: scratch arrays of this size stay in the CPU's cache


def blocks(count: int, size: int = BLOCK) -> Iterator[slice]:
    """Slices that cover ``range(count)``."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def index_type(count: int) -> type:
    """Native indices are the fastest; on a large corpus, half the memory matters more."""
    return np.int32 if 1 << 23 < count < 1 << 31 else np.int64


def offsets_of(sizes: Any) -> Indices:
    """Where each of some consecutive pieces starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def total(values: Floats) -> float:
    """A sum in a fixed order. That of ``numpy.sum`` depends on the version and the CPU."""
    return math.fsum(values[block].cumsum()[-1] for block in blocks(len(values)))


def sort_by(values: Floats, order: Indices | None = None) -> Indices:
    """``order`` (by default every index), stably sorted by its non-negative ``values``.

    Such floats sort like their bit patterns. With its position in the low bits, each
    becomes a unique integer, and those sort many times faster than ``argsort`` and alike on
    every CPU. Values that differ only in the overwritten bits are put right afterwards.
    """
    count = len(values if order is None else order)
    values = np.ascontiguousarray(values)
    mask = low_bits(count)
    keys = np.empty(count, np.uint64)
    for block in blocks(count):
        patterns = values[block if order is None else order[block]].view(np.uint64)
        keys[block] = patterns & ~mask | np.arange(block.start, block.stop, dtype=np.uint64)
    keys.sort()

    # Read the positions back, in blocks that never part two keys with equal high bits.
    result: Indices = np.empty(count, index_type(len(values)))
    start = 0
    while start < count:
        end = int(keys.searchsorted(keys[min(start + BLOCK, count) - 1] | mask, "right"))
        keys[start:end] &= mask  # still below all that follow, so the search above holds
        part = keys[start:end].view(np.int64)
        result[start:end] = part if order is None else order[part]
        found = values.take(result[start:end])
        if (found[1:] < found[:-1]).any():
            result[start:end] = result[start:end][found.argsort(kind="stable")]
        start = end
    return result


def sort_rows_by(values: Floats, rows: Indices) -> None:
    """Do what `sort_by` does to each row of a table of indices, in place."""
    width = rows.shape[1]
    values = np.ascontiguousarray(values)
    if width > BLOCK:
        for row in rows:
            row[:] = sort_by(values, row)
        return
    for block in blocks(len(rows), BLOCK // width):
        indices = rows[block].ravel()
        unsorted = values.take(indices)
        mask = low_bits(len(indices))
        keys = unsorted.view(np.uint64) & ~mask | np.arange(len(indices), dtype=np.uint64)
        keys.reshape(-1, width).sort()
        positions = (keys & mask).view(np.int64).reshape(-1, width)
        found = unsorted.take(positions)
        # Values that differ only in the overwritten bits may be out of order.
        wrong = (found[:, 1:] < found[:, :-1]).any(axis=1)
        if wrong.any():
            mended = found[wrong].argsort(kind="stable")
            positions[wrong] = np.take_along_axis(positions[wrong], mended, axis=1)
        rows[block] = indices.take(positions)


def low_bits(count: int) -> np.uint64:
    """The mask of the bits that an index below ``count`` takes."""
    return np.uint64((1 << count.bit_length()) - 1)


def columns(lengths: Floats) -> list[Floats]:
    """Each column of the lengths; there is usually one."""
    return [lengths] if lengths.ndim == 1 else list(lengths.T)


def ranks_in_runs(values: Indices) -> Indices:
    """For each entry, how many equal ones come right before it."""
    positions = np.arange(len(values))
    starts = np.append(True, values[1:] != values[:-1])[: len(values)]
    return positions - np.maximum.accumulate(positions * starts)
