"""Random batches, and what they pad once a model rearranges each of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..collate.by_length.groups import choose_groups, default_call_cost
from ..collate.rows import cheapest_layout
from ..core.arrays import Floats, Indices
from ..core.plan import Plan
from .row import Row
from .subject import Subject

_WORTH_A_MENTION = 1.1  # the ratio of the padded volume to the rearranged one
_SAMPLED_BATCHES = 300
_GRID = 10_000  # fractional lengths are counted in so many steps for the longest
_LARGEST_COUNT = 2**31
_FRAMES_PER_SECOND = 25  # of a usual speech encoder; it only sets the cost of a call


class Baseline(NamedTuple):
    """Random batches, whether or not the table has them."""

    row: Row
    padding_in_rows: float
    padding_by_length: float

    @classmethod
    def of(cls, row: Row, plan: Plan, subject: Subject) -> Baseline:
        """From the row of random batches, and one of their epochs."""
        return cls(row, _padding_in_rows(subject.sizes, plan), _padding_by_length(subject, plan))

    def volume_at(self, padding: float) -> float:
        """An epoch's volume with this share of padding."""
        return self.row.real / (1 - padding)

    def saves(self, padding: float) -> bool:
        """Whether this share of padding is enough of a saving to be worth a mention."""
        return self.row.padded > _WORTH_A_MENTION * self.volume_at(padding)

    def figures(self, padding: float) -> dict[str, float]:
        """For the JSON."""
        return {"padding": padding, "padded": self.volume_at(padding)}


def _padding_in_rows(lengths: Floats, plan: Plan) -> float:
    """Once `pack_collate` has dealt each batch into rows."""
    # Where the frame rate is unknown, the one frame between items cannot be counted.
    frames, gap = (lengths.astype(np.int64), 1) if _are_counts(lengths) else (_on_grid(lengths), 0)
    real = volume = 0
    for batch in _sample_of(plan):
        layout = cheapest_layout(frames[batch], gap)
        real += int(frames[batch].sum())
        volume += layout.rows * layout.width
    return 1 - real / volume if volume else 0.0


def _padding_by_length(subject: Subject, plan: Plan) -> float:
    """Once `run_by_length` has cut each batch into groups, as it does on a CPU."""
    lengths = subject.sizes
    steps = lengths
    if subject.unit == "seconds" or not (subject.has_unit or _are_counts(lengths)):
        steps = lengths * _FRAMES_PER_SECOND
    frames = np.ceil(steps).astype(np.int64) if steps.max() <= _LARGEST_COUNT else _on_grid(steps)
    real = volume = 0.0
    for batch in _sample_of(plan):
        groups = choose_groups(frames[batch], default_call_cost(frames[batch]))
        real += float(lengths[batch].sum())
        volume += sum(len(rows) * float(lengths[batch[rows]].max()) for rows, _ in groups)
    return 1 - real / volume if volume else 0.0


def _sample_of(plan: Plan) -> Iterator[Indices]:
    numbers = np.unique(np.linspace(0, len(plan) - 1, _SAMPLED_BATCHES).astype(int))
    return (np.asarray(plan[number]) for number in numbers.tolist())


def _are_counts(lengths: Floats) -> bool:
    return not (lengths % 1).any() and bool(lengths.max() <= _LARGEST_COUNT)


def _on_grid(lengths: Floats) -> Indices:
    return np.rint(lengths * (_GRID / lengths.max())).astype(np.int64)
