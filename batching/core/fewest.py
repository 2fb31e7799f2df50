"""The last resort, where no order of the strategy's stays within the number of batches."""

from __future__ import annotations

import numpy as np

from .arrays import offsets_of
from .batches import Batches
from .items import Items
from .plan import Plan

_TRIES = 20_000  # bin packing is NP-hard, so the search gives up after a few seconds


def sorted_batches(items: Items) -> Batches:
    """Each group's items from short to long, cut."""
    groups = items.by_group().values()
    return Batches.join([group.cut(group.ascending).renamed(group.ids) for group in groups])


def fewest_batches(items: Items, most: int) -> Batches:
    """Sorted batches; or, where those are more than ``most``, any that are not, if some are found.

    No order needs fewer batches than the sorted one, unless costs are sums or have several columns.
    """
    batches = sorted_batches(items)
    if len(batches) <= most or not most or items.apart.strict:
        return batches
    if items.apart.active:  # the copies of an item are kept apart only where they can be
        return fewest_batches(items.unseparated(), most)
    if not items.cutter.sums and items.lengths.ndim == 1:
        return batches
    found = _search(items, most)
    if not found:
        return batches
    sizes = [len(batch) for batch in found]
    return Batches.final(Plan(items.ids_at(np.concatenate(found)), offsets_of(sizes)))


def _search(items: Items, most: int) -> list[list[int]] | None:
    """Backtracking, whose first try is to put each item, longest first, where it first fits."""
    order = items.ascending[::-1].tolist()
    groups = np.zeros(len(items)) if items.groups is None else items.groups

    # Where one number decides, saving k batches takes the 2k shortest items at most.
    # The others can each have a batch of their own.
    alone = 0
    if items.lengths.ndim == 1 and not groups.any():
        alone = max(0, 2 * most - len(order))

    def fits(batch: list[int]) -> bool:
        plan = Plan(np.array(batch), np.array([0, len(batch)]))
        return groups[batch[0]] == groups[batch[-1]] and items.cutter.fits(plan)[0]

    # Each entry: the number of items placed, their batches, and the batch to try the next one in.
    stack: list[tuple[int, list[list[int]], int]] = [(alone, [], 0)]
    for _ in range(_TRIES):
        if not stack:
            break
        placed, batches, number = stack.pop()
        if placed == len(order):
            return [[item] for item in order[:alone]] + batches
        if number < min(len(batches), most - alone - 1):  # come back to try the next batch
            stack.append((placed, batches, number + 1))
        mates = batches[number] if number < len(batches) else []
        batch = [*mates, order[placed]]
        if fits(batch):
            stack.append((placed + 1, [*batches[:number], batch, *batches[number + 1 :]], 0))
    return None
