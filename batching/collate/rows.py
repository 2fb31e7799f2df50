"""Dealing a batch's items into rows, so that little is padding and no row is needlessly long."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.arrays import Indices

# Each time step of a recurrent layer has a fixed cost, which is here counted in rows. This is that
# of a fused LSTM on a CPU. Without it, one long row would always be best.
STEP_COST = 2
# A small layer's time on a GPU follows the longest row, and cuDNN refuses a longer one than this.
GPU_STEP_COST = 64
MOST_GPU_STEPS = 65_535

# The weight that shuts a gate between two items. Its sigmoid is exactly 0, and it fits float16;
# minus infinity would give NaN.
SHUT = -10_000.0
# What the other weights may add to a shut gate. The sigmoid of -1,000 is 0 even in float64.
_MOST_AGAINST_SHUT = 9_000.0

_MOST_TRIALS = 16
_FEWER_ROWS = 0.92  # each trial has at most this share of the rows of the one before


class Layout(NamedTuple):
    """Where a batch's items lie.

    Attributes:
        rows: The number of rows.
        width: The time steps in each.
        starts: Where each item starts, if the rows are joined end to end.
    """

    rows: int
    width: int
    starts: Indices

    def widened(self, width: int) -> Layout:
        """The same places in longer rows."""
        rows, offsets = np.divmod(self.starts, self.width)
        return Layout(self.rows, width, rows * width + offsets)


def can_reset(weight: float, value: float, units: int, features: int, overflow: float) -> bool:
    """Whether `SHUT` keeps items apart, given the largest absolute weight and input value.

    Between items the input is zero and no output exceeds 1, so a gate gets at most its recurrent
    weights and two biases. Within an item, a sum that overflows could give NaN, which crosses a
    shut gate. NaN as an argument fails both comparisons.
    """
    return weight * (units + 2) < _MOST_AGAINST_SHUT and 2 * weight * value * features < overflow


def cheapest_layout(
    lengths: Indices, gap: int, step_cost: float = STEP_COST, widest: float = math.inf
) -> Layout:
    """The layout of least ``width * (rows + step_cost)`` among a few, with ``gap`` between items.

    It is never larger than the padded batch, in which each item has a row of its own. Rows are
    wider than ``widest`` only if an item is.
    """
    longest = int(lengths.max(initial=0))
    padded = Layout(len(lengths), longest, np.arange(len(lengths)) * longest)
    if not longest:
        return padded

    # Count a gap after every item, and take the last one off each row.
    sizes = np.sort(lengths[lengths > 0] + gap)[::-1].tolist()
    volume = sum(sizes)
    best_rows = None
    best_cost = longest * (len(lengths) + step_cost)
    for rows in _counts_to_try(volume, sizes[0]):
        # Stop where even rows without any padding would cost more.
        least_width = max(longest, volume / rows - gap)
        if least_width * (rows + step_cost) >= best_cost:
            if least_width > longest:
                break
            continue
        width = _fullest_row(sizes, rows) - gap
        cost = width * (rows + step_cost)
        if cost < best_cost and width <= widest:
            best_rows = rows
            best_cost = cost
    if best_rows is None:
        return padded
    return deal_into_rows(lengths, gap, best_rows)


def deal_into_rows(lengths: Indices, gap: int, rows: int) -> Layout:
    """Give the items, longest first, each to the row that holds least so far."""
    order = np.argsort(-lengths, kind="stable")
    order = order[: np.count_nonzero(lengths)]  # an empty item needs no room

    # A row is one number in the heap, with its fill in the high digits and its index in the low.
    heap = list(range(rows))
    taken = [heapq.heapreplace(heap, heap[0] + n) for n in ((lengths[order] + gap) * rows).tolist()]
    offsets, row_of_item = np.divmod(np.array(taken, np.int64), rows)

    width = max(0, max(heap) // rows - gap)
    starts = np.zeros(len(lengths), np.int64)
    starts[order] = row_of_item * width + offsets
    return Layout(rows, width, starts)


def _counts_to_try(volume: int, largest: int) -> Iterator[int]:
    """Falling numbers of rows, from the least that could all be as short as the largest item."""
    rows = -(-volume // largest)
    yield rows + 1  # dealing leaves holes
    for _ in range(_MOST_TRIALS):
        if not rows:
            return
        yield rows
        rows = min(rows - 1, int(rows * _FEWER_ROWS))


def _fullest_row(sizes: list[int], rows: int) -> int:
    """What `deal_into_rows` puts in its fullest row. ``sizes`` go from large to small."""
    fills = sizes[:rows][::-1]  # sorted, and so a heap
    for size in sizes[rows:]:
        heapq.heapreplace(fills, fills[0] + size)
    return max(fills)
