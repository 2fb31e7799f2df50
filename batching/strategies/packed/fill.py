"""Filling rows with random items, and closing each row's gap with items found by size."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque

import numpy as np

from ...core.arrays import Indices
from ...core.plan import Plan
from ...core.random import RandomSource

_LOOK = 10  # the items that are tried for a gap, before the longest that fits is taken


def fill_rows(sizes: Indices, room: int, most: int, random: RandomSource) -> Plan:
    """Rows of up to ``most`` items, whose ``sizes`` add up to at most ``room`` (below 2 ** 16)."""
    # Only sizes are packed. Which item of a size goes where is drawn afterwards.
    placed, ends = _pack_sizes(sizes[random.permutation(len(sizes))], room, most)
    shuffled = random.permutation(len(sizes))
    positions_by_size = np.array(placed).astype(np.uint16).argsort(kind="stable")
    items_by_size = shuffled[sizes[shuffled].astype(np.uint16).argsort(kind="stable")]
    indices = np.empty(len(sizes), np.int64)
    indices[positions_by_size] = items_by_size
    return Plan(indices, np.array([0, *ends]))


def _pack_sizes(sizes: Indices, room: int, most: int) -> tuple[list[int], list[int]]:
    """The sizes, row after row, and where each row ends. It is one function for speed."""
    is_long = sizes > room // 2
    long_ones = np.sort(sizes[is_long]).tolist()
    queue = deque(sizes[~is_long].tolist())
    stock = np.unique(sizes).tolist()
    left = np.bincount(sizes, minlength=room + 1).tolist()  # of each size, the items not placed
    taken_early = [0] * (room + 1)  # of each size, the waiting entries that a gap has taken
    median = int(np.median(sizes))
    easy_gap = median + median // 2  # most items fit a gap this wide

    placed: list[int] = []
    ends: list[int] = []
    place = placed.append
    draw = queue.popleft

    def take_out_of_turn(size: int) -> None:
        left[size] -= 1
        taken_early[size] += 1
        place(size)

    while len(placed) < len(sizes):
        free = room
        full = len(placed) + most

        # Long items start the rows, the longest first, while there are plenty to go with them.
        while long_ones and free == room:
            size = long_ones.pop()
            if taken_early[size]:
                taken_early[size] -= 1
            else:
                left[size] -= 1
                place(size)
                free -= size

        # Take items in their random order, if they leave no gap, an easy one, or one with a match.
        passed: list[int] = []
        while queue and len(passed) < _LOOK and len(placed) < full:
            size = draw()
            gap = free - size
            if taken_early[size]:
                taken_early[size] -= 1
            elif gap >= easy_gap or not gap or free == room:
                left[size] -= 1
                place(size)
                free = gap
                if not free:
                    break
            elif gap > 0 and left[gap] > (gap == size) and len(placed) + 2 <= full:
                left[size] -= 1
                place(size)
                take_out_of_turn(gap)
                free = 0
                break
            else:
                passed.append(size)
        queue.extendleft(reversed(passed))

        # Close what is left with the longest items that fit.
        while len(placed) < full and (fitting := bisect_right(stock, free)):
            size = stock[fitting - 1]
            if left[size]:
                take_out_of_turn(size)
                free -= size
            else:
                del stock[fitting - 1]
        ends.append(len(placed))
    return placed, ends
