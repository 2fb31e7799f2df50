"""The meters that loaders keep: the plan says which items came, and the tensors how large."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ...core.arrays import Floats, Indices, columns, offsets_of
from ...core.checks import warn_user
from ...core.cost import Batched, Cost
from ...core.plan import Plan
from .. import Measurement, PaddingMeter
from ..measurement import Tally
from .gauge import Gauge, Reading
from .overruns import name_of
from .search import Sequences
from .shapes import Shapes
from .unseen import deal_unseen, fill_in

_READ_AT_ONCE = 32  # batches
_TRUNCATED = 0.9  # a tensor narrower than this share of its longest item has cut it


class _PlannedFigures(Measurement):
    """Figures that rest on the plan, because the tensors could not be read."""

    def __str__(self) -> str:
        return f"{super().__str__()} (the plan's figures: the tensors were not counted)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Measurement) and vars(self) == vars(other)


@dataclass(frozen=True)
class _Counted(Cost):
    """Prices one run of batches by their tensors, and columns without one as ``planned``.

    Attributes:
        sizes: By column, each batch's rows and their width in the unit of the lengths.
    """

    planned: Cost
    sizes: Mapping[int, tuple[Floats, Floats]]

    def rows(self, plan: Batched, longest: Floats) -> Indices:
        if 0 not in self.sizes:
            return self.planned.rows(plan, longest)
        return self.sizes[0][0].astype(np.int64)

    def total(
        self,
        lengths: Floats,
        plan: Batched,
        column: int = 0,
        of: Callable[[Floats], Floats] = np.asarray,
        longest: Floats | None = None,
    ) -> Floats:
        if column not in self.sizes:
            return self.planned.total(lengths, plan, column, of, longest)
        rows, widths = self.sizes[column]
        if (rows >= plan.sizes).all():
            return rows * of(widths)
        # Items that share rows each add what they cost beyond their length: a quadratic term.
        values = columns(lengths)[column]
        return rows * widths + plan.reduce(np.add, of(values) - values)


class LoaderMeter(PaddingMeter):
    """Works out its figures only when asked, so that a step pays next to nothing.

    Attributes:
        gauge: Reads the tensors; ``None`` if the loader itself pads them as the plan says.
        skipped: The number of items left out in this epoch; ``None`` if none may be.
    """

    def __init__(self, gauge: Gauge | None) -> None:
        super().__init__()
        self.gauge = gauge
        self.skipped: int | None = None
        self._explained = False
        self._latest: tuple[Floats, Reading | None, Cost] | None = None

    def update(self, lengths: Any, padded_to: float | None = None) -> None:
        """Do nothing but warn: the loader counts its own batches."""
        warn_user(
            "a loader's meter counts its batches by itself, so this update has no effect: leave "
            "it out, or count with a PaddingMeter of your own"
        )

    def update_items(self, indices: Any, padded_to: float | None = None) -> None:
        """Do nothing but warn: the loader counts its own batches."""
        self.update(indices)

    def next_epoch(self) -> None:
        """Do nothing: each pass of the loader starts the count anew."""

    def result(self) -> Measurement:
        """The figures of this epoch so far. They say so if they are only the plan's."""
        figures = self._figures()
        if self.gauge is None or not figures.batches:
            return figures
        found = self.gauge.found
        if found and all(each and each.unit for each in found):
            self._explain_assumption(found[0])
            return figures
        self._explain(
            "the loader cannot tell which tensor holds the sequences, or in what unit, so its "
            "meter gives the plan's figures"
        )
        return _PlannedFigures(
            **{each.name: getattr(figures, each.name) for each in fields(figures)}
        )

    def as_dict(self, prefix: str = "batching/") -> dict[str, float]:
        """`result` as a flat dict of numbers for any logger, with the count of skipped items."""
        figures = super().as_dict(prefix)
        if self.skipped is not None:
            figures[f"{prefix}skipped"] = self.skipped
        return figures

    def latest_padding(self) -> float:
        """The share of padding in this rank's latest batch."""
        assert self._latest
        lengths, reading, cost = self._latest
        plan = Plan(np.arange(len(lengths)), offsets_of([len(lengths)])).in_steps(1, 1, cost)
        lengths, plan = self._as_counted(lengths, plan, {} if reading is None else {0: reading})
        volume = plan.cost.total(lengths, plan)[0]
        return max(0.0, 1 - columns(lengths)[0].sum() / volume) if volume else 0.0

    def _read(
        self, lengths: Floats, shapes: Shapes | None, cost: Cost, own: bool
    ) -> Reading | None:
        reading = self.gauge.read(lengths, shapes) if self.gauge and shapes else None
        if own:
            self._latest = (lengths, reading, cost)
        return reading

    def _figures(self) -> Measurement:
        return super().result()

    def _explain_assumption(self, sequences: Sequences | None) -> None:
        if sequences and sequences.unit and sequences.assumed:
            self._explain(
                f"{name_of(sequences)} has a fixed width, so the meter assumes that one unit of "
                f"the lengths is {sequences.unit.rate:g} of its positions"
            )

    def _explain(self, message: str) -> None:
        if not self._explained:
            self._explained = True
            logging.getLogger("batching").warning(message)

    def _as_counted(
        self, lengths: Floats, plan: Plan, readings: Mapping[int, Reading]
    ) -> tuple[Floats, Plan]:
        """The lengths of a plan's draws as its tensors hold them, and those batches so priced.

        ``readings`` has the batches that were seen, by their numbers in the plan.
        """
        drawn = lengths[plan.indices]
        batches = Plan(np.arange(len(drawn)), plan.offsets)
        batches = batches.in_steps(plan.world_size, plan.accumulate, plan.cost)
        if self.gauge is None or not readings:
            return drawn, batches

        extents = {number: self.gauge.extents(each) for number, each in readings.items()}
        sizes = {}
        for column, sequences in enumerate(self.gauge.found):
            seen = {number: each[column] for number, each in extents.items() if each[column]}
            if not (seen and sequences and sequences.unit):
                continue
            table = np.full((len(plan), 3), np.nan)
            table[list(seen)] = list(seen.values())
            sizes[column] = self._sizes(drawn, batches, column, sequences, table)
        cost = _Counted(plan.cost.batch_size, plan.cost.budgets, plan.cost, sizes)
        return drawn, batches.in_steps(plan.world_size, plan.accumulate, cost)

    def _sizes(
        self, drawn: Floats, batches: Plan, column: int, sequences: Sequences, table: Floats
    ) -> tuple[Floats, Floats]:
        """Every batch's rows and width, from a table of `Extent`. It also corrects ``drawn``."""
        assert self.gauge and sequences.unit
        rate = sequences.unit.rate
        rows, widths, data = table.T
        if sequences.field is None:
            options = self.gauge.dealing_options
            rows, widths = deal_unseen(drawn, batches, rate, options, (rows, widths))
        elif np.isnan(rows).any():
            rows, widths = fill_in(drawn, batches, column, rate, (rows, widths))
        widths = widths / rate

        # Truncated items hold less than their lengths say.
        values = drawn if drawn.ndim == 1 else drawn[:, column]
        longest = batches.reduce(np.maximum, values)
        is_cut = (widths < _TRUNCATED * longest) | (rate == 1 and sequences.unit.exact)
        room = np.where(is_cut & (rows == batches.sizes), widths, np.inf)
        np.minimum(values, np.repeat(room, batches.sizes), out=values)

        # Where the items themselves were seen, they tell best.
        totals = batches.reduce(np.add, values)
        is_told = ~np.isnan(data) & (totals > 0)
        is_told &= ~np.isclose(data / rate, totals, rtol=1e-9, atol=0)
        factors = np.divide(data / rate, totals, out=np.ones(len(totals)), where=is_told)
        values *= np.repeat(factors, batches.sizes)
        return rows, widths


class PlanMeter(LoaderMeter):
    """The meter of a sampler's loader. It covers all ranks, with no message between them.

    Attributes:
        plan: All ranks' batches in the running pass.
        rounds: How many of them each rank has been given.
    """

    def __init__(self, lengths: Floats, gauge: Gauge | None) -> None:
        super().__init__(gauge)
        self._lengths = self._table = lengths
        self._was_read = False
        self.begin(Plan(np.zeros(0, int), np.zeros(1, int)), 0)

    def begin(self, plan: Plan, rounds: int, earlier: Indices | None = None) -> None:
        """Start a pass over ``plan``, of which each rank has had ``rounds`` batches already.

        ``earlier`` are the items that this epoch has had on other hardware or limits.
        """
        if self._was_read:  # or nobody needs the past epochs, which take memory
            PaddingMeter.next_epoch(self)
        self.plan = plan
        self.rounds = rounds
        self._earlier = earlier
        self._readings: dict[int, Reading] = {}
        self._waiting: list[tuple[int, list[int], Shapes | None, bool]] = []
        self._lost: dict[int, list[int]] = {}

    def see(self, number: int, indices: list[int], shapes: Shapes | None, own: bool) -> None:
        """Count the plan's batch ``number``, which holds these items and may be this rank's."""
        self._waiting.append((number, indices, shapes, own))
        # Collating a batch empties the CPU's caches, so reading many at once is far quicker. But
        # the first warning should come before a batch that is too large reaches the model.
        if len(self._waiting) >= _READ_AT_ONCE or not (self.gauge and self.gauge.is_settled):
            self.catch_up()

    def catch_up(self) -> None:
        """Read the batches that have been seen since the last call."""
        waiting = self._waiting
        self._waiting = []
        for number, indices, shapes, own in waiting:
            reading = self._read(self._table.take(indices, axis=0), shapes, self.plan.cost, own)
            if reading is not None:
                self._readings[number] = reading

    def latest_padding(self) -> float:
        """The share of padding in this rank's latest batch."""
        self.catch_up()
        return super().latest_padding()

    def lose(self, number: int, indices: list[int]) -> None:
        """Take items that could not be loaded out of the plan's batch ``number``."""
        self._lost[number] = indices

    def _figures(self) -> Measurement:
        figures = super()._figures()
        if self._earlier is None:
            return figures
        covered = np.union1d(self._earlier, self._plan().indices)
        return replace(figures, missing=len(self._table) - len(covered))

    def _given(self) -> Plan:
        """The batches so far, without their lost items. Some may then be empty."""
        given = self.plan[: self.rounds * self.plan.world_size]
        if self._lost:
            kept = np.ones(len(given.indices), bool)
            for number, indices in self._lost.items():
                batch = slice(given.offsets[number], given.offsets[number + 1])
                kept[batch] = ~np.isin(given.indices[batch], indices)
            given = Plan(given.indices[kept], offsets_of(kept.astype(np.int64))[given.offsets])
        return given.in_steps(self.plan.world_size, self.plan.accumulate, self.plan.cost)

    def _plan(self) -> Plan:
        given = self._given()
        return given if given.sizes.all() else given.take(np.flatnonzero(given.sizes))

    def _tally(self) -> Tally:
        self._was_read = True
        self.catch_up()
        given = self._given()
        plan = self._plan()
        numbers = np.flatnonzero(given.sizes)
        places = numbers.searchsorted(list(self._readings)).tolist()
        readings = dict(zip(places, self._readings.values(), strict=True))
        lengths, batches = self._as_counted(self._table, plan, readings)
        if len(plan) == len(given):
            return replace(Tally.of(lengths, batches), plan=plan)
        rounds, ranks = np.divmod(numbers, given.world_size)
        steps = rounds // given.accumulate
        tally = uneven_tally(lengths, batches, steps, ranks, given.world_size)
        return replace(tally, rounds=len(np.unique(rounds)), plan=plan)


def uneven_tally(
    lengths: Floats, batches: Plan, steps: Indices, ranks: Indices, world_size: int
) -> Tally:
    """The sums of batches of which each has its optimiser step and rank, and some ranks none.

    A rank without a batch counts as waiting. The batches must take the lengths in their order.
    """
    batches = batches.in_steps(1, 1)
    tally = Tally.of(lengths, batches)
    if not batches:
        return tally
    _, firsts, steps = np.unique(steps, return_index=True, return_inverse=True)
    busy = np.zeros((len(firsts), world_size))
    np.add.at(busy, (steps, ranks), batches.cost.prices(lengths, batches))
    work = np.array([tally.work[0], busy.sum(), busy.max(axis=1).sum() * world_size])

    # Figures about steps come from a plan in which each step is one batch.
    whole_steps = Plan(batches.indices, batches.offsets[[*firsts, len(batches)]])
    return replace(
        Tally.of(lengths, whole_steps),
        sizes=tally.sizes,
        volumes=tally.volumes,
        shapes=tally.shapes,
        work=work,
    )
