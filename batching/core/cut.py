"""The sizes of batches that are filled one after another, each as far as its limits allow."""

from __future__ import annotations

from operator import sub

import numpy as np

from .arrays import BLOCK, Indices, blocks

_SMALL = 128  # batches below this size are found for all starts at once, larger ones singly


def sizes_by_capacity(capacity: Indices) -> Indices:
    """For items that each allow at most their ``capacity`` of items in their batch."""
    count = len(capacity)
    clipped = np.zeros(count + _SMALL, np.uint8)  # the zeros end the last batch
    np.minimum(capacity, _SMALL, out=clipped[:count], casting="unsafe")
    fits = np.ones(count, np.uint8)  # the size of a batch that starts here
    for block in blocks(count, 4 * BLOCK):
        room = clipped[block].copy()
        for size in range(1, _SMALL):
            np.minimum(room, clipped[block.start + size : block.stop + size], out=room)
            if not (grows := room > size).any():
                break
            fits[block] += grows.view(np.uint8)
    sizes, start, fit = [], 0, fits.data
    while start < count:
        size = fit[start]
        if size == _SMALL:
            size = _large_batch(capacity[start:])
        sizes.append(size)
        start += size
    return np.array(sizes)


def _large_batch(capacity: Indices) -> int:
    window = 4 * _SMALL
    while True:
        room = np.minimum.accumulate(capacity[:window])
        if (size := np.count_nonzero(room > np.arange(len(room)))) < window:
            return int(size)
        window *= 4


def sizes_by_sum(capacity: Indices, costs: list[Indices], limits: list[int]) -> Indices:
    """The same, where each column of whole ``costs`` must also add up to at most its limit."""
    sizes, size, room, left = [], 0, len(capacity), limits
    for block in blocks(len(capacity)):
        rows = zip(*(column[block].tolist() for column in costs), strict=True)
        for allowed, cost in zip(capacity[block].tolist(), rows, strict=True):
            size, room, left = size + 1, min(room, allowed), list(map(sub, left, cost))
            if size > room or min(left) < 0:
                sizes.append(size - 1)
                size, room, left = 1, allowed, list(map(sub, limits, cost))
    return np.array([*sizes, size])
