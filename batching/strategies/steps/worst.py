"""The worst step: for each position in a step, the longest that its item can be in any epoch.

If the worst step fits some number of batches, every step does.
"""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from ...core.arrays import Floats, Indices, columns, sort_by
from ...core.items import Items
from ...core.selection import Selection


def longest_first(items: Items, order: Indices) -> Indices:
    """These positions by group, and within a group from long to short."""
    order = sort_by(columns(items.lengths)[0], order)[::-1]
    return order if items.groups is None else order[items.groups[order].argsort(kind="stable")]


def upper_bounds(slots: Items, size: int) -> Floats:
    """The bounds where a step may hold any items."""
    if slots.groups is None:
        return _lengths_in_order(slots)[:size]
    return np.full(size, columns(slots.lengths)[0].max())


def stratified_upper_bounds(selection: Selection, size: int, steps: int, fewest: int) -> Floats:
    """The bounds where a step has one item of every band, in epochs of ``fewest`` items or more."""
    slots = selection.slots
    if slots.groups is None:
        return _lengths_in_order(slots)[::steps][:size]
    if has_shared_slots(slots):
        groups = np.unique(cast(Indices, selection.drawable.groups))
        if len(groups) * np.count_nonzero(slots.groups < 0) > len(slots):  # too many to tell
            return upper_bounds(slots, size)
        slots = _shared_in_every_group(slots, groups)
    lengths = _lengths_in_order(slots)
    # Every slot that stays empty moves the later bands along, perhaps into the next group.
    reach = steps + len(slots) - fewest
    return np.array([lengths[start : start + reach].max() for start in np.arange(size) * steps])


def has_shared_slots(slots: Items) -> bool:
    """Whether some slot can hold items of several groups."""
    return slots.groups is not None and bool(slots.groups.min() < 0)


def _shared_in_every_group(slots: Items, groups: Indices) -> Items:
    """The slots with a copy of each shared one in every group. An epoch fills one of the copies."""
    slot_groups = cast(Indices, slots.groups)
    shared = np.flatnonzero(slot_groups < 0)
    own = np.flatnonzero(slot_groups >= 0)
    copies = slots.take(np.concatenate([own, np.tile(shared, len(groups))]))
    return replace(copies, groups=np.concatenate([slot_groups[own], groups.repeat(len(shared))]))


def _lengths_in_order(slots: Items) -> Floats:
    return columns(slots.lengths)[0][longest_first(slots, np.arange(len(slots)))]
