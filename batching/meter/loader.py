"""What the loaders' meters share: the plan says which items came, and the tensors how large."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats, Indices, columns, offsets_of
from ..core.cost import Batched, Cost
from ..core.plan import Plan
from .budget_check import BudgetCheck
from .counting import RECENT_BATCHES, Reading, choose_origins, length_of_a_frame
from .measurement import Measurement, Tally
from .shapes import Shapes


class _PlannedFigures(Measurement):
    """A loader's figures that rest on the plan, and say so."""

    def __str__(self) -> str:
        return f"{super().__str__()} (the plan's figures: the tensors were not counted)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Measurement) and self.as_dict() == other.as_dict()


@dataclass(frozen=True)
class _Counted(Cost):
    """Prices one run of batches by their tensors.

    Attributes:
        sizes: By column, each batch's rows and their width in the unit of the lengths.
    """

    sizes: Sequence[tuple[Floats, Floats]]

    def rows(self, plan: Batched, longest: Floats) -> Indices:
        return self.sizes[0][0].astype(np.int64)

    def prices(
        self, lengths: Floats, plan: Batched, column: int = 0, longest: Floats | None = None
    ) -> Floats:
        if column or not self.item_cost:
            return super().prices(lengths, plan, column, longest)
        return self.sizes[0][0] * self.budget().cost(np.stack([each[1] for each in self.sizes], 1))

    def total(
        self,
        lengths: Floats,
        plan: Batched,
        column: int = 0,
        of: Callable[[Floats], Floats] = np.asarray,
        longest: Floats | None = None,
    ) -> Floats:
        rows, widths = self.sizes[column]
        if (rows >= plan.sizes).all():
            return rows * of(widths)
        # Items that share rows each add what they cost beyond their length: a quadratic term.
        values = columns(lengths)[column]
        return rows * widths + plan.reduce(np.add, of(values) - values)


class LoaderMeter:
    """The figures of a loader's epoch. They are worked out only when asked for.

    Attributes:
        pads_as_planned: Whether the loader itself makes the plan's shapes, so that none is read.
        skipped: The number of items left out in this epoch; ``None`` if none may be.
    """

    def __init__(self, cost: Cost) -> None:
        self.pads_as_planned = False
        self.skipped: int | None = None
        self._budget_check = BudgetCheck(cost)
        self._recent: deque[Reading] = deque(maxlen=RECENT_BATCHES)  # of this rank
        self._latest: tuple[list[list[float]], Cost] | None = None
        self._explained = False

    def result(self) -> Measurement:
        """The figures of this epoch so far. ``counted`` says whether they are the tensors'."""
        figures, counted = self._figures()
        if counted or self.pads_as_planned or not figures.batches:
            return replace(figures, counted=True)
        return _PlannedFigures(**vars(figures))

    def as_dict(self, prefix: str = "batching/") -> dict[str, float]:
        """`result` as a flat dict of numbers for any logger, with the count of skipped items."""
        figures = self.result().as_dict(prefix)
        if self.skipped is not None:
            figures[f"{prefix}skipped"] = self.skipped
        return figures

    def latest_padding(self) -> float:
        """The share of padding in this rank's latest batch."""
        assert self._latest
        by_column, cost = self._latest
        origins = choose_origins(self._recent) if self._recent else None
        real = sum(by_column[0])
        padded: float
        if origins and 0 in origins:
            extent = self._recent[-1].extents[origins[0]]
            real, padded = extent.frames, extent.rows * extent.width
        elif self._recent and self._recent[-1].measured:
            padded = self._recent[-1].measured[0]
        else:
            count = len(by_column[0])
            plan = Plan(np.arange(count), offsets_of([count]))
            padded = cost.total(np.array(by_column[0]), plan)[0]
        return max(0.0, 1 - real / padded) if padded else 0.0

    def _figures(self) -> tuple[Measurement, bool]:
        """The figures, and whether they are the tensors'."""
        raise NotImplementedError

    def _read(
        self, by_column: list[list[float]], shapes: Shapes | None, cost: Cost, own: bool
    ) -> Reading | None:
        """Take note of any rank's batch, whose items have these lengths."""
        if own:
            self._latest = (by_column, cost)
        if shapes is None or self.pads_as_planned:
            return None
        reading = Reading.of(by_column, shapes)
        self._budget_check.check(reading)
        if own:
            self._recent.append(reading)
        return reading

    def _count(
        self, drawn: Floats, batches: Plan, readings: Sequence[Reading]
    ) -> tuple[Floats, Plan] | None:
        """The lengths as the tensors hold them, and the batches priced by their tensors.

        ``batches`` takes the ``drawn`` lengths in their order. Without a reading for each batch,
        as on several ranks or after a resume, nothing is counted.
        """
        if not readings or len(readings) < len(batches):
            return None
        origins = choose_origins(readings)
        if origins is None:
            self._explain()
            return None

        held = drawn.copy()
        sizes = []
        for column, lengths in enumerate(columns(held)):
            if column not in origins:
                padded = np.array([reading.measured[column] for reading in readings])
                sizes.append((batches.sizes, padded / batches.sizes))
                continue
            frame = length_of_a_frame(origins[column], column, readings)
            assert frame is not None
            extents = [reading.extents[origins[column]] for reading in readings]
            rows, widths, _, frames, *_ = np.array(extents, float).T
            sizes.append((rows, widths * frame))
            if lengths.any() and not np.isclose(frames.sum() * frame, lengths.sum(), rtol=1e-12):
                lengths *= frames.sum() * frame / lengths.sum()
        cost = _Counted(batches.cost.batch_size, batches.cost.budgets, sizes)
        return held, batches.in_steps(batches.world_size, batches.accumulate, cost)

    def _explain(self) -> None:
        if not self._explained:
            self._explained = True
            logging.getLogger("batching").warning(
                "the batches are not the items' own arrays, padded, so the loader's meter gives "
                "the plan's figures. To count the tensors, give the loader measure=, a function "
                "from a batch to its padded size in the unit of the lengths"
            )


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
        largest=tally.largest,
        work=work,
    )
