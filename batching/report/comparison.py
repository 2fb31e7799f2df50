"""The result of a comparison, and the forms that it takes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from .._files import atomic_path
from ..core.arrays import columns
from ..core.cost import Cost
from . import figures, page, table
from .advice import Suggestion, suggest
from .baseline import Baseline
from .marks import Figure
from .row import Row
from .subject import Subject
from .sweep import Sweeps, sweep
from .trial import Trial, sampler_options

VERSION = 1  # of the JSON
FIGURES = ("lengths", "batches", "tradeoff", "steps")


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
        baseline: Baseline,
    ) -> None:
        self.rows = rows
        self._baseline = baseline
        self._trials, self._subject, self._options = trials, subject, options
        self._epochs, self._unlimited, self._notes = epochs, unlimited, notes

    @property
    def suggested(self) -> Row | None:
        """Of our rows within a tenth of the least cost, the one that drifts least.

        Where several drift as little as random batches, it is the most random of those.
        """
        return self._suggestion.row if self._suggestion else None

    @cached_property
    def _suggestion(self) -> Suggestion | None:
        if self._epochs < 2:  # which gives no repeat rate
            return None
        return suggest(self.rows, self._baseline)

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
            "source": subject.shareable_description,
            "items": subject.count,
            "measured_items": len(subject.lengths),
            "unit": subject.unit,
            **limits.to_json(),
            "world_size": options["world_size"],
            "accumulate": options["accumulate"],
            "seed": int(options["seed"]),
            "epochs": self._epochs,
            "equivalent_budget": self.equivalent_budget,
            "suggested": self.suggested and self.suggested.strategy,
            "reason": self._suggestion and self._suggestion.reason,
            "random_in_rows": self._baseline.figures(self._baseline.padding_in_rows),
            "random_by_length": self._baseline.figures(self._baseline.padding_by_length),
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
        """The report as one self-contained page, which is also written to ``path`` if given.

        Like the JSON, it names files without their folders, and quotes nothing from them.
        """
        shareable = replace(self._table(), source=self._subject.shareable_description.split("\n"))
        text = page.page_html(shareable, [self._figure(name) for name in FIGURES])
        if path is not None:
            with atomic_path(path) as scratch:
                scratch.write_bytes(text.encode())
        return text

    def plot(
        self, path: str | os.PathLike[str] | None = None, figures: str | Iterable[str] = FIGURES
    ) -> Any:
        """The report's figures as a matplotlib figure. Needs the extra ``plot``.

        Args:
            path: Where to save it, as PNG, SVG or PDF.
            figures: Which of ``"lengths"``, ``"batches"``, ``"tradeoff"`` and ``"steps"`` to draw.
                By default all four.
        """
        from . import plot

        plot.check(path)
        names = list(dict.fromkeys([figures] if isinstance(figures, str) else figures))
        if not names or not set(names) <= set(FIGURES):
            raise ValueError(f"figures takes some of {', '.join(FIGURES)}, got {names}")
        return plot.draw([self._figure(name) for name in names], path)

    def _repr_html_(self) -> str:
        return page.notebook_html(self._table())

    def __repr__(self) -> str:
        return table.as_text(self._table())

    def _figure(self, name: str) -> Figure:
        if name == "lengths":
            return figures.histogram(self._subject)
        if name == "batches":
            return figures.batches(self._subject, self._trials)
        if name == "steps":
            return figures.steps(self._subject, self._trials)
        return figures.tradeoff(self._subject, self._trials, self._sweeps)

    @cached_property
    def _sweeps(self) -> Sweeps:
        names = (row.spec.partition(":")[0] for row in self.rows if row.code)
        return sweep(names, self._subject, sampler_options(self._options))

    def _table(self) -> table.Table:
        return table.describe(
            self.rows,
            self._subject,
            self._options,
            unlimited=self._unlimited,
            equivalent_budget=self.equivalent_budget,
            suggestion=self._suggestion,
            baseline=self._baseline,
            notes=self._notes,
        )
