"""A sampler's options, checked, and split by whether they may change when a run resumes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from . import pairs
from .arrays import Floats, columns
from .checks import NotGiven, as_lengths, check_bool, check_int
from .cost import Budget, Cost
from .selection import Piece
from .steps import Steps
from .strategy import Strategy

Budgets = float | Budget | Sequence[float | Budget | None] | None


class Options(TypedDict, total=False):
    """The keywords that every sampler takes."""

    batch_size: int | None
    budget: Budgets
    seed: int
    drop_last: bool
    rank: int
    world_size: int
    using: Iterable[Piece | Steps]


@dataclass(frozen=True, eq=False)
class DataOptions:
    """Options that must match when a saved state is loaded."""

    lengths: Floats
    strategy: Strategy
    seed: int
    drop_last: bool
    pieces: tuple[Piece, ...]

    @classmethod
    def of(
        cls, lengths: Any, strategy: Strategy, seed: int, drop_last: bool, using: Iterable[Any]
    ) -> DataOptions:
        """Check what a user gave."""
        pieces = sorted((p for p in using if isinstance(p, Piece)), key=lambda p: p.stage)
        seed, drop_last = check_int("seed", seed, 0), check_bool("drop_last", drop_last)
        return cls(as_lengths(lengths), strategy, seed, drop_last, tuple(pieces))


@dataclass(frozen=True)
class HardwareOptions:
    """Options that follow from the GPUs at hand, and so may change when a run resumes."""

    cost: Cost
    world_size: int
    steps: Steps

    @classmethod
    def of(
        cls, lengths: Floats, batch_size: Any, budget: Any, world_size: int, using: Iterable[Any]
    ) -> HardwareOptions:
        """Check what a user gave, or what a state holds."""
        cost = Cost.of(batch_size, budget, len(columns(lengths)))
        return cls(cost, check_int("world_size", world_size), steps_in(using))

    @property
    def step_batches(self) -> int:
        """The number of batches in an optimiser step, over all ranks."""
        return self.world_size * self.steps.accumulate


def features_of(data: DataOptions, hardware: HardwareOptions) -> set[str]:
    """What these options ask for, by the names that the table of refused pairs uses."""
    features = data.strategy.features.union(*(piece.features for piece in data.pieces))
    budgets = [budget for budget in hardware.cost.budgets if budget]
    present = {
        pairs.COLUMNS: data.lengths.ndim > 1,
        # `StepBatchSampler` fills steps instead of batches, which no budget hinders.
        pairs.DROP_LAST: data.drop_last and pairs.BATCHES_FIRST in features,
        pairs.NO_GROUPS: pairs.GROUPS not in features,
        pairs.SAME_GROUP: hardware.steps.same_group,
        pairs.SPREAD: hardware.steps.spread,
        pairs.UNBALANCED: not hardware.steps.balance,
        pairs.BUDGET: bool(budgets),
        pairs.NO_BUDGET: not budgets,
        pairs.NO_LIMIT: not budgets and not hardware.cost.batch_size,
        pairs.UNPADDED: any(not budget.padded for budget in budgets),
        pairs.ITEMS_MULTIPLE: hardware.cost.items_multiple > 1,
        pairs.OVERSIZE: any(budget.allow_oversize for budget in budgets),
    }
    return features | {name for name, is_present in present.items() if is_present}


def check_pieces(using: Any) -> list[Piece | Steps]:
    """What ``using`` holds, as a list with at most one piece of each kind."""
    pieces = list(using) if isinstance(using, Iterable) else [using]
    kinds = [type(piece) for piece in pieces]
    for piece in pieces:
        if not isinstance(piece, Piece | Steps):
            raise TypeError(f"using takes Steps, Keep, Mix and the other pieces, got {piece!r}")
        if kinds.count(type(piece)) > 1:
            raise ValueError(f"using has {type(piece).__name__} twice: combine them into one")
    return pieces


def steps_in(pieces: Iterable[Piece | Steps]) -> Steps:
    """The `Steps` among these pieces, or the default."""
    return next((piece for piece in pieces if isinstance(piece, Steps)), Steps())


def with_steps(pieces: Sequence[Piece | Steps], **changes: Any) -> list[Piece | Steps]:
    """These pieces, with some options of their `Steps` changed."""
    others = (piece for piece in pieces if not isinstance(piece, Steps))
    return [*others, replace(steps_in(pieces), **changes)]


def as_keywords(data: DataOptions, hardware: HardwareOptions, rank: int) -> dict[str, Any]:
    """The `Options` that build the same sampler again."""
    cost, steps = hardware.cost, hardware.steps
    budgets = [b.limit if b and b == Budget(b.limit) else b for b in cost.budgets]
    default_steps = steps == Steps() and isinstance(steps.accumulate, NotGiven)
    return {
        "batch_size": cost.batch_size,
        "budget": None if not any(budgets) else tuple(budgets) if budgets[1:] else budgets[0],
        "seed": data.seed,
        "drop_last": data.drop_last,
        "rank": rank,
        "world_size": hardware.world_size,
        "using": data.pieces if default_steps else (*data.pieces, steps),
    }
