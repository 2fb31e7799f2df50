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
from .apart.labels import Copies

_ROUNDING_ERROR = 1e-11
_PHASES = 1 << 20  # a shared slot starts as if up to this many epochs had passed


class FairDraw(Selection):
    """Draws from each source as from an endless queue of its items, the next few in each epoch.

    A source of n items fills three kinds of slots:

    1. *Whole passes* over the source, whose slots always hold the same items.
    2. k *even slots*, each for about n / k neighbours in length. Item i stands at i * k mod n in
       the queue, so any k items in a row are spread evenly over the lengths.
    3. *Shared slots*, in which the sources take turns with what is left of their shares.

    Args:
        items: What to draw from.
        sources: For each of them, the number of its source.
        draws: For each source, its mean number of draws in an epoch.
        random: Picks where the queues start.
    """

    varies = True

    def __init__(self, items: Items, sources: Indices, draws: Floats, random: RandomSource) -> None:
        # Line the items up by source, group and length.
        order = replace(items).by_group_and_length[0]  # of a copy, whose cache is not kept
        self._order = order[sources[order].argsort(kind="stable")]
        del order
        self._sizes = np.bincount(sources, minlength=len(draws))
        self._starts = offsets_of(self._sizes)[:-1]

        # Split each source's draws among the three kinds of slots.
        draws = _snapped(draws)
        self._passes = (draws // np.maximum(self._sizes, 1)).astype(np.int64)
        beyond_passes = draws - self._passes * self._sizes
        self._even, self._strides = _strides(beyond_passes.astype(np.int64), self._sizes)
        self._phases = (random.uniform(len(draws)) * self._sizes).astype(np.int64)

        may_repeat = beyond_passes.any() or self._passes.max() > 1
        if may_repeat and not items.apart.active:
            items = replace(items, apart=Copies())
        self.items = self.drawable = items
        if not draws.all():
            self.drawable = items.take(np.flatnonzero(draws[sources]))
        self._set_slots(beyond_passes - self._even, random)

    def _set_slots(self, shares: Floats, random: RandomSource) -> None:
        """Lay out the slots, where the sources have these ``shares`` of the shared ones."""
        order = self._order
        groups = self.items.groups
        groups = np.broadcast_to(0, len(order)) if groups is None else groups[order]

        # An even slot draws from a short range of the order, and a shared one from whole sources.
        even_firsts = self._even_positions(np.zeros_like(self._sizes))
        even_lasts = self._even_positions(self._sizes - 1)
        sharing = np.flatnonzero(shares)
        source_firsts = self._starts[sharing]
        source_lasts = source_firsts + self._sizes[sharing] - 1
        lengths = self.items.lengths[np.append(order, 0)]
        even_longest = _range_maxima(lengths, even_firsts, even_lasts)
        source_longest = _range_maxima(lengths, source_firsts, source_lasts)
        del lengths

        # Let sources that are alike share slots, which keeps the bounds tight. Whole numbers of
        # slots come first, as they need no partner.
        low_groups = groups[source_firsts]
        high_groups = groups[source_lasts]
        first_column = source_longest if source_longest.ndim == 1 else source_longest[:, 0]
        alike = np.lexsort((first_column, high_groups, low_groups, shares[sharing] % 1 > 0))
        self._sharing = sharing[alike]
        self._shared = _SharedSlots(shares[self._sharing], random)
        owners = alike[self._shared.owners]  # slot after slot, as indices into `sharing`
        edges = self._shared.edges[:-1]

        # Each slot is like one of its items, and as long as the longest.
        examples = np.concatenate(
            [self._whole_passes(), order[even_lasts], order[source_lasts[owners[edges]]]]
        )
        shared = slice(len(examples) - len(edges), None)
        even = slice(shared.start - len(even_lasts), shared.start)
        self.slots = self.items.take(examples)
        self.slots.lengths[even] = even_longest
        self.slots.lengths[shared] = np.maximum.reduceat(source_longest[owners], edges)

        # A slot that several groups can take gets a negative group of its own.
        if self.slots.groups is not None:
            mixed = np.zeros(len(examples), bool)
            mixed[even] = groups[even_firsts] != groups[even_lasts]
            lowest = np.minimum.reduceat(low_groups[owners], edges)
            mixed[shared] = lowest != np.maximum.reduceat(high_groups[owners], edges)
            slot_groups = np.where(mixed, -mixed.cumsum(), self.slots.groups)
            self.slots = replace(self.slots, groups=slot_groups)

        self.always_filled = np.ones(len(examples), bool)
        self.always_filled[-1] = not self._shared.has_gap

    def draw(self, epoch: int) -> Indices:
        """For each slot, the position of its item in `items`, or `EMPTY`."""
        earlier_turns, owners = self._shared.at(epoch)
        # Where each source's queue stands once this epoch's even slots have drawn.
        heads = self._phases + (epoch + 1) * self._even
        heads[self._sharing] += earlier_turns
        even = self._order[self._even_positions((heads - 1) % np.maximum(self._sizes, 1))]

        # The shared slots take the next items of their owners' queues.
        filled = owners != EMPTY
        sources = self._sharing[owners[filled]]
        in_queue = (heads[sources] + ranks_in_runs(sources)) % self._sizes[sources]
        in_source = in_queue * self._strides[sources] % self._sizes[sources]
        shared = np.full(len(owners), EMPTY, even.dtype)
        shared[filled] = self._order[self._starts[sources] + in_source]
        return np.concatenate([self._whole_passes(), even, shared])

    def _whole_passes(self) -> Indices:
        passes = self._passes.astype(np.min_scalar_type(self._passes.max()))
        return np.repeat(self._order, np.repeat(passes, self._sizes))

    def _even_positions(self, shifts: Indices) -> Indices:
        """Where in the order each even slot is, when its source's queue stands at ``shifts``."""
        offsets = offsets_of(self._even)
        positions = np.empty(offsets[-1], self._order.dtype)
        for block in blocks(len(positions)):
            slots = np.arange(block.start, block.stop)
            source = offsets.searchsorted(slots, "right") - 1
            scaled = (slots - offsets[source]) * self._sizes[source] + shifts[source]
            positions[block] = self._starts[source] + scaled // self._even[source]
        return positions


class _SharedSlots:
    """Slots that each go to one source an epoch, so that the sources get their ``shares``.

    Lay the sources' fractional draws along a line. Each unit interval is one slot, shared by the
    sources that overlap it in proportion to their overlap. Such an overlap is a *segment*.

    Attributes:
        owners: The source of each segment.
        edges: The first segment of each slot, and the number of segments.
        has_gap: Whether the shares leave the last slot empty in some epochs.
    """

    def __init__(self, shares: Floats, random: RandomSource) -> None:
        ends = _snapped(shares.cumsum())
        length = ends[-1] if len(ends) else 0
        slots = math.ceil(length)
        self._sources = len(shares)
        self._cuts = np.union1d(ends, np.arange(slots + 1))
        self._phases = (random.uniform(slots) * _PHASES).astype(np.int64)
        self.owners = np.minimum(ends.searchsorted(self._cuts[:-1], "right"), len(shares) - 1)
        self.edges = self._cuts.searchsorted(np.arange(slots + 1))
        self.has_gap = bool(slots > length)

    def at(self, epoch: int) -> tuple[Indices, Indices]:
        """Each source's number of turns before this epoch, and each slot's source or `EMPTY`."""
        turns = self._turns(epoch)
        has_turn = turns[:, 1] > turns[:, 0]
        chosen = self.owners[has_turn]
        if self.has_gap:  # the last segment belongs to no source
            turns[-1] = 0
            if has_turn[-1]:
                chosen[-1] = EMPTY
        return np.bincount(self.owners, turns[:, 0], self._sources).astype(np.int64), chosen

    def _turns(self, epoch: int) -> Indices:
        """For each segment, its number of turns before this epoch and after it.

        A slot divides its epochs between its two halves by their widths, and those between theirs,
        down to single segments. So no epoch needs those before it to be worked out.
        """
        cuts = self._cuts
        low = self.edges[:-1]
        high = self.edges[1:]
        turns = self._phases[:, None] + [epoch, epoch + 1]
        by_segment = np.zeros((len(self.owners), 2), np.int64)
        while len(low):
            single = high - low == 1
            by_segment[low[single]] = turns[single]
            low = low[~single]
            high = high[~single]
            turns = turns[~single]

            middle = cuts.searchsorted((cuts[low] + cuts[high]) / 2).clip(low + 1, high - 1)
            share = (cuts[middle] - cuts[low]) / (cuts[high] - cuts[low])
            first_half = np.floor(turns * share[:, None] + 0.5).astype(np.int64)
            low = np.stack([low, middle], 1).ravel()
            high = np.stack([middle, high], 1).ravel()
            turns = np.stack([first_half, turns - first_half], 1).reshape(-1, 2)
        return by_segment


def _snapped(values: Floats) -> Floats:
    """The values, with those that only rounding errors keep from a whole number made whole."""
    whole = values.round()
    return np.where(np.abs(values - whole) <= _ROUNDING_ERROR * values, whole, values)


def _strides(wanted: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """For each source, the largest k up to ``wanted`` with an inverse mod its size; and that."""
    even = wanted.copy()
    while (no_inverse := (np.gcd(even, sizes) > 1) & (even > 0)).any():
        even -= no_inverse
    strides = np.ones_like(sizes)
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
