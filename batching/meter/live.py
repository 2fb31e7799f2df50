"""Measuring inside a training loop."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.arrays import Indices, offsets_of
from ..core.checks import as_lengths, check_int, check_number
from ..core.plan import Plan
from .measurement import Measurement, Sources, Tally, summarise
from .offline import as_plan

_REMEMBERED = 4  # epochs that a live meter compares; each takes an index array


class PaddingMeter:
    """Measures the batches of a running epoch.

    Args:
        lengths: The corpus's lengths, which `update_items` needs.
        world_size: Take the updates as those of all ranks, step by step and rank by rank.
        sources: One label an item, to get the volume drawn from each.

    >>> meter = PaddingMeter()
    >>> meter.update([3, 5])
    >>> meter.as_dict()["batching/padding"]
    0.2
    """

    def __init__(self, lengths: Any = None, *, world_size: int = 1, sources: Any = None) -> None:
        if lengths is None and sources is not None:
            raise ValueError("sources needs the corpus's lengths too")
        self._lengths = None if lengths is None else as_lengths(lengths)
        self._world_size = check_int("world_size", world_size)
        self._sources = None if self._lengths is None else Sources.of(sources, self._lengths)
        self._past: list[Plan] = []
        self._start()

    def _start(self) -> None:
        self._sizes: list[int] = []
        self._real: Any = 0.0
        self._longest: list[Any] = []
        self._indices: list[Indices] = []

    def update(self, lengths: Any, padded_to: float | None = None) -> None:
        """Count a batch by its items' lengths, padded to the longest or to ``padded_to``."""
        rows = as_lengths(lengths)
        rows = rows.reshape(len(rows), -1)
        longest = rows.max(axis=0)
        if padded_to is not None:
            if check_number("padded_to", padded_to, zero=True) < longest[0]:
                raise ValueError(f"padded_to is {padded_to}, but an item has length {longest[0]:g}")
            longest[0] = padded_to
        self._sizes.append(len(rows))
        self._real = self._real + rows.sum(axis=0)
        self._longest.append(longest)

    def update_items(self, indices: Any, padded_to: float | None = None) -> None:
        """Count a batch by its indices, which also gives coverage and the repeat rate."""
        if self._lengths is None:
            raise ValueError("update_items needs the corpus's lengths: PaddingMeter(lengths)")
        batch = as_plan([indices], len(self._lengths), len(self._sizes)).indices
        self.update(self._lengths[batch], padded_to)
        self._indices.append(batch)

    def next_epoch(self) -> None:
        """Start counting anew. The last few epochs are remembered for the repeat rate."""
        if plan := self._plan():
            self._past = [*self._past, plan][1 - _REMEMBERED :]
        self._start()

    def result(self) -> Measurement:
        """The figures of this epoch so far."""
        longest = np.array(self._longest).reshape(len(self._sizes), np.size(self._real))
        epoch = Tally(np.array(self._sizes, int), np.atleast_1d(self._real), longest, self._plan())
        count = 0 if self._lengths is None else len(self._lengths)
        return summarise([epoch], count, self._world_size, self._sources, self._past)

    def as_dict(self, prefix: str = "batching/") -> dict[str, float]:
        """`result` as a flat dict of numbers for any logger."""
        return self.result().as_dict(prefix)

    def _plan(self) -> Plan | None:
        if not self._indices or len(self._indices) < len(self._sizes):
            return None
        return Plan(np.concatenate(self._indices), offsets_of(self._sizes))
