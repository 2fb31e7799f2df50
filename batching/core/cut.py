"""Cutting an order of items into batches, each filled as far as the cost allows."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import BLOCK, Floats, Indices, blocks, offsets_of, ranks_in_runs
from .batches import NO_TRADING, Batches
from .cost import Cost
from .plan import Plan

_SMALL = 128  # batches below this size are found for all starts at once, larger ones singly


class Cutter:
    """A `Cost` applied to some items.

    Attributes:
        capacity: The size of the largest batch that each item can be in, going by padding alone.
        sums: The budgets on a plain sum.
        fixed_size: The size of every full batch, if that does not depend on the order.
    """

    def __init__(self, cost: Cost, lengths: Floats, method: int) -> None:
        self.sums = [SumLimit(*each, exact_pairs=method > 1) for each in cost.sums(lengths)]
        varies = len(self.sums) < len(cost.budgeted(lengths))
        capacity = cost.capacity(lengths if varies else lengths[:1], padded_only=True)
        self.capacity = capacity if varies else np.broadcast_to(capacity[0], len(lengths))
        self._least = int(capacity.min())
        self._multiple, self._rows = cost.items_multiple, cost.rows_per_batch
        fixed = not self.sums and self._least == capacity.max() and self._multiple == 1
        self.fixed_size = self._least if fixed else None

    def cut(self, order: Indices, edges: Any = ()) -> Batches:
        """Fill one batch after another from ``order``, never across the positions ``edges``."""
        bounds, places = np.union1d([0, len(order)], np.asarray(edges, np.int64)), None
        if self.fixed_size is None and self._least == 1 == self._rows:
            # An item that must be alone would strand its neighbours, so those wait at the end.
            alone = (self.capacity == 1)[order]
            places = np.concatenate([np.flatnonzero(~alone), np.flatnonzero(alone)])
            bounds = np.unique(np.append(offsets_of(~alone)[bounds], len(order)))
            order = order[places]
        starts = self._starts(order, bounds, self._multiple)
        runs = bounds.searchsorted(starts, "right") - 1
        trading = self.capacity[order[bounds[:-1]]] > 1
        for each in self.sums:
            trading &= 2 * np.maximum.reduceat(each.units.take(order), bounds[:-1]) <= each.limit
        when = (starts if places is None else places[starts]) / len(order)
        plan = Plan(order, np.append(starts, len(order)))
        return Batches(plan, np.where(trading[runs], runs, NO_TRADING), when).without_singles()

    def fits(self, plan: Plan) -> NDArray[np.bool_]:
        """For each batch, whether it is within the limits."""
        return np.diff(self._starts(plan.indices, plan.offsets).searchsorted(plan.offsets)) == 1

    def _starts(self, order: Indices, bounds: Indices, multiple: int = 1) -> Indices:
        """Where each batch starts, if one must at each of the ``bounds``."""
        sizes = np.diff(bounds)
        if self.fixed_size:
            firsts = np.repeat(bounds[:-1], -(-sizes // self.fixed_size))
            return firsts + self.fixed_size * ranks_in_runs(firsts)
        most = [each.sizes_from(order) for each in self.sums]
        room = reduce(np.minimum, most) if most else None
        starts = offsets_of(batch_sizes(self.capacity.take(order), room, bounds[1:], multiple))[:-1]
        if self._rows > 1:
            return starts[ranks_in_runs(bounds.searchsorted(starts, "right")) % self._rows == 0]
        return starts


class SumLimit:
    """A limit on the sum of a batch's costs.

    Costs are counted in whole ``units`` of a power of two, rounded up, so that a batch also fits
    when its floats are added in any order. Two floats have only one sum, which `exact_pairs` uses.
    """

    def __init__(self, costs: Floats, limit: float, exact_pairs: bool) -> None:
        scale = 53 - int(np.frexp(limit)[1])
        self.limit = int(np.ldexp(limit, scale))
        self.units = np.ceil(np.ldexp(np.minimum(costs, 2 * limit), scale)).astype(np.int64)
        self._pairs = None
        if exact_pairs and 2 * self.units.max() > self.limit:
            exact, units = np.sort(np.ldexp(costs, scale)), np.sort(self.units)
            refused = units.searchsorted(self.limit - units, "right")  # each one's least non-mate
            if (exact + np.append(exact, np.inf)[refused] <= self.limit).any():
                self._pairs = np.ldexp(costs, scale)

    @property
    def method(self) -> int:
        """2 if some pair fits that the first planning method refused, else 1."""
        return 1 if self._pairs is None else 2

    def sizes_from(self, order: Indices) -> Indices:
        """For each position in ``order``, the most items that fit from there on; at least one."""
        units = self.units.take(order)
        # Exact running sums overflow, so they cannot be searched, though their differences hold.
        shift = max(0, len(order).bit_length() - 8)
        rough, exact = offsets_of(units >> shift), offsets_of(units)
        ends = rough.searchsorted(rough[:-1] + (self.limit >> shift), "right") - 1
        over = np.flatnonzero(exact[ends] - exact[:-1] > self.limit)
        while len(over):
            ends[over] -= 1
            over = over[exact[ends[over]] - exact[over] > self.limit]
        least = np.ones(len(order), np.int8)
        if self._pairs is not None:
            least[:-1] += self._pairs[order[:-1]] + self._pairs[order[1:]] <= self.limit
        return np.maximum(ends - np.arange(len(order)), least)


def batch_sizes(
    capacity: Indices, most: Indices | None = None, ends: Indices | None = None, multiple: int = 1
) -> Indices:
    """The sizes of batches that are filled in turn.

    Each item allows at most its ``capacity`` of items in its batch, and a batch that starts at
    an item holds at most that item's ``most``. A batch ends at each of the ``ends``, and its size
    is a ``multiple`` where it can be.
    """
    count = len(capacity)
    clipped = np.zeros(count + _SMALL, np.uint8)  # the zeros end the last batch
    np.minimum(capacity, _SMALL, out=clipped[:count], casting="unsafe")
    fits = np.ones(count, np.uint8)  # the size of a batch that starts here
    for block in blocks(count, 4 * BLOCK):
        room = clipped[block].copy()
        if most is not None:
            np.minimum(room, most[block], out=room, casting="unsafe")
        for size in range(1, _SMALL):
            np.minimum(room, clipped[block.start + size : block.stop + size], out=room)
            if not (grows := room > size).any():
                break
            fits[block] += grows.view(np.uint8)
    if multiple > 1:
        fits -= (fits % np.int64(multiple) * (fits > multiple) * (fits < _SMALL)).astype(np.uint8)
    sizes, start, fit = [], 0, fits.data
    for end in [count] if ends is None else ends.tolist():
        while start < end:
            size = fit[start]
            if size == _SMALL:
                stop = end if most is None else min(end, start + most[start])
                size = _large_batch(capacity[start:stop])
                size -= size % multiple if size > multiple else 0
            sizes.append(size)
            start += size
        if start > end:
            size, start = sizes.pop() - (start - end), end
            sizes += filter(None, (size - size % multiple, size % multiple))
    return np.array(sizes)


def _large_batch(capacity: Indices) -> int:
    window = 4 * _SMALL
    while True:
        room = np.minimum.accumulate(capacity[:window])
        if (size := np.count_nonzero(room > np.arange(len(room)))) < window:
            return int(size)
        window *= 4
