"""Cutting and parting in one pass: an item whose label its batch has waits for a later batch."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ...core.arrays import Indices, offsets_of
from ...core.cut import Cutter
from ...core.plan import Plan

# Under a budget, a batch looks no further once this many times its size are waiting behind it.
_BACKLOG = 4
_SMALLEST = 4  # a batch that has just begun counts as this large
_FIRST = np.zeros(1, np.int64)


def sweep(order: Indices, labels: Indices, cutter: Cutter) -> Plan:
    """Batches with distinct labels, as positions in ``order``. A packed batch gets one row."""
    queue = _Queue(labels[order])
    if cutter.fixed_size:
        batches = list(_of_fixed_size(queue, cutter.fixed_size))
    else:
        batches = list(_under_a_budget(queue, order, cutter))
    return Plan(np.concatenate(batches), offsets_of([len(batch) for batch in batches]))


class _Queue:
    """The items that are left, of which only each label's first is on offer.

    Attributes:
        offered: A heap of those items' positions.
        successors: For each position, the next with the same label, or -1.
        left: For each position, the number of items with its label from there on.
    """

    def __init__(self, labels: Indices) -> None:
        by_label = labels.argsort(kind="stable")
        is_last = np.append(np.diff(labels[by_label]) != 0, True)
        ends = np.flatnonzero(is_last) + 1
        successors = np.empty(len(labels), np.int64)
        successors[by_label] = np.where(is_last, -1, np.roll(by_label, -1))
        left = np.empty(len(labels), np.int64)
        left[by_label] = np.repeat(ends, np.diff(ends, prepend=0)) - np.arange(len(labels))
        self.offered: list[int] = np.sort(by_label[np.append(0, ends[:-1])]).tolist()
        self.successors: list[int] = successors.tolist()
        self.left: list[int] = left.tolist()

    def offer_next(self, batch: list[int]) -> None:
        """Once a batch is closed, offer the next item of each of its labels."""
        for position in batch:
            if self.successors[position] >= 0:
                heapq.heappush(self.offered, self.successors[position])


def _of_fixed_size(queue: _Queue, size: int) -> Iterator[list[int]]:
    """The fewest batches that there can be, with sizes that differ by at most one."""
    items_left = len(queue.left)
    most_of_a_label = max(queue.left)
    by_items_left = defaultdict(list)
    for position, count in enumerate(queue.left):
        by_items_left[count].append(position)
    placed = bytearray(items_left)

    for batches_left in range(max(-(-items_left // size), most_of_a_label), 0, -1):
        # A label with an item for each batch that is left cannot wait for its turn.
        batch = [position for position in by_items_left[batches_left] if not placed[position]]
        for position in batch:
            placed[position] = True
        wanted = -(-items_left // batches_left)
        while len(batch) < wanted:
            position = heapq.heappop(queue.offered)
            if not placed[position]:
                placed[position] = True
                batch.append(position)
        items_left -= wanted
        queue.offer_next(batch)
        yield batch


def _under_a_budget(queue: _Queue, order: Indices, cutter: Cutter) -> Iterator[list[int]]:
    """Batches that end at the limits, or where further labels are too far ahead in the order."""
    capacity = cutter.capacity[order].tolist()
    units = [each.units[order].tolist() for each in cutter.sums]
    items_placed = 0
    while queue.offered:
        batch: list[int] = []
        most = len(order)
        room = [each.limit for each in cutter.sums]
        while queue.offered:
            position = queue.offered[0]
            most = min(most, capacity[position])
            fits = len(batch) < most
            for number, costs in enumerate(units):
                room[number] -= costs[position]
                fits &= room[number] >= 0
            if fits and batch and cutter.joint:
                longest = cutter.joint.longest_in(order[[*batch, position]], _FIRST)
                fits = cutter.joint.holds(len(batch) + 1, longest)[0]
            # Every item that is passed over must wait, and will be padded to a later one's length.
            waiting = position - items_placed - len(batch)
            if batch and (not fits or waiting > _BACKLOG * max(len(batch), _SMALLEST)):
                break
            batch.append(heapq.heappop(queue.offered))

        while len(batch) > cutter.multiple and len(batch) % cutter.multiple:
            heapq.heappush(queue.offered, batch.pop())
        items_placed += len(batch)
        queue.offer_next(batch)
        yield batch
