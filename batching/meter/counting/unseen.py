"""The sizes of batches that this process has not seen: other ranks', and those before a resume.

A few rules cover how collate functions shape a batch. The one that gives the sizes of the seen
batches best is applied to the others.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.arrays import Floats, columns
from ...core.plan import Plan

Sizes = tuple[Floats, Floats]  # each batch's rows, and their frames
_ROUNDING = 1e-6  # 0.57 s times 100 is 56.99999999999999


def fill_in(lengths: Floats, plan: Plan, column: int, rate: float, seen: Sizes) -> Sizes:
    """``seen`` with an estimate wherever it is NaN. It must have at least one batch."""
    rows, widths = seen
    known = ~np.isnan(rows)
    volumes = (rows * widths)[known]

    def error(rule: Sizes) -> float:
        return float(np.abs((rule[0] * rule[1])[known] - volumes).sum())

    likely_rows, likely_widths = min(_rules(lengths, plan, column, rate, seen), key=error)

    # What the rule misses on average, as with augmentation, it will miss in the others too.
    predicted = (likely_rows * likely_widths)[known].sum()
    if predicted:
        likely_widths = np.rint(likely_widths * (volumes.sum() / predicted))
    return np.where(known, rows, likely_rows), np.where(known, widths, likely_widths)


def deal_unseen(lengths: Floats, plan: Plan, rate: float, options: Any, seen: Sizes) -> Sizes:
    """``seen`` with the rows that ``pack_collate`` makes under ``options`` wherever it is NaN."""
    rows = seen[0].copy()
    widths = seen[1].copy()
    frames = np.rint(columns(lengths)[0] * rate).astype(np.int64)
    for number in np.flatnonzero(np.isnan(rows)).tolist():
        layout = options.place(frames[plan[number]])
        rows[number] = layout.rows
        widths[number] = layout.width
    return rows, widths


def _rules(lengths: Floats, plan: Plan, column: int, rate: float, seen: Sizes) -> Iterator[Sizes]:
    known = ~np.isnan(seen[0])
    seen_rows = seen[0][known]
    seen_widths = seen[1][known]
    values = columns(lengths)[column]
    longest = plan.reduce(np.maximum, values)

    # As planned.
    planned_rows = plan.sizes if column else plan.cost.rows(plan, longest)
    yield planned_rows, np.rint(plan.cost.total(lengths, plan, column) * rate / planned_rows)

    # One width for all, with a row for each sequence or a fixed number of rows.
    rows = np.maximum(1, np.rint(plan.sizes * seen_rows.sum() / plan.sizes[known].sum()))
    fixed_width = np.full(len(plan), seen_widths[0])
    yield rows, fixed_width
    yield np.full(len(plan), seen_rows[0]), fixed_width

    # A row for each sequence, as wide as the longest plus any special tokens, rounded up, and
    # perhaps truncated.
    multiple = max(1, int(np.gcd.reduce(seen_widths.astype(np.int64))))
    most_added = float(np.max(seen_widths - rate * longest[known]))
    for step in 1, multiple:
        for added in 0, most_added - (step - 1):
            widths = np.ceil((rate * longest + added) / step - _ROUNDING) * step
            yield rows, widths.clip(min=1)
            yield rows, widths.clip(1, max(1, seen_widths.max()))

    # End to end in one row.
    yield np.ones(len(plan)), np.rint(rate * plan.reduce(np.add, values))
