"""The result of a comparison, and the forms that it takes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._files import atomic_path
from ..core.arrays import columns
from ..core.cost import Cost
from . import table
from .subject import Subject
from .sweep import Sweeps, sweep
from .trial import Trial

if TYPE_CHECKING:
    from ..timing import EpochTime
    from .marks import Figure

VERSION = 1  # of the JSON
FIGURES = ("lengths", "batches", "tradeoff")


@dataclass(frozen=True)
class Row:
    """One way to batch. Shares are fractions of 1; counts and volumes are for one epoch.

    Attributes:
        strategy: The spec, or the name of the batches, as it was given.
        spec: The same with the options that were derived from the data.
        code: The Python that builds its sampler; ``None`` for another tool's batches.
        work_saved: The share of random batches' padded volume that it avoids.
        predicted: With a cost model, the epoch's ``seconds`` and their parts.

    The others are those of `Measurement`.
    """

    strategy: str
    spec: str
    code: str | None
    padding: float
    repeat_rate: float | None
    work_saved: float
    straggler_waste: float
    batches: float
    steps: float
    items: float
    min_size: int
    mean_size: float
    max_size: int
    largest: float
    real: float
    padded: float
    missing: int
    repeated: int
    predicted: EpochTime | None


class Comparison:
    """What `compare` found. It prints as a table, and notebooks show it as one.

    Attributes:
        rows: One `Row` for each strategy, then one for each of the other tools' batches.
    """

    def __init__(
        self,
        rows: tuple[Row, ...],
        trials: Sequence[Trial],
        subject: Subject,
        options: Mapping[str, Any],
        epochs: int,
        unlimited: bool,
        notes: Sequence[str],
    ) -> None:
        self.rows = rows
        self._trials, self._subject, self._options = trials, subject, options
        self._epochs, self._unlimited, self._notes = epochs, unlimited, notes

    @property
    def suggested(self) -> Row | None:
        """The most random of our rows that cost at most a tenth more than the cheapest of them."""
        ours = [row for row in self.rows if row.code]
        if len(ours) < 2 or self._epochs < 2:
            return None
        costs = {
            row: row.predicted.seconds if row.predicted else row.padded / (1 - row.straggler_waste)
            for row in ours
        }
        cheap = [row for row in ours if costs[row] <= min(costs.values()) * (1 + table.MARGIN)]
        # Nothing is more random than random batches; a lower repeat rate would be noise.
        return min(cheap, key=lambda row: (row.spec != "random", row.repeat_rate or 0, costs[row]))

    @cached_property
    def equivalent_budget(self) -> float | None:
        """The budget under which sorted batches take as many steps as under ``batch_size``."""
        size, budget = self._options["batch_size"], self._options["budget"]
        return self._subject.budget_for(size) if budget is None else None

    def as_dict(self) -> dict[str, Any]:
        """All figures as plain values, as ``batching compare --json`` prints them."""
        subject, options = self._subject, self._options
        limits = Cost.of(options["batch_size"], options["budget"], len(columns(subject.lengths)))
        return {
            "version": VERSION,
            "source": subject.description,
            "items": subject.count,
            "measured_items": len(subject.lengths),
            "unit": subject.unit,
            **limits.to_json(),
            "world_size": options["world_size"],
            "seed": int(options["seed"]),
            "epochs": self._epochs,
            "equivalent_budget": self.equivalent_budget,
            "suggested": self.suggested and self.suggested.strategy,
            "notes": self._table().notes,
            "strategies": [
                asdict(row) | {"predicted": row.predicted and row.predicted.as_dict()}
                for row in self.rows
            ],
        }

    def to_json(self) -> str:
        """`as_dict` as text."""
        return json.dumps(self.as_dict(), indent=2, allow_nan=False)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The report as one self-contained page, which is also written to ``path`` if given."""
        from .page import page_html

        page = page_html(self._table(), [self._figure(name) for name in FIGURES])
        if path is not None:
            with atomic_path(path) as scratch:
                scratch.write_bytes(page.encode())
        return page

    def plot(
        self, path: str | os.PathLike[str] | None = None, figures: str | Iterable[str] = FIGURES
    ) -> Any:
        """The report's figures as a matplotlib figure. Needs the extra ``plot``.

        Args:
            path: Where to save it, as PNG, SVG or PDF.
            figures: Which of ``"lengths"``, ``"batches"`` and ``"tradeoff"`` to draw.
        """
        from . import plot

        plot.check(path)
        names = list(dict.fromkeys([figures] if isinstance(figures, str) else figures))
        if not names or not set(names) <= set(FIGURES):
            raise ValueError(f"figures takes some of {', '.join(FIGURES)}, got {names}")
        return plot.draw([self._figure(name) for name in names], path)

    def _repr_html_(self) -> str:
        from .page import notebook_html

        return notebook_html(self._table())

    def __repr__(self) -> str:
        return table.as_text(self._table())

    def _figure(self, name: str) -> Figure:
        from . import figures

        if name == "lengths":
            return figures.histogram(self._subject)
        if name == "batches":
            return figures.batches(self._subject, self._trials)
        return figures.tradeoff(self._subject, self._trials, self._sweeps)

    @cached_property
    def _sweeps(self) -> Sweeps:
        names = (row.spec.partition(":")[0] for row in self.rows if row.code)
        return sweep(names, self._subject, self._options)

    def _table(self) -> table.Table:
        return table.describe(
            self.rows,
            self._subject,
            self._options,
            unlimited=self._unlimited,
            equivalent_budget=self.equivalent_budget,
            suggested=self.suggested,
            notes=self._notes,
        )
