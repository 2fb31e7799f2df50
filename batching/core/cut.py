"""Cutting an order of items into batches, each filled as far as the cost allows."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import BLOCK, Floats, Indices, blocks, offsets_of, ranks_in_runs
from .batches import NO_TRADING, Batches
from .cost import Cost
from .item_cost import JointLimit
from .plan import Plan

_SMALL = 128  # batches below this size are found for all starts at once, larger ones singly
_MANTISSA_BITS = 53
_SAFE_TERMS_BITS = 8  # 2 ** this many costs of 54 bits add up within an int64


class Cutter:
    """A `Cost` applied to some items.

    Attributes:
        capacity: The size of the largest batch that each item can be in, going by padding alone.
        sums: The budgets on a plain sum.
        joint: The budget on an ``item_cost`` of several columns.
        multiple: What a batch's size should be a multiple of.
        fixed_size: The size of every full batch, if that does not depend on the order.
    """

    def __init__(self, cost: Cost, lengths: Floats, exact_pairs: bool) -> None:
        self.sums = [SumLimit(costs, limit, exact_pairs) for costs, limit in cost.sums(lengths)]
        self.joint = None
        if cost.item_cost and lengths.ndim > 1:
            self.joint = JointLimit(cost.budget().cost, cost.budget().limit, lengths)
        self.multiple = cost.items_multiple
        self._rows = cost.rows_per_batch
        if len(self.sums) < len(cost.budgeted(lengths)):  # some budget counts padding
            capacity = self.capacity = cost.capacity(lengths, padded_only=True)
        else:
            capacity = cost.capacity(lengths[:1], padded_only=True)
            self.capacity = np.broadcast_to(capacity[0], len(lengths))
        self._least = int(capacity.min())
        self.fixed_size = None
        goes_by_capacity = not self.sums and not self.joint
        if goes_by_capacity and self._least == capacity.max() and self.multiple == 1:
            self.fixed_size = self._least

    def cut(self, order: Indices, edges: Any = ()) -> Batches:
        """Fill one batch after another from ``order``, never across the positions ``edges``."""
        bounds = np.union1d([0, len(order)], np.asarray(edges, np.int64))  # of the runs
        old_positions = None
        if self.fixed_size is None and self._least == 1 and self._rows == 1:
            # An item that must be alone would strand its neighbours, so those wait at the end.
            alone = (self.capacity == 1)[order]
            old_positions = np.concatenate([np.flatnonzero(~alone), np.flatnonzero(alone)])
            bounds = np.unique(np.append(offsets_of(~alone)[bounds], len(order)))
            order = order[old_positions]
        starts = self._starts(order, bounds, self.multiple)
        plan = Plan(order, np.append(starts, len(order)))
        when = (starts if old_positions is None else old_positions[starts]) / len(order)

        # The batches of a run may trade items if any two of its items fit together.
        may_trade = self.capacity[order[bounds[:-1]]] > 1
        for each in self.sums:
            costliest = np.maximum.reduceat(each.units.take(order), bounds[:-1])
            may_trade &= 2 * costliest <= each.limit
        if self.joint:
            may_trade &= self.joint.holds(2, self.joint.longest_in(order, bounds[:-1]))
        runs = bounds.searchsorted(starts, "right") - 1
        return Batches(plan, np.where(may_trade[runs], runs, NO_TRADING), when).without_singles()

    def fits(self, plan: Plan) -> NDArray[np.bool_]:
        """For each batch, whether it is within the limits."""
        if not self.sums:
            starts = plan.offsets[:-1]
            fits = plan.sizes <= np.minimum.reduceat(self.capacity[plan.indices], starts)
            if self.joint:
                longest = self.joint.longest_in(plan.indices, starts)
                fits &= self.joint.holds(plan.sizes, longest) | (plan.sizes == 1)
            return fits
        # A batch fits if cutting it leaves it whole.
        starts = self._starts(plan.indices, plan.offsets)
        return np.diff(starts.searchsorted(plan.offsets)) == 1

    def _starts(self, order: Indices, bounds: Indices, multiple: int = 1) -> Indices:
        """Where each batch starts, if one must at each of the ``bounds``."""
        if self.fixed_size:
            batches = -(-np.diff(bounds) // self.fixed_size)
            run_starts = np.repeat(bounds[:-1], batches)
            return run_starts + self.fixed_size * ranks_in_runs(run_starts)
        limits = [each.sizes_from(order) for each in self.sums]
        if self.joint:
            limits.append(self.joint.sizes_from(order, int(self.capacity.max())))
        most = reduce(np.minimum, limits) if limits else None
        sizes = batch_sizes(self.capacity.take(order), most, bounds[1:], multiple)
        starts = offsets_of(sizes)[:-1]
        if self._rows > 1:  # those were rows, of which several make a batch
            return starts[ranks_in_runs(bounds.searchsorted(starts, "right")) % self._rows == 0]
        return starts


class SumLimit:
    """A limit on the sum of a batch's costs.

    Costs are counted in whole ``units`` of a power of two, rounded up, so that a batch also fits
    when its floats are added in any order. Two floats have only one sum, so with ``exact_pairs``
    a pair is judged by that.
    """

    def __init__(self, costs: Floats, limit: float, exact_pairs: bool) -> None:
        scale = _MANTISSA_BITS - int(np.frexp(limit)[1])
        self.limit = int(np.ldexp(limit, scale))
        self.units = np.ceil(np.ldexp(np.minimum(costs, 2 * limit), scale)).astype(np.int64)
        self._exact: Floats | None = None
        if exact_pairs and 2 * self.units.max() > self.limit:
            exact = np.sort(np.ldexp(costs, scale))
            units = np.sort(self.units)
            # For each item, the shortest item that does not fit with it once both are rounded up.
            refused = units.searchsorted(self.limit - units, "right")
            if (exact + np.append(exact, np.inf)[refused] <= self.limit).any():
                self._exact = np.ldexp(costs, scale)

    def sizes_from(self, order: Indices) -> Indices:
        """For each position in ``order``, the most items that fit from there on; at least one."""
        units = self.units.take(order)
        # Exact running sums overflow, so they cannot be searched, though their differences hold.
        # Search sums that are rounded down instead, and step back where that let in too many.
        shift = max(0, len(order).bit_length() - _SAFE_TERMS_BITS)
        rough = offsets_of(units >> shift)
        exact = offsets_of(units)
        ends = rough.searchsorted(rough[:-1] + (self.limit >> shift), "right") - 1
        over = np.flatnonzero(exact[ends] - exact[:-1] > self.limit)
        while len(over):
            ends[over] -= 1
            over = over[exact[ends[over]] - exact[over] > self.limit]

        least = np.ones(len(order), np.int8)
        if self._exact is not None:
            least[:-1] += self._exact[order[:-1]] + self._exact[order[1:]] <= self.limit
        return np.maximum(ends - np.arange(len(order)), least)


def batch_sizes(
    capacity: Indices, most: Indices | None = None, ends: Indices | None = None, multiple: int = 1
) -> Indices:
    """The sizes of batches that are filled in turn.

    Each item allows at most its ``capacity`` of items in its batch, and a batch that starts at
    an item holds at most that item's ``most``. A batch ends at each of the ``ends``, and its size
    is a ``multiple`` where it can be.
    """
    size_from = _small_sizes(capacity, most, multiple).data
    sizes = []
    start = 0
    for end in [len(capacity)] if ends is None else ends.tolist():
        # Hop from each batch's start to the next.
        while start < end:
            size = size_from[start]
            if size == _SMALL:
                stop = end if most is None else min(end, start + most[start])
                size = _large_size(capacity[start:stop], multiple)
            sizes.append(size)
            start += size
        if start > end:  # the last batch ran over the end, so shorten it
            size = sizes.pop() - (start - end)
            sizes += filter(None, (size - size % multiple, size % multiple))
            start = end
    return np.array(sizes)


def _small_sizes(capacity: Indices, most: Indices | None, multiple: int) -> Indices:
    """For each item, the size of a batch that starts with it; `_SMALL` for that size or more."""
    count = len(capacity)
    clipped = np.zeros(count + _SMALL, np.uint8)  # the zeros end the last batch
    np.minimum(capacity, _SMALL, out=clipped[:count], casting="unsafe")
    sizes = np.ones(count, np.uint8)
    for block in blocks(count, 4 * BLOCK):
        room = clipped[block].copy()
        if most is not None:
            np.minimum(room, most[block], out=room, casting="unsafe")
        # Offer every batch its next item, until none takes it.
        for size in range(1, _SMALL):
            np.minimum(room, clipped[block.start + size : block.stop + size], out=room)
            grows = room > size
            if not grows.any():
                break
            sizes[block] += grows.view(np.uint8)
    if multiple > 1:
        beyond = sizes % np.int64(multiple) * (sizes > multiple) * (sizes < _SMALL)
        sizes -= beyond.astype(np.uint8)
    return sizes


def _large_size(capacity: Indices, multiple: int) -> int:
    """The size of the batch that starts with the first item, searched in ever larger windows."""
    window = 4 * _SMALL
    while True:
        room = np.minimum.accumulate(capacity[:window])
        size = int(np.count_nonzero(room > np.arange(len(room))))
        if size < window:
            return size - size % multiple if size > multiple else size
        window *= 4
