"""Keeping items with the same label out of one another's batches, by swaps of like lengths."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Indices, blocks, offsets_of, ranks_in_runs
from .plan import Plan, spans
from .random import RandomSource

_ROUNDS = 600


def clashes(plan: Plan, labels: Indices) -> tuple[Indices, Indices]:
    """Each batch's pairs of equal labels, and where in the plan an item repeats a label."""
    pairs, places = np.zeros(len(plan), np.int64), [np.zeros(0, np.int64)]
    for block, first, last in spans(plan.offsets):
        batch = np.repeat(
            np.arange(block.start, block.stop), np.diff(plan.offsets[block.start : block.stop + 1])
        )
        keys = batch << 32 | labels[plan.indices[first:last]]
        if (np.diff(np.sort(keys)) == 0).any():
            order = keys.argsort(kind="stable")
            repeats = ranks_in_runs(keys[order])
            pairs[block] = np.add.reduceat(repeats, plan.offsets[block] - first)
            places.append(first + order[repeats > 0])
    return pairs, np.concatenate(places)


def swap_apart(
    plan: Plan,
    labels: Indices,
    ranked: Indices,
    zones: Indices,
    fits: Callable[[Plan], Indices] | None,
    persist: bool,
) -> Plan:
    """The plan with fewer equal labels in a batch; none, if swaps can do that.

    Args:
        plan: Batches of the items in ``ranked``.
        labels: One for each item.
        ranked: The items, with those of like length together. A swap tries near ones first.
        zones: Where each stretch of ``ranked`` that items must stay in starts, and the last ends.
        fits: Tells for each batch whether it is within the limits.
        persist: Try for longer, and also make swaps that only move a clash elsewhere.
    """
    pairs, places = clashes(plan, labels)
    if not len(places) or len(plan) == 1:
        return plan
    # Until the end, items go by their ranks. One array first holds those, and then their places.
    offsets, random, place = plan.offsets, RandomSource(0), np.empty(len(labels), ranked.dtype)
    _number(place, ranked)
    ranks = place[plan.indices]
    _number(place, ranks)
    culprit, owner, tries = np.zeros((3, len(plan)), np.int64)
    culprit[offsets.searchsorted(places, "right") - 1] = places
    patience = len(ranked).bit_length() + (200 if persist else 0)
    for _ in range(_ROUNDS * (5 if persist else 1)):
        if not len(active := np.flatnonzero((pairs > 0) & (tries < patience))):
            break
        active = random.shuffled(active)
        mine, reach = ranks[culprit[active]], 8 << np.minimum(tries[active], 32)
        zone = zones.searchsorted(mine, "right")
        low, high = np.maximum(zones[zone - 1], mine - reach), np.minimum(zones[zone], mine + reach)
        theirs = place[low + (random.uniform(len(mine)) * (high - low)).astype(np.int64)]
        both = np.stack([active, offsets.searchsorted(theirs, "right") - 1], axis=1)
        owner[both] = turns = np.arange(len(both))[:, None]  # a batch is in one swap a round
        free = (owner[both] == turns).all(axis=1)
        tries[active[free]] += 1
        if not (free := free & (both[:, 0] != both[:, 1])).any():
            continue
        both, swaps = both[free], np.stack([culprit[active], theirs], axis=1)[free]
        ranks[swaps] = ranks[swaps[:, ::-1]]
        changed = Plan(ranks, offsets).take(both.ravel())
        changed = Plan(ranked[changed.indices], changed.offsets)
        after, places = clashes(changed, labels)
        gain = (pairs[both] - after.reshape(-1, 2)).sum(axis=1)
        kept = (gain > 0) | (persist & (gain == 0) & (tries[both[:, 0]] > patience - 200))
        kept &= True if fits is None else fits(changed).reshape(-1, 2).all(axis=1)
        ranks[swaps[~kept]] = ranks[swaps[~kept, ::-1]]
        place[ranks[swaps]] = swaps
        pairs[both[kept]] = after.reshape(-1, 2)[kept]
        tries[both[kept & (gain > 0), 0]] //= 2
        places = random.shuffled(places)
        batch = changed.offsets.searchsorted(places, "right") - 1
        places, batch = places[kept[batch // 2]], batch[kept[batch // 2]]
        culprit[both.ravel()[batch]] = (
            places - changed.offsets[batch] + offsets[both.ravel()[batch]]
        )
    del place
    return Plan(ranked[ranks], offsets)


def _number(table: Indices, keys: Indices) -> None:
    """Enter each key's position among the ``keys`` in the table."""
    for block in blocks(len(keys)):
        table[keys[block]] = np.arange(block.start, block.stop)


def dealt_by_label(plan: Plan, labels: Indices) -> Plan:
    """As many batches, dealt in turn from the items sorted by label. It ignores their lengths."""
    items = plan.indices[labels[plan.indices].argsort(kind="stable")]
    batches = np.arange(len(items)) % len(plan)
    return Plan(items[batches.argsort(kind="stable")], offsets_of(np.bincount(batches)))


def check_room(labels: Indices, names: Indices, batches: int, of: str = "batches") -> None:
    """Refuse a label that has more items than there are batches. ``names`` are the items' ids."""
    if (counts := np.bincount(labels)).max() > batches:
        raise ValueError(
            f"Apart cannot be met: {counts.max():,} items have the label of item "
            f"{names[np.argmax(labels == counts.argmax())]}, and there are only {batches:,} {of}; "
            "make those smaller, or leave some of these items out"
        )


def check_apart(plan: Plan, labels: Any, epoch: int) -> None:
    """Refuse a plan in which two items of a batch have equal ``labels``, given in its order."""
    if len(places := clashes(Plan(np.arange(len(labels)), plan.offsets), labels)[1]):
        raise ValueError(
            f"Apart cannot be met in epoch {epoch}: item {plan.indices[places[0]]} finds no place "
            f"away from its label among {len(plan):,} batches or steps; make those smaller"
        )
