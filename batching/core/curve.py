"""One number to sort by, for items with several lengths."""

from __future__ import annotations

import numpy as np

from .arrays import Floats, Indices, columns, total


def sort_key(lengths: Floats) -> Floats:
    """The lengths themselves; for rows of them, the distance along a path through all rows.

    The path follows a Hilbert curve, so items that are near on it are near in every column,
    at any scale. Any strategy that groups by this key therefore pads all columns little.
    """
    if lengths.ndim == 1:
        return lengths
    # Padding is a share of a column's volume, so each column counts relative to its mean.
    points = np.stack([c / (total(c) / len(c) or 1.0) for c in columns(lengths)])
    points -= points.min(axis=1, keepdims=True)

    # Put the points on a grid whose cells an int64 can number, and walk through them.
    bits = max(1, min(16, 62 // len(points)))
    grid = (points * (((1 << bits) - 1) / (points.max() or 1.0))).astype(np.int32)
    path = _hilbert(grid, bits).argsort(kind="stable")
    key = np.zeros(len(path))
    key[path[1:]] = np.abs(np.diff(points[:, path])).max(axis=0).cumsum()
    return key


def _hilbert(grid: Indices, bits: int) -> Indices:
    """Each point's number on the curve, by Skilling's method (AIP Conf. Proc. 707, 2004)."""
    # From the coarsest level down, undo the reflections and rotations of each sub-square.
    for bit in range(bits - 1, 0, -1):
        below = (1 << bit) - 1
        for axis in grid:
            high = (axis >> bit & 1).astype(bool)
            swap = np.where(high, 0, (grid[0] ^ axis) & below)
            grid[0] ^= np.where(high, below, swap)
            axis ^= swap
    # Interleave the axes' bits.
    number = np.zeros(grid.shape[1], np.int64)
    for bit in range(bits - 1, -1, -1):
        for axis in grid:
            number = number << 1 | (number ^ axis >> bit) & 1  # undoes the Gray code
    return number
