"""A sampler's options, checked, and split by whether they may change when a run resumes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypedDict

from . import pairs
from .arrays import Floats, columns
from .checks import NotGiven, as_lengths, check_bool, check_int, is_given
from .cost import Budget, Cost
from .item_cost import ItemCost
from .selection import Piece
from .steps import Steps
from .strategy import Strategy

if TYPE_CHECKING:
    from typing_extensions import Unpack as Unpack
elif sys.version_info >= (3, 11):
    from typing import Unpack
else:

    class Unpack:
        """Stands in for `typing.Unpack`, so that `typing.get_type_hints` works."""

        def __class_getitem__(cls, options: Any) -> Any:
            return Any


Budgets = float | Budget | Sequence[float | Budget | None] | None


class OptionsButAccumulate(TypedDict, total=False):
    """`Options` for a sampler that names ``accumulate`` itself."""

    batch_size: int | None
    budget: Budgets
    seed: int
    drop_last: bool
    rank: int
    world_size: int
    spread: bool | None
    using: Iterable[Piece | Steps]


class Options(OptionsButAccumulate, total=False):
    """The keywords that every sampler takes."""

    accumulate: int | None


@dataclass(frozen=True, eq=False)
class DataOptions:
    """Options that must match when a saved state is loaded."""

    lengths: Floats
    strategy: Strategy
    seed: int
    drop_last: bool
    pieces: tuple[Piece, ...]
    item_cost: ItemCost | None = None

    @classmethod
    def of(
        cls, lengths: Any, strategy: Strategy, seed: int, drop_last: bool, using: Iterable[Any]
    ) -> DataOptions:
        """Check what a user gave."""
        pieces = sorted((p for p in using if isinstance(p, Piece)), key=lambda p: p.stage)
        seed = check_int("seed", seed, 0)
        drop_last = check_bool("drop_last", drop_last)
        return cls(as_lengths(lengths), strategy, seed, drop_last, tuple(pieces))


@dataclass(frozen=True)
class HardwareOptions:
    """Options that follow from the GPUs at hand, and so may change when a run resumes.

    Attributes:
        spread: ``None`` as a sampler holds its default. A scheduler's is true or false.
        whole_rounds: Whether ``spread`` moves whole rounds, so that their batches stay alike.
    """

    cost: Cost
    world_size: int
    accumulate: int
    balance: bool
    spread: bool | None
    same_group: bool
    whole_rounds: bool = False

    @classmethod
    def of(
        cls, lengths: Floats, batch_size: Any, budget: Any, world_size: int, steps: Steps
    ) -> HardwareOptions:
        """Check what a user gave. From here on, nothing needs `Steps`."""
        cost = Cost.of(batch_size, budget, len(columns(lengths)))
        world_size = check_int("world_size", world_size)
        accumulate = steps.accumulate or NotGiven(1)
        return cls(cost, world_size, accumulate, steps.balance, steps.spread, steps.same_group)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], data: DataOptions) -> HardwareOptions:
        """Check what `to_json` stored."""
        steps = Steps(saved["balance"], saved["accumulate"], saved["spread"], saved["same_group"])
        cost = Cost.from_json(saved, len(columns(data.lengths)), data.item_cost)
        options = cls.of(data.lengths, cost.batch_size, cost.budgets, saved["world_size"], steps)
        return replace(options, whole_rounds=check_bool("whole_rounds", saved["whole_rounds"]))

    def to_json(self) -> dict[str, Any]:
        """All options as plain values."""
        return self.cost.to_json() | {
            "world_size": int(self.world_size),
            "accumulate": int(self.accumulate),
            "balance": self.balance,
            "spread": self.spread,
            "same_group": self.same_group,
            "whole_rounds": self.whole_rounds,
        }

    @property
    def step_batches(self) -> int:
        """The number of batches in an optimiser step, over all ranks."""
        return self.world_size * self.accumulate


def features_of(data: DataOptions, hardware: HardwareOptions) -> set[str]:
    """What these options ask for, by the names that the table of refused pairs uses."""
    features = data.strategy.features.union(*(piece.features for piece in data.pieces))
    budgets = [budget for budget in hardware.cost.budgets if budget]
    present = {
        pairs.COLUMNS: data.lengths.ndim > 1,
        # `StepBatchSampler` fills steps instead of batches, which no budget hinders.
        pairs.DROP_LAST: data.drop_last and pairs.BATCHES_FIRST in features,
        pairs.NO_GROUPS: pairs.GROUPS not in features,
        pairs.SAME_GROUP: hardware.same_group,
        pairs.SPREAD: bool(hardware.spread),
        pairs.UNBALANCED: not hardware.balance,
        pairs.BUDGET: bool(budgets),
        pairs.NO_BUDGET: not budgets,
        pairs.NO_LIMIT: not budgets and not hardware.cost.batch_size,
        pairs.UNPADDED: any(not budget.padded for budget in budgets),
        pairs.ITEMS_MULTIPLE: hardware.cost.items_multiple > 1,
        pairs.ITEM_COST: hardware.cost.item_cost is not None,
        pairs.OVERSIZE: any(budget.allow_oversize for budget in budgets),
    }
    return features | {name for name, is_present in present.items() if is_present}


def check_pieces(using: Any) -> list[Piece | Steps]:
    """What ``using`` holds, as a list with at most one piece of each kind."""
    listed = isinstance(using, Iterable) and not isinstance(using, Mapping)
    pieces = [_from_hydra(piece) for piece in (using if listed else [using])]
    kinds = [type(piece) for piece in pieces]
    for piece in pieces:
        if not isinstance(piece, Piece | Steps):
            raise TypeError(f"using takes Steps, Keep, Mix and the other pieces, got {piece!r}")
        if kinds.count(type(piece)) > 1:
            raise ValueError(f"using has {type(piece).__name__} twice: combine them into one")
    return pieces


def _from_hydra(piece: Any) -> Any:
    """Hydra turns a dataclass in a list back into a configuration; this undoes that."""
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf and isinstance(piece, omegaconf.DictConfig):
        return omegaconf.OmegaConf.to_object(piece)
    return piece


def steps_in(pieces: Iterable[Piece | Steps]) -> Steps:
    """The `Steps` among these pieces, or the default."""
    return next((piece for piece in pieces if isinstance(piece, Steps)), Steps())


def merged_steps(steps: Steps, accumulate: int | None, spread: bool | None) -> Steps:
    """``steps`` with a sampler's two keywords of the same names."""
    if accumulate is not None:
        if is_given(steps.accumulate):
            raise ValueError("give accumulate to the sampler or to Steps, not both")
        steps = replace(steps, accumulate=accumulate)
    if spread is not None:
        if steps.spread and not check_bool("spread", spread):
            raise ValueError("give spread to the sampler or to Steps, not both")
        steps = replace(steps, spread=spread)
    return steps


def as_keywords(data: DataOptions, hardware: HardwareOptions, rank: int) -> dict[str, Any]:
    """The `Options` that were given, which build the same sampler again."""
    using: tuple[Piece | Steps, ...] = data.pieces
    steps = Steps(balance=hardware.balance, same_group=hardware.same_group)
    if steps != Steps():
        using += (steps,)
    keywords = {
        "batch_size": hardware.cost.batch_size,
        "budget": _as_given(hardware.cost.budgets),
        "seed": int(data.seed) if data.seed else data.seed,  # a trainer's seed counts as given
        "drop_last": data.drop_last or None,
        "rank": rank,
        "world_size": hardware.world_size,
        "accumulate": hardware.accumulate,
        "spread": hardware.spread,
        "using": using or None,
    }
    return {name: value for name, value in keywords.items() if is_given(value)}


def _as_given(budgets: tuple[Budget | None, ...]) -> Budgets:
    """The shortest way to write these budgets."""
    if not any(budgets):
        return None
    plain = tuple(b.limit if b and b == Budget(b.limit) else b for b in budgets)
    prices_all_columns = budgets[0] and budgets[0].item_cost and not any(budgets[1:])
    return plain[0] if len(plain) == 1 or prices_all_columns else plain
