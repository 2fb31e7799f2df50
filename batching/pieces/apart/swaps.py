"""Parting equal labels by swaps between items of like length."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...core.arrays import Indices, blocks, ranks_in_runs
from ...core.plan import Plan, spans
from ...core.random import RandomSource

_PASSES = 600
_PERSISTENT_PASSES = 3000
_EXTRA_TRIES = 200  # for each batch, when persisting
_FIRST_REACH = 8  # how many ranks away a partner may be; it doubles with each failed try


def clashes(plan: Plan, labels: Indices) -> tuple[Indices, Indices]:
    """Each batch's number of pairs with equal labels, and where in the plan a label repeats."""
    pairs = np.zeros(len(plan), np.int64)
    positions = [np.zeros(0, np.int64)]
    for block, first, last in spans(plan.offsets):
        edges = plan.offsets[block.start : block.stop + 1]
        batch = np.repeat(np.arange(block.start, block.stop), edges[1:] - edges[:-1])
        keys = batch << 32 | labels[plan.indices[first:last]]
        ranked = np.sort(keys)
        if (ranked[1:] == ranked[:-1]).any():
            repeats = ranks_in_runs(ranked)
            pairs[block] = np.add.reduceat(repeats, edges[:-1] - first)
            positions.append(first + keys.argsort(kind="stable")[repeats > 0])
    return pairs, np.concatenate(positions)


def swap_apart(
    plan: Plan,
    labels: Indices,
    ranked: Indices,
    zones: Indices,
    fits: Callable[[Plan], Indices] | None,
    persist: bool,
) -> Plan:
    """The plan with fewer equal labels in a batch; none, if swaps can do that.

    In each pass, every batch with a clash offers one of its clashing items for a random item of
    similar rank. All swaps are tried at once, and those that do not help are undone.

    Args:
        plan: Batches of the items in ``ranked``.
        labels: One for each item.
        ranked: The items, with those of like length together. An item's *rank* is its index here.
        zones: The edges in ``ranked`` that no swap may cross, with its start and end.
        fits: Tells for each batch whether it is within the limits.
        persist: Try for longer, and also make swaps that only move a clash elsewhere.
    """
    pairs, positions = clashes(plan, labels)
    if not len(positions) or len(plan) == 1:
        return plan
    search = _Search(plan, labels, ranked, zones, fits, persist)
    search.start(pairs, positions)
    for _ in range(_PERSISTENT_PASSES if persist else _PASSES):
        if not search.try_swaps():
            break
    return search.finish()


class _Search:
    """The state of `swap_apart`. A *position* is an index into the plan's flat array."""

    def __init__(
        self,
        plan: Plan,
        labels: Indices,
        ranked: Indices,
        zones: Indices,
        fits: Callable[[Plan], Indices] | None,
        persist: bool,
    ) -> None:
        self._offsets = plan.offsets
        self._labels = labels
        self._ranked = ranked
        self._zones = zones
        self._fits = fits
        self._persist = persist
        self._random = RandomSource(0)
        self._usual_tries = len(ranked).bit_length()  # by then the reach covers all items
        self._most_tries = self._usual_tries + _EXTRA_TRIES * persist

        # To save memory, one array serves as the rank of each item, then the position of each rank.
        self._position_of = np.empty(len(labels), ranked.dtype)
        _number(self._position_of, ranked)
        self._rank_at = self._position_of[plan.indices]
        _number(self._position_of, self._rank_at)

    def start(self, pairs: Indices, positions: Indices) -> None:
        """Take note of the `clashes`."""
        self._pairs = pairs
        self._tries = np.zeros_like(pairs)
        self._claims = np.zeros_like(pairs)
        self._offered = np.zeros_like(pairs)  # for each batch, the position of a clashing item
        self._offered[self._batch_at(positions)] = positions

    def try_swaps(self) -> bool:
        """Make one pass, unless no batch is left to try."""
        batches = np.flatnonzero((self._pairs > 0) & (self._tries < self._most_tries))
        if not len(batches):
            return False
        both, swaps = self._propose(self._random.shuffled(batches))
        if len(both):
            self._judge(both, swaps)
        return True

    def finish(self) -> Plan:
        """The plan after all swaps."""
        del self._position_of
        return Plan(self._ranked[self._rank_at], self._offsets)

    def _propose(self, batches: Indices) -> tuple[Indices, Indices]:
        """A row for each swap: its two batches, and its two positions."""
        mine = self._offered[batches]
        ranks = self._rank_at[mine]
        reach = _FIRST_REACH << np.minimum(self._tries[batches], 32)
        zone = self._zones.searchsorted(ranks, "right")
        low = np.maximum(self._zones[zone - 1], ranks - reach)
        high = np.minimum(self._zones[zone], ranks + reach)
        partners = low + (self._random.uniform(len(ranks)) * (high - low)).astype(np.int64)
        theirs = self._position_of[partners]
        both = np.stack([batches, self._batch_at(theirs)], axis=1)

        # A batch can be in one swap a pass. Each swap claims its two, and the last claim holds.
        numbers = np.arange(len(both))[:, None]
        self._claims[both] = numbers
        holds = (self._claims[both] == numbers).all(axis=1)
        self._tries[batches[holds]] += 1
        holds &= both[:, 0] != both[:, 1]
        return both[holds], np.stack([mine, theirs], axis=1)[holds]

    def _judge(self, both: Indices, swaps: Indices) -> None:
        """Make the swaps, and undo those that do not help or do not fit."""
        rank_at = self._rank_at
        rank_at[swaps] = rank_at[swaps[:, ::-1]]
        changed = Plan(rank_at, self._offsets).take(both.ravel())
        changed = Plan(self._ranked[changed.indices], changed.offsets)
        pairs, positions = clashes(changed, self._labels)
        pairs = pairs.reshape(-1, 2)

        gain = (self._pairs[both] - pairs).sum(axis=1)
        kept = gain > 0
        if self._persist:
            kept |= (gain == 0) & (self._tries[both[:, 0]] > self._usual_tries)
        if self._fits is not None:
            kept &= self._fits(changed).reshape(-1, 2).all(axis=1)
        rank_at[swaps[~kept]] = rank_at[swaps[~kept, ::-1]]
        self._position_of[rank_at[swaps]] = swaps
        self._pairs[both[kept]] = pairs[kept]
        self._tries[both[kept & (gain > 0), 0]] //= 2

        # A batch that has changed and still clashes offers a random one of its repeats next.
        positions = self._random.shuffled(positions)
        among_changed = changed.offsets.searchsorted(positions, "right") - 1
        stays = kept[among_changed // 2]
        within_batch = (positions - changed.offsets[among_changed])[stays]
        batches = both.ravel()[among_changed[stays]]
        self._offered[batches] = self._offsets[batches] + within_batch

    def _batch_at(self, positions: Indices) -> Indices:
        return self._offsets.searchsorted(positions, "right") - 1


def _number(table: Indices, keys: Indices) -> None:
    """Enter each key's position among the ``keys`` in the table."""
    for block in blocks(len(keys)):
        table[keys[block]] = np.arange(block.start, block.stop)
