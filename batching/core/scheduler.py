"""What makes epochs: a pure function of lengths, options and the epoch's number."""

from __future__ import annotations

from dataclasses import dataclass

from .arrays import Indices
from .checks import check_count
from .cost import Cost
from .curve import sort_key
from .items import Items
from .options import DataOptions, HardwareOptions
from .plan import Plan
from .random import RandomSource
from .selection import Selection

# The newest planning method. A version is added only to correct wrong plans: all others stay the
# same, and saved states name the oldest version that gives their batches.
METHOD = 2


@dataclass(frozen=True)
class Schedule:
    """An epoch of all ranks, from which each rank builds only its own batches.

    Attributes:
        batches: In any order, with the cost that prices them.
        order: Their numbers, step by step and rank by rank, unless they stand in that order.
        hardware: What they were planned for.
        method: The oldest planning method that gives them.
    """

    batches: Plan
    order: Indices | None
    hardware: HardwareOptions
    method: int

    def plan(self, consumed: int = 0, rank: int | None = None) -> Plan:
        """What is left after ``consumed`` batches on each rank: for one rank, or for all."""
        ranks = self.hardware.world_size
        if consumed > (most := len(self.batches) // ranks):
            raise ValueError(f"consumed is {consumed}, but the epoch has {most} batches a rank")
        which = slice(consumed * ranks + (rank or 0), None, 1 if rank is None else ranks)
        plan = self.batches[which] if self.order is None else self.batches.take(self.order[which])
        ranks = ranks if rank is None else 1
        return plan.in_steps(ranks, self.hardware.steps.accumulate)


class Scheduler:
    """Plans any epoch, with the same number of batches in each. Subclasses say how.

    Attributes:
        selection: The items of each epoch, after the pieces.
        strategies: The strategy of each group, with what it derived from the data.
        count: The number of batches in an epoch, over all ranks.
        method: The oldest planning method that gives the same epochs as the one asked for.
    """

    count: int
    needs_accumulation = False  # whether the batches are wrong under another accumulation
    keeps_steps = False  # whether a resume on other hardware goes on with the same steps

    def __init__(self, data: DataOptions, hardware: HardwareOptions, selection: Selection) -> None:
        self.data, self.hardware, self.selection = data, hardware, selection
        self.strategies, self.method = {0: data.strategy}, selection.method

    @property
    def spec(self) -> str:
        """The strategy as text, with what it derived from the data if all groups agree on that."""
        specs = {strategy.spec for strategy in self.strategies.values()}
        return specs.pop() if len(specs) == 1 else self.data.strategy.spec

    def sorts(self, epoch: int) -> bool:
        """Whether this epoch goes from short to long."""
        return any(epoch < piece.sorted_epochs for piece in self.data.pieces)

    def epoch(self, number: int) -> Schedule:
        """The whole of an epoch."""
        raise NotImplementedError

    def rest(self, number: int, restart: int, left: Plan, method: int) -> Schedule:
        """New batches for those ``left`` in an epoch that resumes on other hardware.

        ``restart`` counts, from 1, how often that has happened in this epoch. ``method`` is the
        planning method to follow, which is no older than `method`.
        """
        raise NotImplementedError

    def _random(self, number: int, *stream: int) -> RandomSource:
        return RandomSource(self.data.seed, *stream, number)


def select(data: DataOptions, cost: Cost, method: int) -> Selection:
    """The items of each epoch, under the strategy's cost, once every piece has been applied."""
    selection = Selection(Items(data.lengths, sort_key(data.lengths), cost, data.drop_last, method))
    for piece in data.pieces:
        for name, values in piece.per_item().items():
            check_count(name, values, len(data.lengths))
        selection = piece.select(selection, data.seed)
    if not cost.fixes_shapes and (own := data.strategy.cost_for(selection.drawable)) is not cost:
        return select(data, own, method)
    cost.check_fit(selection.drawable.lengths, selection.drawable.ids)
    return selection
