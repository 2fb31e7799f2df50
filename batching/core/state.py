"""Where a run stands, the saved form of that, and the batches that are left from there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .build import build
from .checks import check_int, digest
from .errors import Refusal, differences
from .methods import FIRST_METHOD, METHOD
from .options import DataOptions, HardwareOptions
from .scheduler import Schedule, Scheduler
from .steps import Steps

FORMAT = 1
_SWITCHES = {"spread": False, "same_group": False}  # a state holds these only where they are on


class Stretch(NamedTuple):
    """A part of an epoch that ran on the same hardware, under one planning method."""

    hardware: HardwareOptions
    consumed: int  # batches on each rank
    method: int = FIRST_METHOD


@dataclass(frozen=True)
class Position:
    """A point in an epoch.

    Attributes:
        epoch: Its number.
        consumed: The batches that each rank has trained on with the present hardware options.
        earlier: The epoch's stretches before those options last changed.
        method: The planning method of the present stretch.
    """

    epoch: int
    consumed: int = 0
    earlier: tuple[Stretch, ...] = ()
    method: int = METHOD

    @classmethod
    def after(cls, epoch: int, stretches: Sequence[Stretch], here: HardwareOptions) -> Position:
        """The point after ``stretches``, as a sampler with the options ``here`` sees it."""
        done = tuple(stretch for stretch in stretches if stretch.consumed)
        if done and done[-1].hardware == here:
            return cls(epoch, done[-1].consumed, done[:-1], done[-1].method)
        return cls(epoch, 0, done)


def replay(position: Position, present: Scheduler, kind: type[Scheduler]) -> Schedule:
    """The batches of the present stretch, which hold the items that earlier ones have left."""
    # A scheduler serves every method from the oldest that would have built it alike.
    built = {(present.hardware, method): present for method in range(present.method, METHOD + 1)}

    left = None
    stretches = [*position.earlier, Stretch(present.hardware, 0, position.method)]
    for restart, (hardware, consumed, method) in enumerate(stretches):
        if (hardware, method) not in built:
            built[hardware, method] = build(kind, present.data, hardware, method)
        scheduler = built[hardware, method]
        epoch = scheduler.describe(position.epoch, method, restart)
        schedule = scheduler.epoch(epoch) if left is None else scheduler.rest(epoch, left)
        schedule = scheduler.spread_in_time(schedule, epoch)
        if restart < len(position.earlier):
            left = schedule.plan(consumed)
    return replace(schedule, method=max(scheduler.method, epoch.rules.oldest))


def identify(data: DataOptions) -> dict[str, Any]:
    """What a state and the sampler that loads it must agree on."""
    return {
        "items": len(data.lengths),
        "lengths": digest(data.lengths),
        **data.strategy.to_json(),
        "seed": int(data.seed),
        "drop_last": data.drop_last,
        "using": [{"piece": type(piece).__name__, **piece.to_json()} for piece in data.pieces],
    }


def save(identity: dict[str, Any], position: Position, scheduler: Scheduler) -> dict[str, Any]:
    """A position as JSON values."""
    method = position.method
    if not position.earlier and not position.consumed:  # no batch is planned yet
        method = min(method, scheduler.method)
    earlier = []
    for stretch in position.earlier:
        earlier.append({**_to_json(stretch.hardware), "consumed": stretch.consumed})
        if stretch.method != method:
            earlier[-1]["planner"] = stretch.method
    return {
        "version": FORMAT,
        "planner": method,
        **deepcopy(identity),
        **_to_json(scheduler.hardware),
        "epoch": position.epoch,
        "consumed": position.consumed,
        "earlier": earlier,
    }


def load(
    state: Mapping[str, Any], identity: dict[str, Any], scheduler: Scheduler, new_limits: bool
) -> Position:
    """The position in ``state``, as a sampler with this ``scheduler`` sees it."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a sampler state is a dict from state_dict(), got {type(state).__name__}")
    try:
        earlier = state["earlier"]
        if not isinstance(earlier, list):
            raise TypeError(f"the state's earlier must be a list, got {earlier!r}")
        shared = {key: state[key] for key in ("version", "planner")}
        parts = [{**shared, **part} for part in [*earlier, state]]
        _check_versions(parts)
        _check_agreement(state, identity, scheduler, new_limits)
        stretches = [_stretch(part, scheduler.data) for part in parts]
        epoch = check_int("the state's epoch", state["epoch"], 0)
    except KeyError as error:
        raise ValueError(f"not a whole sampler state: it lacks {error}") from None
    return Position.after(epoch, stretches, scheduler.hardware)


def _check_versions(parts: list[dict[str, Any]]) -> None:
    for key, newest in ("version", FORMAT), ("planner", METHOD):
        for part in parts:
            if part[key] not in range(1, newest + 1):
                raise Refusal(
                    f"the state has {key} {part[key]!r} and this release knows up to {newest}",
                    "upgrade sequence-batching",
                )


def _check_agreement(
    state: Mapping[str, Any], identity: dict[str, Any], scheduler: Scheduler, new_limits: bool
) -> None:
    hardware = scheduler.hardware
    fixed = dict(identity)
    if "options" not in state:  # the oldest states do not hold the options of a custom order
        fixed.pop("options", None)
    # StepBatchSampler's steps do not depend on `accumulate`, so it may differ on resuming.
    # `same_group` changes them, so it must match.
    if scheduler.keeps_steps:
        fixed["same_group"] = hardware.steps.same_group

    limits = {}
    if not new_limits:
        limits = hardware.cost.to_json()
        # Accumulation usually changes along with the number of ranks.
        if state["world_size"] == hardware.world_size and not scheduler.keeps_steps:
            limits = _SWITCHES | _to_json(hardware)

    state = {**_SWITCHES, **state}
    saved = {key: state[key] for key in fixed | limits}
    sides = differences(saved, fixed | limits, "saved {}", "here {}")
    if sides:
        only_limits = all(saved[key] == value for key, value in fixed.items())
        advice = "to finish the epoch under the new limits, pass new_limits=True"
        raise Refusal(f"the state comes from a different sampler ({sides})", advice * only_limits)


def _to_json(hardware: HardwareOptions) -> dict[str, Any]:
    steps = {"balance": hardware.steps.balance, "accumulate": int(hardware.steps.accumulate)}
    steps |= {name: True for name in _SWITCHES if getattr(hardware.steps, name)}
    return {**hardware.cost.to_json(), "world_size": int(hardware.world_size), **steps}


def _stretch(saved: Mapping[str, Any], data: DataOptions) -> Stretch:
    steps = Steps(
        saved["balance"], saved["accumulate"], **{k: saved.get(k, False) for k in _SWITCHES}
    )
    hardware = HardwareOptions.of(
        data.lengths, saved["batch_size"], saved["budget"], saved["world_size"], [steps]
    )
    return Stretch(
        hardware, check_int("the state's consumed", saved["consumed"], 0), saved["planner"]
    )
