"""The bucket boundaries that pad least, by dynamic programming."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...core.arrays import total
from ...core.items import Items

_EXACT = 1024  # up to this many distinct lengths, every one is a candidate


def best_boundaries(
    items: Items, most: int, fill: bool = False
) -> Iterator[tuple[tuple[float, ...], float]]:
    """For 1, 2, 3, ... buckets, the boundaries and the padding if all is padded to them.

    With ``fill``, empty rows that fill each bucket's last batch count too.
    """
    keys = np.sort(items.key)
    last = np.append(keys[1:] != keys[:-1], True)
    if np.count_nonzero(last) <= max(_EXACT, 2 * most):
        ends = np.flatnonzero(last) + 1
    else:  # candidates that are evenly spread by count and by length, for the sake of the tail
        steps = np.arange(1, (grid := max(192, 2 * most)) + 1)
        by_length = keys[0] + (keys[-1] - keys[0]) * steps / grid
        marks = np.concatenate([keys[steps * len(keys) // grid - 1], by_length])
        ends = np.unique(keys.searchsorted(marks, "right"))
    tops, real = keys[ends - 1], total(keys)
    del keys, last
    # volume[j, i]: of a bucket that starts after candidate i and ends with candidate j
    rows = (
        np.minimum(items.cost.capacity(tops).astype(np.int64), len(items))
        if fill
        else np.ones(len(tops), int)
    )
    volume = -((ends - ends[:, None]) // rows[:, None]) * (rows * tops)[:, None]
    volume[ends[:, None] <= ends] = np.inf
    best = -(-ends // rows) * (rows * tops)
    choices: list[np.ndarray] = []
    for _ in ends:
        found, end = [], len(ends) - 1
        for choice in reversed(choices):
            end = choice[end]
            found.append(float(tops[end]))
        yield tuple(reversed(found)), 1 - real / best[-1] if best[-1] else 0.0
        candidates = volume + best
        choices.append(candidates.argmin(axis=1))
        best = candidates[np.arange(len(ends)), choices[-1]]
