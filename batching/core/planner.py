"""The pipeline that makes an epoch, as a pure function of lengths, options and its number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Floats, Indices
from .curve import sort_key
from .draft import Draft
from .items import Items
from .limits import Limits, columns
from .plan import Plan
from .random import RandomSource
from .select import Selector, Slots, within
from .shard import Steps, balanced
from .strategy import Strategy

VERSION = 1  # of the planning method: saved states resume only onto the same batches
_REDRAWS = 24
_SKIP = "or give those items up: call set_epoch with the next epoch instead of loading"
_ORDER, _DROP, _ARRANGE = range(3)  # the random streams of an epoch; 3 and up are the pieces'


@dataclass(frozen=True)
class Layout:
    """The options that may change when a run resumes."""

    limits: Limits
    world_size: int
    steps: Steps

    @property
    def multiple(self) -> int:
        """What the number of batches, over all ranks, must divide by."""
        return self.world_size * self.steps.accumulate


@dataclass(frozen=True, eq=False)
class Setup:
    """The options that may not."""

    lengths: Floats
    strategy: Strategy
    seed: int
    drop_last: bool
    selectors: tuple[Selector, ...]


@dataclass(frozen=True)
class Epoch:
    """All ranks' batches: ``order`` lists those of ``batches`` step by step, rank by rank."""

    batches: Plan
    order: Indices | None

    def take(self, which: slice) -> Plan:
        """Some of them, without building the others."""
        return self.batches[which] if self.order is None else self.batches.take(self.order[which])


class Planner:
    """Plans any epoch, with the same number of batches in each."""

    def __init__(self, setup: Setup, layout: Layout) -> None:
        self.setup, self.layout = setup, layout
        if setup.drop_last and any(layout.limits.budgets):
            raise ValueError("drop_last needs batch_size alone: under a budget no batch is 'last'")
        corpus = Items(setup.lengths, sort_key(setup.lengths), layout.limits, setup.drop_last)
        self.slots = Slots(corpus, corpus)
        for selector in setup.selectors:
            self.slots = selector.select(self.slots, setup.seed)
        layout.limits.check_fit(setup.lengths, self.slots.eligible)
        self._parts = self._grouped(self.slots.ceilings, self.slots.example)
        self.strategies = {group: setup.strategy.fit(items) for group, items, _ in self._parts}
        self._first: Draft | None = None
        self._reserve: int | None = None
        if setup.drop_last:
            self._quotas = self._full_batches()
            self.count = sum(self._quotas.values())
        else:
            self.count = self._fix_count()

    def epoch(self, number: int) -> Epoch:
        """The whole of an epoch."""
        return self._finish(self._draft(number), self.count, self._random(number, _ARRANGE, 0))

    def rest(self, number: int, leg: int, items: Indices) -> Epoch:
        """New batches for the ``items`` that earlier legs of an epoch left."""
        if not len(items):
            return Epoch(Plan(items, np.zeros(1, np.int64)), None)
        parts = self._grouped(self.slots.corpus.take(items), items)
        # Trainers stop after len() batches, so the rest should not need more than an epoch.
        most = min(self.count, len(items) - len(items) % self.layout.multiple)
        draft = self._redraw(parts, number, most, leg) or self._tightest(parts)
        count = self._rounded(len(draft))
        if count > len(items):
            raise self._no_plan(len(items), len(draft), f"left in epoch {number}", _SKIP)
        return self._finish(draft.renamed(items), count, self._random(number, _ARRANGE, leg))

    def _draft(self, number: int) -> Draft:
        items, parts = self.slots.items(number), self._parts
        if number == 0 and self._first:
            first, self._first = self._first, None
            return first.renamed(items)
        chosen = items
        if self.slots.fill or self.setup.drop_last:
            chosen = self._choose(number, items)
            parts = self._grouped(self.slots.corpus.take(chosen), chosen)
        if draft := self._redraw(parts, number, self.count):
            return draft.renamed(chosen)
        if self._reserve is None:
            return self._tightest(self._parts).renamed(items)
        return self._order(self._parts, self._reserve).renamed(items)

    def _choose(self, number: int, items: Indices | None) -> Indices:
        chosen = self.slots.examples() if items is None else items[items >= 0]
        if not self.setup.drop_last:
            return chosen
        random, size = self._random(number, _DROP), self.layout.limits.batch_size or 1
        kept = [
            random.shuffled(within(chosen, members))[: self._quotas[group] * size]
            for group, members in self.slots.by_group(chosen).items()
        ]
        return np.sort(np.concatenate(kept))

    def _redraw(self, parts: Parts, number: int, most: int, leg: int = 0) -> Draft | None:
        drafts = (self._order(parts, number, leg, attempt) for attempt in range(_REDRAWS))
        return next((draft for draft in drafts if len(draft) <= most), None)

    def _order(self, parts: Parts, number: int, leg: int = 0, attempt: int = 0) -> Draft:
        random = self._random(number, _ORDER, leg, attempt)
        return Draft.join(
            [
                self.strategies[g].batches(items, random).renamed(places)
                for g, items, places in parts
            ]
        )

    def _tightest(self, parts: Parts) -> Draft:
        """The last resort: no order needs fewer batches than the sorted one."""
        return Draft.join(
            [items.cut(items.ascending).renamed(places) for _, items, places in parts]
        )

    def _finish(self, draft: Draft, count: int, random: RandomSource) -> Epoch:
        lengths, layout = self.setup.lengths, self.layout
        draft = draft.split(count, columns(lengths)[0])
        order = None
        if self.setup.strategy.shuffles:
            order = random.permutation(count)
        elif (np.diff(draft.when) < 0).any():
            order = draft.when.argsort(kind="stable")
        if layout.world_size > 1 and layout.steps.balance:
            costs, longest = (within(x, order) for x in layout.limits.costs(lengths, draft.plan))
            order = within(order, balanced(costs, longest, layout.world_size, random))
        return Epoch(draft.plan, order)

    def _fix_count(self) -> int:
        """A number of batches that most draws stay within, and one probe is known to."""
        first = self._order(self._parts, 0)
        steady = self.setup.strategy.sorts_fully or all(i.fixed_size for _, i, _ in self._parts)
        steady = steady and not self.slots.fill
        probes = 1 if steady or len(first) > 10_000 else 3 if len(first) > 2_000 else 7
        counts = [len(first), *(len(self._order(self._parts, n)) for n in range(1, probes))]
        wanted = sorted(counts)[probes // 2]
        if not steady and (probes == 1 or min(counts) < max(counts)):
            halvable = int(np.maximum(first.plan.sizes // 2 - 1, 0).sum())
            wanted += min(-(-wanted // 100), halvable)
        optional = self.slots.optional
        items = len(self.slots.ceilings) - (0 if optional is None else len(optional))
        count = min(self._rounded(wanted), items - items % self.layout.multiple)
        if min(counts) <= count:
            self._reserve = counts.index(min(counts))
        elif (fewest := len(self._tightest(self._parts))) > count:
            raise self._no_plan(items, fewest, "of an epoch", "or set drop_last")
        if len(first) <= count and not self.slots.fill:
            self._first = first  # the probe is epoch 0 itself
        return count

    def _full_batches(self) -> dict[int, int]:
        """With ``drop_last``, the number of batches of each group."""
        size, slots = self.layout.limits.batch_size or 1, self.slots
        certain = np.delete(slots.examples(), [] if slots.optional is None else slots.optional)
        quotas = dict.fromkeys(self.strategies, 0)
        for group, members in slots.by_group(certain).items() if len(certain) else ():
            quotas[group] = len(within(certain, members)) // size
        for _ in range(sum(quotas.values()) % self.layout.multiple):
            quotas[max(quotas, key=quotas.__getitem__)] -= 1
        for group, items, places in self._parts:
            if not quotas[group]:
                first = slots.examples()[0 if places is None else places[0]]
                whose = "" if slots.groups is None else f" in the group of item {first}"
                raise ValueError(
                    f"drop_last would leave out all {len(items):,} items{whose}: a step takes "
                    f"{self.layout.multiple} batch(es) of {size}; lower batch_size or keep them all"
                )
        return quotas

    def _grouped(self, items: Items, names: Indices | None) -> Parts:
        groups = self.slots.by_group(names)
        return [(group, items.take(places), places) for group, places in groups.items()]

    def _random(self, number: int, *stream: int) -> RandomSource:
        return RandomSource(self.setup.seed, *stream, number)

    def _rounded(self, count: int) -> int:
        return count + -count % self.layout.multiple

    def _no_plan(self, items: int, fewest: int, which: str, way_out: str) -> ValueError:
        layout = self.layout
        return ValueError(
            f"no plan gives every rank the same number of batches: the {items:,} items {which} "
            f"need {fewest:,} batches or more, and world_size={layout.world_size} with accumulate="
            f"{layout.steps.accumulate} makes that {self._rounded(fewest):,}, more than there are "
            f"items; allow larger batches, use fewer ranks, {way_out}"
        )


Parts = list[tuple[int, Items, Any]]  # a group's number, its items, and their places in the whole
