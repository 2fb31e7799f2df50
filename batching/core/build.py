"""From a sampler's options to its scheduler, or to a refusal with advice that was tried."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace

from .by_group import ByGroup
from .checks import NotGiven, check_count
from .corrections import PLANNER
from .cost import Cost
from .curve import sort_key
from .errors import PieceError, UnevenRanks, cause_of
from .items import Items
from .options import DataOptions, HardwareOptions, features_of
from .pairs import check_pairs
from .scheduler import Scheduler
from .selection import Selection
from .spread import choose_spread

_Change = tuple[str, DataOptions, HardwareOptions]  # what to tell the user, and the options then
_FACTORS = (2, 4, 16)  # by which a limit is raised on trial


def build(
    kind: type[Scheduler], data: DataOptions, hardware: HardwareOptions, planner: int = PLANNER
) -> Scheduler:
    """A scheduler of this kind; or one that runs several, where the options need that."""
    try:
        return _build(kind, data, hardware, planner)
    except UnevenRanks as error:
        cause = error.cause
    remedies = [_first_that_builds(kind, changes) for changes in _changes(data, hardware)]
    advice = ", or ".join(filter(None, remedies))
    raise UnevenRanks(cause, f"set {advice}" if advice else "use fewer ranks or more items")


def _build(
    kind: type[Scheduler], data: DataOptions, hardware: HardwareOptions, planner: int
) -> Scheduler:
    check_pairs(features_of(data, hardware))
    hardware = choose_spread(data.strategy, hardware)
    selection = _select(data, hardware.cost, planner)
    for piece in data.pieces:
        own = piece.scheduler(data, hardware, selection)
        if own is not None:
            return own
    if hardware.same_group:
        return ByGroup(data, hardware, selection, kind)
    return kind(data, hardware, selection)


def _select(data: DataOptions, cost: Cost, planner: int) -> Selection:
    """The items of each epoch, under the strategy's cost, once every piece has been applied."""
    selection = _apply_pieces(data, cost, planner)
    own_cost = data.strategy.cost_for(selection.drawable)
    if own_cost is not cost:  # fixed shapes or packed rows, which follow from the items
        selection = _apply_pieces(data, own_cost, planner)
    own_cost.check_fit(selection.drawable.lengths, selection.drawable.ids)
    return selection


def _apply_pieces(data: DataOptions, cost: Cost, planner: int) -> Selection:
    items = Items(data.lengths, sort_key(data.lengths), cost, data.drop_last, planner)
    selection = Selection(items)
    for piece in data.pieces:
        varied = selection.varies
        try:
            for name, values in piece.per_item().items():
                check_count(name, values, len(data.lengths))
            selection = piece.select(selection, data.seed)
        except ValueError as error:
            raise PieceError(cause_of(error), getattr(error, "advice", "")) from error
        if varied and not selection.varies:
            raise ValueError(
                f"{type(piece).__name__} would undo the pieces before it, whose items change with "
                "the epoch: give it an earlier stage, or let it return selection.take(slots)"
            )
    return selection


def _first_that_builds(kind: type[Scheduler], changes: list[_Change]) -> str | None:
    for advice, data, hardware in changes:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                _build(kind, data, hardware, PLANNER)
        except ValueError:
            continue
        return advice
    return None


def _changes(data: DataOptions, hardware: HardwareOptions) -> Iterator[list[_Change]]:
    """For each option that may even out the ranks, the values to try, mildest first."""
    if not data.drop_last:
        yield [("drop_last=True", replace(data, drop_last=True), hardware)]

    yield [
        (text, replace(data, strategy=other), hardware) for text, other in data.strategy.roomier()
    ]

    larger = [_larger(hardware.cost, factor) for factor in _FACTORS]
    yield [(text, data, replace(hardware, cost=cost)) for text, cost in larger if text]

    if hardware.accumulate > 1:
        yield [("accumulate=None", data, replace(hardware, accumulate=NotGiven(1)))]

    fewer = [ranks for ranks in (hardware.world_size // 2, 1) if 0 < ranks < hardware.world_size]
    yield [(f"world_size={ranks}", data, replace(hardware, world_size=ranks)) for ranks in fewer]


def _larger(cost: Cost, factor: int) -> tuple[str, Cost]:
    """All limits times ``factor``: as text, and as a cost."""
    batch_size = cost.batch_size and cost.batch_size * factor
    budgets = tuple(b and replace(b, limit=b.limit * factor) for b in cost.budgets)
    settings = [f"batch_size={batch_size}"] if batch_size else []
    if any(budgets):
        limits = [budget and budget.limit for budget in budgets]
        settings.append(f"budget={tuple(limits) if limits[1:] else limits[0]!r}")
    return " with ".join(settings), Cost(batch_size, budgets)
