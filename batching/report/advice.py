"""Which row to suggest, the reason for it, and what taking it would change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..collate.rows import cheapest_layout
from ..core.arrays import Floats
from ..core.plan import Plan
from ..corpora.errors import printable
from .row import Row

_MARGIN = 0.1  # how much more than the cheapest row a suggested one may cost
_AS_RANDOM = 2  # a drift up to this is within the noise of random batches
_OTHER_SCHEDULE = 1.25  # from this ratio of updates on, the learning rate's schedule should follow

_SAMPLED_BATCHES = 300
_GRID = 10_000  # fractional lengths are laid in rows in so many steps for the longest


class Baseline(NamedTuple):
    """Random batches, whether or not the table has them; and their padding when laid in rows."""

    row: Row
    padding_in_rows: float

    @property
    def volume_in_rows(self) -> float:
        """The size of all their rows."""
        return self.row.real / (1 - self.padding_in_rows)

    @property
    def rows_pay(self) -> bool:
        """Whether rows save enough to be worth a mention."""
        return self.row.padded > (1 + _MARGIN) * self.volume_in_rows


class Suggestion(NamedTuple):
    """A row, and the sentences that say why."""

    row: Row
    reason: str


def suggest(rows: Sequence[Row], random: Row) -> Suggestion | None:
    """Among our cheap rows, those that drift least; and of these, the most random."""
    ours = [row for row in rows if row.code]
    if len(ours) < 2:
        return None
    least_cost = min(map(_cost, ours))
    cheap = [row for row in ours if _cost(row) <= least_cost * (1 + _MARGIN)]
    most_drift = max(_AS_RANDOM, min(row.drift for row in cheap))
    steady = [row for row in cheap if row.drift <= most_drift]
    # Nothing is more random than random batches; a lower repeat rate would be noise.
    best = min(steady, key=lambda row: (row.spec != "random", row.repeat_rate or 0, _cost(row)))

    cost = "time" if best.predicted else "work"
    within = f"within {_MARGIN:.0%} of the least {cost}"
    if len(cheap) == 1:
        why = f"It is the only strategy {within}."
    elif len(steady) == 1:
        why = f"Of the strategies {within}, it drifts least."
    else:
        why = f"Of the strategies {within} that drift little, it is the most random."
    sentences = [f"Suggested: {printable(best.spec)}.", why]

    steadier = [row for row in ours if row.drift < best.drift and best.drift > _AS_RANDOM]
    if steadier:
        other = min(steadier, key=_cost)
        extra = _cost(other) / _cost(best) - 1
        sentences.append(
            f"The row {printable(other.spec)} drifts less, for {extra:.0%} more {cost}."
        )
    if best.spec != "random":
        sentences.append(_changes(best, random))
    return Suggestion(best, " ".join(sentences))


def _cost(row: Row) -> float:
    return row.predicted.seconds if row.predicted else row.real / (row.efficiency or 1)


def _changes(row: Row, random: Row) -> str:
    if _steps(row) == _steps(random):
        return f"Like random batches, it makes {_steps(row)}."
    text = f"It makes {_steps(row)}, where random batches make {_steps(random)}."
    fewer, more = sorted([row.optimizer_steps, random.optimizer_steps])
    if more > _OTHER_SCHEDULE * fewer:
        text += " Fit the learning rate and its schedule to that."
    return text


def _steps(row: Row) -> str:
    sizes = f"{row.min_size:,}"
    if row.max_size > row.min_size:
        sizes += f" to {row.max_size:,}"
    return f"{row.optimizer_steps:,.0f} updates an epoch, with {sizes} items in a batch"


def padding_in_rows(lengths: Floats, plan: Plan) -> float:
    """The padding of these batches once `pack_collate` has dealt each into rows."""
    if (lengths % 1).any() or lengths.max() > 2**31:
        # The frame rate is unknown, so the one frame between items cannot be counted.
        frames = np.rint(lengths * (_GRID / lengths.max())).astype(np.int64)
        gap = 0
    else:
        frames = lengths.astype(np.int64)
        gap = 1
    real = volume = 0
    for number in np.unique(np.linspace(0, len(plan) - 1, _SAMPLED_BATCHES).astype(int)).tolist():
        batch = frames[plan[number]]
        layout = cheapest_layout(batch, gap)
        real += int(batch.sum())
        volume += layout.rows * layout.width
    return 1 - real / volume if volume else 0.0
