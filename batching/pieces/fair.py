"""How `Mix` draws, so that every item and every source gets its share over any run of epochs."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.arrays import Floats, Indices, blocks, offsets_of, ranks_in_runs
from ..core.items import Items
from ..core.random import RandomSource
from ..core.selection import EMPTY, Selection


class FairDraw(Selection):
    """Draws from each source as from an endless queue of its items, a stretch each epoch.

    A source of n items has three kinds of places. Whole passes hold the same items always. Then
    come k places, each for about n / k neighbours in length: item i stands at i * k mod n in the
    queue, so any k in a row are spread evenly. What is left of all sources' shares takes turns in
    shared places.

    Args:
        items: What to draw from.
        sources: For each of them, the number of its source.
        draws: For each source, its mean number of draws in an epoch.
        random: Picks where the queues start.
    """

    varies = True

    def __init__(self, items: Items, sources: Indices, draws: Floats, random: RandomSource) -> None:
        order = replace(items).by_group_and_length[0]  # a copy, whose sorted order is not kept
        self._order = order = order[sources[order].argsort(kind="stable")]
        self._sizes = sizes = np.bincount(sources, minlength=len(draws))
        self._starts, draws = offsets_of(sizes)[:-1], _snapped(draws)
        self._passes = (draws // np.maximum(sizes, 1)).astype(np.int64)
        beyond = draws - self._passes * sizes
        self._even, self._strides = _strides(beyond.astype(np.int64), sizes)
        self._phases = (random.uniform(len(sizes)) * sizes).astype(np.int64)
        self.method = 2 if beyond.any() or self._passes.max() > 1 else 1
        items = replace(items, repeats=items.labels is None and self.method > 1)
        self.items = self.drawable = items
        if not draws.all():
            self.drawable = items.take(np.flatnonzero(draws[sources]))
        self._set_places(beyond - self._even, random)

    def _set_places(self, rest: Floats, random: RandomSource) -> None:
        order, sharing = self._order, np.flatnonzero(rest)
        # Each range of the order that a place draws from: a stretch for an even place, and the
        # whole source for each of those that share one.
        firsts = self._even_places(np.zeros_like(self._sizes)), self._starts[sharing]
        lasts = self._even_places(self._sizes - 1), (self._starts + self._sizes - 1)[sharing]
        lengths = self.items.lengths[np.append(order, 0)]
        even, shared = (_range_maxima(lengths, *ends) for ends in zip(firsts, lasts, strict=True))
        del lengths
        groups = self.items.groups
        groups = np.broadcast_to(0, len(order)) if groups is None else groups[order]
        low, high = groups[firsts[1]], groups[lasts[1]]
        alike = np.lexsort(
            (
                shared.reshape(len(sharing), -1)[:, 0] if len(sharing) else low,
                high,
                low,
                rest[sharing] % 1 > 0,
            )
        )
        self._sharing, self._turns = sharing[alike], _Turns(rest[sharing[alike]], random)
        members, edges = alike[self._turns.owners], self._turns.edges[:-1]
        examples = np.concatenate([self._whole(), order[lasts[0]], order[lasts[1][members[edges]]]])
        self.ceilings = self.items.take(examples)
        start, middle = len(examples) - len(edges) - len(even), len(examples) - len(edges)
        self.ceilings.lengths[start:middle] = even
        self.ceilings.lengths[middle:] = np.maximum.reduceat(shared[members], edges)
        if self.ceilings.groups is not None:
            mixed = np.zeros(len(examples), bool)
            mixed[start:middle] = groups[firsts[0]] != groups[lasts[0]]
            lowest = np.minimum.reduceat(low[members], edges)
            mixed[middle:] = lowest != np.maximum.reduceat(high[members], edges)
            apart = np.where(mixed, -mixed.cumsum(), self.ceilings.groups)
            self.ceilings = replace(self.ceilings, groups=apart)
        self.certain = self.ceilings.take(slice(len(examples) - self._turns.has_gap))

    def draw(self, epoch: int) -> Indices:
        """For each place, the position of its item in `items`, or `EMPTY`."""
        before, chosen = self._turns.at(epoch)
        heads = self._phases + epoch * self._even + self._even  # where the even places' draws end
        heads[self._sharing] += before
        even = self._order[self._even_places((heads - 1) % np.maximum(self._sizes, 1))]
        sources = self._sharing[chosen[chosen != EMPTY]]
        queued = (heads[sources] + ranks_in_runs(sources)) % self._sizes[sources]
        shared = np.full(len(chosen), EMPTY, even.dtype)
        places = queued * self._strides[sources] % self._sizes[sources]
        shared[chosen != EMPTY] = self._order[self._starts[sources] + places]
        return np.concatenate([self._whole(), even, shared])

    def _whole(self) -> Indices:
        passes = self._passes.astype(np.min_scalar_type(self._passes.max()))
        return np.repeat(self._order, np.repeat(passes, self._sizes))

    def _even_places(self, shifts: Indices) -> Indices:
        """Where in the order each even place is, when its source's queue stands at ``shifts``."""
        offsets = offsets_of(self._even)
        found = np.empty(offsets[-1], self._order.dtype)
        for block in blocks(len(found)):
            places = np.arange(block.start, block.stop)
            source = offsets.searchsorted(places, "right") - 1
            scaled = (places - offsets[source]) * self._sizes[source] + shifts[source]
            found[block] = self._starts[source] + scaled // self._even[source]
        return found


class _Turns:
    """Places that each go to one owner an epoch, so that owners get their ``shares`` of places.

    The shares lie end to end, and whole numbers cut them into places and those into parts. Each
    place divides its epochs between its two halves by their weights, and so on down to the parts.
    """

    def __init__(self, shares: Floats, random: RandomSource) -> None:
        ends = _snapped(shares.cumsum())
        count = math.ceil(ends[-1]) if len(ends) else 0
        self._cuts = np.union1d(ends, np.arange(count + 1))
        self._count, self.has_gap = len(shares), bool(count and count > ends[-1])
        self.owners = np.minimum(ends.searchsorted(self._cuts[:-1], "right"), len(shares) - 1)
        self.edges = self._cuts.searchsorted(np.arange(count + 1))
        self._phases = (random.uniform(count) * (1 << 20)).astype(np.int64)

    def at(self, epoch: int) -> tuple[Indices, Indices]:
        """Each owner's number of turns before this epoch, and each place's owner or `EMPTY`."""
        cuts, low, high = self._cuts, self.edges[:-1], self.edges[1:]
        turns = self._phases[:, None] + [epoch, epoch + 1]
        parts = np.zeros((len(self.owners), 2), np.int64)
        while len(low):
            single = high - low == 1
            parts[low[single]] = turns[single]
            low, high, turns = low[~single], high[~single], turns[~single]
            middle = cuts.searchsorted((cuts[low] + cuts[high]) / 2).clip(low + 1, high - 1)
            share = (cuts[middle] - cuts[low]) / (cuts[high] - cuts[low])
            left = np.floor(turns * share[:, None] + 0.5).astype(np.int64)
            low, high = np.stack([low, middle], 1).ravel(), np.stack([middle, high], 1).ravel()
            turns = np.stack([left, turns - left], 1).reshape(-1, 2)
        chosen = self.owners[parts[:, 1] > parts[:, 0]]
        if self.has_gap:
            chosen[-1], parts[-1] = EMPTY if parts[-1, 1] > parts[-1, 0] else chosen[-1], 0
        return np.bincount(self.owners, parts[:, 0], self._count).astype(np.int64), chosen


def _snapped(values: Floats) -> Floats:
    """With those that are whole numbers but for rounding made so."""
    return np.where(np.abs(values - values.round()) <= 1e-11 * values, values.round(), values)


def _strides(wanted: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """For each source, the largest k up to ``wanted`` with an inverse mod its size; and that."""
    even, strides = wanted.copy(), np.ones_like(sizes)
    while (unfit := (np.gcd(even, sizes) > 1) & (even > 0)).any():
        even -= unfit
    for source in np.flatnonzero(even > 1).tolist():
        strides[source] = pow(int(even[source]), -1, int(sizes[source]))
    return even, strides


def _range_maxima(values: Floats, firsts: Indices, lasts: Indices) -> Any:
    """The maximum of each range. ``values`` has one entry more than any range takes."""
    found = np.empty((len(firsts), *values.shape[1:]))
    for block in blocks(len(firsts)):
        ends = np.stack([firsts[block], lasts[block] + 1], axis=1).ravel()
        found[block] = np.maximum.reduceat(values[: ends.max() + 1], ends)[::2]
    return found
