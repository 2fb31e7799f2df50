"""The last resort, where no order of the strategy's stays within the number of batches."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .arrays import offsets_of
from .batches import NO_TRADING, Batches
from .items import Items
from .plan import Plan

_TRIES = 20_000  # bin packing is NP-hard, so the search gives up after a few seconds


def fewest_batches(items: Items, most: int) -> Batches:
    """Sorted batches; or, where those are more than ``most``, any that are not, if some are found.

    No order needs fewer batches than the sorted one, unless costs are sums or have several columns.
    """
    batches = Batches.join([p.cut(p.ascending).renamed(p.ids) for p in items.by_group().values()])
    if len(batches) > most > 0 and items.labels is not None:  # copies are apart only if they can be
        return batches if items.strict else fewest_batches(replace(items, labels=None), most)
    hopeful = len(batches) > most > 0 and (items.cutter.sums or items.lengths.ndim > 1)
    if not hopeful or not (found := _search(items, most)):
        return batches
    plan = Plan(items.ids_at(np.concatenate(found)), offsets_of(list(map(len, found))))
    return Batches(plan, np.full(len(plan), NO_TRADING), np.zeros(len(plan)))


def _search(items: Items, most: int) -> list[list[int]] | None:
    """Backtracking, whose first try is to put each item, longest first, where it first fits."""
    order, fits = items.ascending[::-1].tolist(), items.cutter.fits
    groups = np.zeros(len(items)) if items.groups is None else items.groups
    # Where one number decides, saving k batches takes the 2k shortest items at most.
    alone = max(0, 2 * most - len(order)) if items.lengths.ndim == 1 and not groups.any() else 0
    stack: list[tuple[int, list[list[int]], int]] = [(alone, [], 0)]
    for _ in range(_TRIES):
        if not stack:
            break
        done, batches, place = stack.pop()
        if done == len(order):
            return [[item] for item in order[:alone]] + batches
        if place < min(len(batches), most - alone - 1):
            stack.append((done, batches, place + 1))
        batch = [*(batches[place] if place < len(batches) else []), order[done]]
        if (
            groups[batch[0]] == groups[batch[-1]]
            and fits(Plan(np.array(batch), np.array([0, len(batch)])))[0]
        ):
            stack.append((done + 1, [*batches[:place], batch, *batches[place + 1 :]], 0))
    return None
