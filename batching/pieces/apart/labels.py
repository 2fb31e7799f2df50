"""The two ways to keep labels apart: where it is possible, and always."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...core.arrays import Indices, columns, offsets_of, ranks_in_runs
from ...core.batches import Batches
from ...core.checks import warn_user
from ...core.corrections import APART_LOSES_NOTHING
from ...core.epoch import Epoch
from ...core.errors import Refusal
from ...core.items import Items, Separation
from ...core.plan import Plan
from ...core.selection import EMPTY
from .colouring import recolour
from .swaps import clashes, swap_apart
from .sweep import sweep

_MANY_HOLES = 1.1  # with this many times the batches, try to batch all items anew
_AFFORDABLE = 1.25  # the most batches, relative to before, that a mere preference may take
_ADVICE = "lower batch_size, budget or step_size, or leave some of these items out"


class Copies(Separation):
    """For items that may be drawn several times. Once drawn, an item's copies prefer to part."""

    def take(self, positions: Indices | slice, ids: Indices) -> Separation:
        """Each drawn item with its own index as its label."""
        return Labels(ids)


@dataclass(frozen=True, eq=False)
class Labels(Separation):
    """Items with equal ``labels`` share a batch only where parting them would cost too much."""

    active = True

    labels: Indices

    def take(self, positions: Indices | slice, ids: Indices) -> Separation:
        """The labels at these positions."""
        return type(self)(self.labels[positions])

    def separate(self, items: Items, batches: Batches) -> Batches:
        """The batches after swaps; and new ones for the items whose labels still clash."""
        if not len(self._repeats(batches.plan)):
            return Batches.final(batches.plan, batches.when)
        ranked, zones = items.by_group_and_length
        size_is_fixed = bool(items.cutter.fixed_size)
        fits = None if size_is_fixed else items.cutter.fits
        persist = self.strict and size_is_fixed
        plan = swap_apart(batches.plan, self.labels, ranked, zones, fits, persist)
        repeats = self._repeats(plan)

        if len(repeats) and items.drop_last:  # there can be no more batches
            if self.strict and len(zones) == 2:
                plan = self._dealt_by_label(plan)
        elif len(repeats) and (self.strict or not size_is_fixed):
            parted = self._with_new_batches(items, plan, repeats)
            if self.strict or len(parted) <= _AFFORDABLE * len(plan) + 1:
                return Batches.like(batches, parted)
        return Batches.final(plan, batches.when)

    def separate_steps(self, steps: Plan, order: Indices, bands: Indices, epoch: Epoch) -> Plan:
        """The steps after swaps within the bands."""
        return swap_apart(steps, self.labels, order, bands, None, self.strict)

    def _repeats(self, plan: Plan) -> Indices:
        """Where in the plan an item has the label of an earlier one in its batch."""
        return clashes(plan, self.labels)[1]

    def _with_new_batches(self, items: Items, plan: Plan, repeats: Indices) -> Plan:
        """The plan with the items at ``repeats`` moved to batches of their own."""
        moved = plan.indices[repeats]
        stays = np.ones(len(items), bool)
        stays[moved] = False
        parted = Plan.join([Batches.final(plan).only(stays).plan, self._layered(items, moved)])
        if len(parted) > _MANY_HOLES * len(plan):
            return min(parted, self._layered(items, plan.indices), key=len)
        return parted

    def _layered(self, items: Items, positions: Indices) -> Plan:
        """Batches of each label's shortest item among these, then of each one's second, and on."""
        positions = positions[np.lexsort((items.key[positions], self.labels[positions]))]
        layers = ranks_in_runs(self.labels[positions])
        if items.groups is not None:
            layers += items.groups[positions].astype(np.int64) * len(positions)
        order = np.lexsort((items.key[positions], layers))
        return items.cutter.cut(positions[order], np.flatnonzero(np.diff(layers[order])) + 1).plan

    def _dealt_by_label(self, plan: Plan) -> Plan:
        """As many batches, dealt in turn from the items sorted by label. It ignores lengths."""
        by_label = plan.indices[self.labels[plan.indices].argsort(kind="stable")]
        batches = np.arange(len(by_label)) % len(plan)
        return Plan(by_label[batches.argsort(kind="stable")], offsets_of(np.bincount(batches)))


class StrictLabels(Labels):
    """Items with equal ``labels`` never share a batch."""

    strict = True

    def sweep(self, items: Items, order: Indices, edges: Any = ()) -> Batches:
        """Batches in which an item that clashes has waited for one that lacks its label."""
        plans = []
        for start, end in pairwise(np.union1d([0, len(order)], np.asarray(edges, np.int64))):
            plan = sweep(order[start:end], self.labels, items.cutter)
            plans.append(Plan(start + plan.indices, plan.offsets))
        plan = Plan.join(plans)
        when = plan.indices[plan.offsets[:-1]] / len(order)
        return Batches.final(plan, when).renamed(order)

    def separate_steps(self, steps: Plan, order: Indices, bands: Indices, epoch: Epoch) -> Plan:
        """The steps after swaps; and, if those leave a clash, after an exact repair."""
        steps = super().separate_steps(steps, order, bands, epoch)
        if not len(self._repeats(steps)):
            return steps
        # Colour each item with its step. A step's k-th item is from band k, so that is its row.
        numbers = np.repeat(np.arange(len(steps)), steps.sizes)
        rows = ranks_in_runs(numbers)
        placeable = _ranks_by_value(self.labels[steps.indices]) < len(steps)
        if not placeable.all():
            _give_up(int((~placeable).sum()), len(steps), "steps", epoch)
        items = steps.indices[placeable]
        numbers = recolour(rows[placeable], self.labels[items], numbers[placeable], len(steps))
        sizes = np.bincount(numbers, minlength=len(steps))
        return Plan(items[numbers.argsort(kind="stable")], offsets_of(sizes))

    def enforce(self, items: Items, batches: Batches, epoch: Epoch) -> Batches:
        """The same batches, unless they come from a fallback that did not know the labels."""
        members = items.with_ids(batches.plan.indices)
        labels = members.apart
        assert isinstance(labels, StrictLabels)
        positions = replace(batches, plan=Plan(np.arange(len(members)), batches.plan.offsets))
        if not len(labels._repeats(positions.plan)):
            return batches
        return labels._repaired(replace(members, ids=None), positions, epoch).renamed(members.ids)

    def _repaired(self, items: Items, batches: Batches, epoch: Epoch) -> Batches:
        """As many batches, without a clash."""
        # A sweep finds the fewest batches of a fixed size, and nearly the fewest under a budget.
        ranked, zones = items.by_group_and_length
        swept = self.sweep(items, ranked, zones).plan
        if len(swept) <= len(batches):
            return Batches.like(batches, swept).split(len(batches), columns(items.lengths)[0])

        plan = swap_apart(batches.plan, self.labels, ranked, zones, items.cutter.fits, persist=True)
        stays = np.ones(len(items), bool)
        stays[plan.indices[self._repeats(plan)]] = False
        if not stays.all():
            _give_up(int((~stays).sum()), len(plan), "batches", epoch)
        return Batches.final(plan, batches.when).only(stays)

    def share_out(self, draws: Indices, count: int) -> Indices | None:
        """The draws with no more than ``count`` items of a label in an epoch, if some had more."""
        rows, epochs = np.nonzero(draws != EMPTY)
        drawn = draws[rows, epochs]
        labels = self.labels[drawn].astype(np.int64)
        cycle = draws.shape[1]
        if np.bincount(labels * cycle + epochs).max(initial=0) <= count:
            return None
        if np.bincount(labels).max() > count * cycle:  # then no split has room
            return None

        # Deal each label's items into `count` sets. An epoch may then have one item of each set.
        order = np.lexsort((epochs, labels))
        sets = np.empty_like(labels)
        sets[order] = labels[order] * count + ranks_in_runs(labels[order]) % count
        traded = np.full_like(draws, EMPTY)
        traded[rows, recolour(rows, sets, epochs, cycle)] = drawn
        return traded

    def check_room(self, items: Items, count: int, of: str) -> int:
        """The largest label's number of items. More than the batches or steps are refused."""
        sizes = np.bincount(self.labels, minlength=1)
        if sizes.max() > count:
            example = items.ids_at(np.argmax(self.labels == sizes.argmax()))
            raise Refusal(
                f"Apart cannot be met: {sizes.max():,} items have the label of item {example}, "
                f"and there are only {count:,} {of}",
                _ADVICE,
            )
        return int(sizes.max())


def _ranks_by_value(values: Indices) -> Indices:
    """For each entry, how many equal ones come before it."""
    order = values.argsort(kind="stable")
    ranks = np.empty(len(values), np.int64)
    ranks[order] = ranks_in_runs(values[order])
    return ranks


def _give_up(items: int, count: int, of: str, epoch: Epoch) -> None:
    """Refuse the epoch, unless it is one that an older planner has begun without these items."""
    cause = (
        f"Apart cannot be met in epoch {epoch.number}: {items:,} item(s) find no place away from "
        f"their labels among {count:,} {of}"
    )
    if epoch.is_trial:
        raise Refusal(cause, _ADVICE)
    if epoch.planner >= APART_LOSES_NOTHING:
        raise Refusal(cause, f"{_ADVICE}; or pass over this epoch with set_epoch")
    warn_user(f"{cause}, so this epoch leaves them out: {_ADVICE}")
