"""One line of a comparison."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..timing import EpochTime


@dataclass(frozen=True)
class Row:
    """One way to batch. Shares are fractions of 1; counts and volumes are for one epoch.

    Attributes:
        strategy: The spec, or the name of the batches, as it was given.
        spec: The same with the options that were derived from the data.
        code: The Python that builds its sampler, to which a loader adds the ranks; ``None`` for
            another tool's batches.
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
    efficiency: float
    step_skew: float
    shapes: int
    optimizer_steps: float
    drift: float
