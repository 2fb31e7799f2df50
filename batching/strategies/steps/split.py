"""Splitting optimiser steps into batches, so that the slowest rank finishes early.

All steps of one size are split at once. Each row of an array is a step, with its items from
long to short; ``edges`` are the places where its batches start, followed by its size.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.arrays import Floats, Indices
from ...core.balance import share_out

_NEAR = np.array([0, -1, 1, -2, 2, -3, 3])  # where an edge may move, in strides; ties stay put


@dataclass(frozen=True)
class SortedSteps:
    """Steps of one size.

    Attributes:
        costs: What each item costs.
        reach: For each item, the furthest end of a batch that starts with it.
        padded: Whether a batch costs its first item times its size, or else the sum of its items.
    """

    costs: Floats
    reach: Indices
    padded: bool

    def fewest_batches(self) -> Indices:
        """For each step, the number of batches that it needs."""
        count, size = self.costs.shape
        starts, needed = np.zeros((count, 1), np.int64), np.zeros(count, np.int64)
        while (unfinished := starts[:, 0] < size).any():
            starts, needed = self._at(self.reach, np.minimum(starts, size - 1)), needed + unfinished
        return needed

    def split(self, ranks: int, rounds: int) -> tuple[Indices, Floats]:
        """Each item's batch, counted round by round, and each step's time: infinite if it fails."""
        batches, cuts = ranks * rounds, []
        if rounds > 1 or ranks == 1:
            cuts.append(self._least_total(batches))
        if ranks > 1 and rounds < 4:  # with more, dealing unequal batches does as well
            cuts.append(self._with_least_largest(batches)._least_total(batches))
        labels, best = np.zeros(self.costs.shape, np.int64), np.full(len(self.costs), np.inf)
        for edges in cuts:
            prices = self._prices(edges[:, :-1], edges[:, 1:])
            fits = np.isfinite(prices.max(axis=1))
            dealt, slowest = share_out(np.where(fits[:, None], prices, 0), ranks)
            if (better := fits & (slowest < best)).any():
                numbers = dealt[better].reshape(-1, batches).argsort(axis=1)
                sizes = np.diff(edges[better], axis=1).ravel()
                labels[better] = np.repeat(numbers.ravel(), sizes).reshape(len(numbers), -1)
                best[better] = slowest[better]
        return labels, best

    def _with_least_largest(self, batches: int) -> SortedSteps:
        """These steps, limited to the lowest price of a batch under which each still fits."""
        size, costs = self.costs.shape[1], np.maximum(self.costs, 1e-300)

        def ends(starts: Indices, limit: Floats) -> Indices:
            fit = np.minimum(limit / self._at(costs, starts), size).astype(np.int64)
            return np.minimum(self._at(self.reach, starts), starts + np.maximum(fit, 1))

        top = costs.max(axis=1, keepdims=True).clip(1e-100)
        low = np.maximum(top, self._sums[:, -1:] / batches) * (1 - 1e-9)
        high = top * (size + 1)
        with np.errstate(over="ignore"):
            for _ in range(16):
                middle, starts = np.sqrt(low) * np.sqrt(high), np.zeros(low.shape, np.int64)
                for _ in range(batches - 1):
                    starts = np.minimum(ends(starts, middle), size - 1)
                enough = ends(starts, middle) == size
                low, high = np.where(enough, low, middle), np.where(enough, middle, high)
            return replace(self, reach=ends(np.arange(size)[None], high))

    def _least_total(self, batches: int) -> Indices:
        """Edges with little padding: a guess, then the best ones nearby, in ever finer strides."""
        edges, stride = self._guess(batches), max(1, self.costs.shape[1] // batches // 3)
        while batches > 1:
            edges = self._best_near(edges, stride)
            if stride == 1:
                break
            stride = max(1, stride // 3)
        return edges

    def _guess(self, batches: int) -> Indices:
        # Padding is least where every batch spans the same sum of the gaps' square roots.
        count, size = self.costs.shape
        spans = np.sqrt(np.abs(np.diff(self.costs, axis=1, prepend=self.costs[:, :1])))
        spans = (spans + spans.max(axis=1, keepdims=True) * 1e-3 + 1e-100).cumsum(axis=1)
        # With each row raised above the one before, one search serves all steps.
        edges, rows = np.full((count, batches + 1), size), np.arange(count)
        reach = (self.reach + rows[:, None] * size).ravel()
        spans = spans / spans[:, -1:] + 2 * rows[:, None]
        for number in range(batches - 1, 0, -1):  # the earliest starts from which the rest fits
            edges[:, number] = reach.searchsorted(edges[:, number + 1] + rows * size) - rows * size
        edges[:, 0] = 0
        for number in range(1, batches):
            start = edges[:, number - 1 : number]
            done = self._at(spans, start)
            goal = done + (spans[:, -1:] - done) / (batches - number + 1)
            wanted = spans.ravel().searchsorted(goal[:, 0]) - rows * size
            least = np.maximum(edges[:, number], start[:, 0] + 1)
            most = np.minimum(self._at(self.reach, start)[:, 0], size - batches + number)
            edges[:, number] = np.minimum(np.maximum(wanted, least), most)
        return edges

    def _best_near(self, edges: Indices, stride: int) -> Indices:
        """Dynamic programming over a few places for each edge."""
        size, last = self.costs.shape[1], edges.shape[1] - 1
        inner = ((edges[:, n, None] + stride * _NEAR).clip(1, size - 1) for n in range(1, last))
        places = [edges[:, :1], *inner, edges[:, last:]]
        totals, choices = np.zeros((len(edges), 1)), []
        for number in range(last):
            options = self._prices(places[number][:, None], places[number + 1][:, :, None])
            options += totals[:, None]
            choices.append(options.argmin(axis=2))
            totals = np.take_along_axis(options, choices[-1][:, :, None], axis=2)[:, :, 0]
        edges, steps, choice = edges.copy(), np.arange(len(edges)), 0
        for number in range(last - 1, 0, -1):
            choice = choices[number][steps, choice]
            edges[:, number] = places[number][steps, choice]
        return edges

    def _prices(self, starts: Indices, ends: Indices) -> Floats:
        if self.padded:
            prices = (ends - starts) * self._at(self.costs, starts)
        else:
            prices = self._at(self._sums, ends - 1) - self._at(self._sums - self.costs, starts)
        return np.where((starts < ends) & (ends <= self._at(self.reach, starts)), prices, np.inf)

    @cached_property
    def _sums(self) -> Floats:
        return self.costs.cumsum(axis=1)

    @staticmethod
    def _at(table: Indices, places: Indices) -> Indices:
        """Each row's entries at that row of ``places``."""
        rows = np.arange(0, table.size, table.shape[1]).reshape(-1, *[1] * (places.ndim - 1))
        return table.take(rows + places)


def split_sums(
    units: Indices, limit: int, most: int, ranks: int, rounds: int
) -> tuple[Indices, Floats]:
    """`SortedSteps.split` for unpadded batches, whose items need not be neighbours in length.

    Each item goes to the rank with the least so far, and there to the emptiest batch that stays
    within ``limit`` units and ``most`` items. The time is in those units.
    """
    (count, size), batches = units.shape, ranks * rounds
    steps, labels, failed = np.arange(count), np.empty(units.shape, np.int64), np.zeros(count, bool)
    filled, held = np.zeros((2, count, rounds, ranks), np.int64)
    loads, empty = np.zeros((count, ranks)), np.full(count, batches)
    for place, item in enumerate(units.T):
        fits = (held < most) & (filled <= limit - item[:, None, None])
        fits = (held == 0) | fits & (empty < size - place)[:, None, None]  # none may stay empty
        rank = np.where(fits.any(axis=1), loads, np.inf).argmin(axis=1)
        fits, found = fits[steps, :, rank], filled[steps, :, rank] - (held[steps, :, rank] == 0)
        batch = steps, np.where(fits, found, 1 << 62).argmin(axis=1), rank
        failed |= ~fits.any(axis=1)
        labels[:, place], empty = batch[1] * ranks + rank, empty - (held[batch] == 0)
        filled[batch] += item
        held[batch] += 1
        loads[steps, rank] += item
    return labels, np.where(failed, np.inf, loads.max(axis=1))
