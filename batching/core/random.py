"""Random numbers that stay the same in every NumPy version."""

from __future__ import annotations

import numpy as np

from .arrays import Floats, Indices, blocks, index_type, low_bits


class RandomSource:
    """The stable source of randomness that an ordering function is handed.

    NumPy may change what ``Generator`` methods return, but not a bit generator's raw
    output, so everything here is made from that.
    """

    def __init__(self, seed: int, *stream: int) -> None:
        self._bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=stream))

    def uniform(self, count: int) -> Floats:
        """``count`` floats from 0 up to, but not including, 1."""
        return (self._bits.random_raw(count) >> np.uint64(11)) / float(1 << 53)

    def permutation(self, count: int) -> Indices:
        """The numbers below ``count`` in random order."""
        return self._shuffled(None, int(count), int(count))

    def shuffled(self, indices: Indices) -> Indices:
        """An array of indices in random order."""
        indices = np.asarray(indices)
        if indices.dtype.kind not in "iu" or indices.min(initial=0) < 0:
            raise TypeError("shuffled takes indices; for other values, index with a permutation")
        return self._shuffled(indices, len(indices), int(indices.max(initial=0)) + 1)

    def _shuffled(self, indices: Indices | None, count: int, bound: int) -> Indices:
        # Random high bits over each index: sorting these is a shuffle, with no ties to break.
        mask = low_bits(bound)
        keys = self._bits.random_raw(count)
        for block in blocks(count):
            low = np.arange(block.start, block.stop) if indices is None else indices[block]
            keys[block] &= ~mask
            keys[block] |= low.astype(np.int64, copy=False).view(np.uint64)
        keys.sort()
        keys &= mask
        return keys.view(np.int64).astype(index_type(bound), copy=False)
