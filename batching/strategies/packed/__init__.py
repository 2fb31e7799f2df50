"""Fill rows of one length with random items, and close each gap with items found by length."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import pairs
from ...core.arrays import Indices
from ...core.batches import Batches
from ...core.checks import check_number
from ...core.cost import Cost
from ...core.items import Items
from ...core.plan import Plan
from ...core.random import RandomSource
from ...core.sampler import BatchSampler
from ...core.strategy import Strategy
from .rows import PackedRows

_GRID_BITS = 16  # lengths are packed as whole numbers, of which a row has fewer than 2 ** this
_LOOK = 10  # the items that are tried for a gap, before the longest that fits is taken


@dataclass(frozen=True)
class _Packed(Strategy):
    name = "packed"
    spare = 4000
    row_length: float | None = None
    gap: float = 0.0

    @property
    def features(self) -> set[str]:
        return super().features | {pairs.PACKED}

    def cost_for(self, items: Items) -> Cost:
        cost = items.cost
        budget = cost.budget()
        if (self.row_length or 0) > budget.limit:
            raise ValueError(f"a budget of {budget.limit:g} holds no row of {self.row_length:g}")
        return PackedRows(cost.batch_size, cost.budgets, self.row_length or budget.limit, self.gap)

    def batches(self, items: Items, random: RandomSource) -> Batches:
        ((lengths, room),) = items.cost.sums(items.lengths)
        scale = _GRID_BITS - int(np.frexp(room)[1])
        scale = scale if room % 1 or (lengths % 1).any() else min(scale, 0)
        room = int(np.ldexp(room, scale))
        sizes = np.minimum(np.ceil(np.ldexp(lengths, scale)), room).astype(np.int64)
        rows = _pack(sizes, room, int(items.cutter.capacity[0]), random)
        return items.cut(rows.take(random.permutation(len(rows))).indices)


def _pack(sizes: Indices, room: int, most: int, random: RandomSource) -> Plan:
    """Rows of at most ``most`` items whose ``sizes`` add up to at most ``room``."""
    # Only sizes are packed here. Which item of a size goes where is drawn at the end.
    shuffled, middle = sizes[random.permutation(len(sizes))], int(np.median(sizes))
    long = shuffled > room // 2  # they start rows, while mates are plenty
    starters, queue = np.sort(shuffled[long]).tolist(), deque(shuffled[~long].tolist())
    left = np.bincount(sizes, minlength=room + 1).tolist()
    early = [0] * (room + 1)  # for each size, the waiting entries that a gap has already taken
    stock, placed, ends = np.unique(sizes).tolist(), list[int](), list[int]()
    place, draw, wide = placed.append, queue.popleft, middle + middle // 2

    def take_out_of_turn(size: int) -> None:
        left[size] -= 1
        early[size] += 1
        place(size)

    while len(placed) < len(sizes):
        free, passed, full = room, list[int](), len(placed) + most
        while starters and free == room:
            if early[size := starters.pop()]:
                early[size] -= 1
            else:
                left[size] -= 1
                place(size)
                free -= size
        while queue and len(passed) < _LOOK and len(placed) < full:
            if early[size := draw()]:
                early[size] -= 1
            elif (rest := free - size) >= wide or not rest or free == room:
                left[size] -= 1
                place(size)
                if not (free := rest):
                    break
            elif rest > 0 and left[rest] > (rest == size) and len(placed) + 2 <= full:
                left[size] -= 1
                place(size)
                take_out_of_turn(rest)
                free = 0
                break
            else:
                passed.append(size)
        queue.extendleft(reversed(passed))
        while len(placed) < full and (fitting := bisect_right(stock, free)):
            if left[size := stock[fitting - 1]]:
                take_out_of_turn(size)
                free -= size
            else:
                del stock[fitting - 1]
        ends.append(len(placed))
    indices, lots = np.empty(len(sizes), np.int64), random.permutation(len(sizes))
    slots, by_size = (
        x.astype(np.uint16).argsort(kind="stable") for x in (np.array(placed), sizes[lots])
    )
    indices[slots] = lots[by_size]
    return Plan(indices, np.array([0, *ends]))


class PackedBatchSampler(BatchSampler):
    """Items end to end in rows of one length, for models that take packed sequences.

    It packs anew each epoch, and cuts or drops no item. A batch is a flat list of indices, row
    after row, which ``pack_collate`` or a `Loader` turns into ``budget // row_length`` rows. Takes
    the options of `BatchSampler`, and:

    Args:
        budget: The room in a batch, in the unit of the lengths. The ``quadratic`` of a `Budget`
            only balances the ranks.
        row_length: The room in one row. By default a batch is one row.
        gap: What stays empty between two items of a row, such as a pause between utterances.

    >>> lengths = [5, 3, 2, 6, 4, 4]
    >>> [sum(lengths[i] for i in batch) for batch in PackedBatchSampler(lengths, budget=8)]
    [8, 8, 8]
    """

    def __init__(
        self,
        lengths: Any,
        budget: Any = None,
        row_length: float | None = None,
        *,
        gap: float = 0.0,
        **options: Any,
    ) -> None:
        row_length = None if row_length is None else check_number("row_length", row_length)
        strategy = _Packed(row_length, check_number("gap", gap, zero=True))
        super().__init__(lengths, strategy, budget=budget, **options)
