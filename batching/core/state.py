"""Where a run stands, the saved form of that, and the batches that are left from there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from .checks import check_int, digest
from .errors import Refusal, differences
from .options import DataOptions, HardwareOptions
from .parts import build
from .scheduler import METHOD, Schedule, Scheduler
from .steps import Steps

FORMAT = 1
_SWITCHES = {"spread": False, "same_group": False}  # a state holds these only where they are on


class Stretch(NamedTuple):
    """A part of an epoch that ran on the same hardware, under one planning method."""

    hardware: HardwareOptions
    consumed: int  # batches on each rank
    method: int = 1


@dataclass(frozen=True)
class Position:
    """A place in an epoch.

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
        """The place after ``stretches``, as a sampler with the options ``here`` sees it."""
        done = tuple(stretch for stretch in stretches if stretch.consumed)
        if done and done[-1].hardware == here:
            return cls(epoch, done[-1].consumed, done[:-1], done[-1].method)
        return cls(epoch, 0, done)


def replay(position: Position, present: Scheduler, kind: type[Scheduler]) -> Schedule:
    """The batches of the present stretch, which hold the items that earlier ones have left."""
    built = {(present.hardware, method): present for method in range(present.method, METHOD + 1)}

    def scheduler(stretch: Stretch) -> Scheduler:
        if (key := (stretch.hardware, stretch.method)) not in built:
            built[key] = build(kind, present.data, *key)
        return built[key]

    stretches = [*position.earlier, Stretch(present.hardware, 0, position.method)]
    schedule = scheduler(stretches[0]).epoch(position.epoch)
    for restart, (before, stretch) in enumerate(pairwise(stretches), 1):
        left = schedule.plan(before.consumed)
        schedule = scheduler(stretch).rest(position.epoch, restart, left, stretch.method)
    return schedule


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
    method = position.method if position.earlier else min(position.method, scheduler.method)
    earlier = [
        {**_to_json(hardware), "consumed": consumed} | ({} if used == method else {"planner": used})
        for hardware, consumed, used in position.earlier
    ]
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
        if not isinstance(earlier := state["earlier"], list):
            raise TypeError(f"the state's earlier must be a list, got {earlier!r}")
        shared = {key: state[key] for key in ("version", "planner")}
        parts = [{**shared, **part} for part in [*earlier, state]]
        for key, known in ("version", FORMAT), ("planner", METHOD):
            if unknown := [part[key] for part in parts if part[key] not in range(1, known + 1)]:
                raise ValueError(
                    f"the state has {key} {unknown[0]!r} and this release knows up to {known}: "
                    "upgrade sequence-batching"
                )
        _check_agreement(state, identity, scheduler, new_limits)
        stretches = [_stretch(part, scheduler.data) for part in parts]
        epoch = check_int("the state's epoch", state["epoch"], 0)
    except KeyError as error:
        raise ValueError(f"not a whole sampler state: it lacks {error}") from None
    return Position.after(epoch, stretches, scheduler.hardware)


def _check_agreement(
    state: Mapping[str, Any], identity: dict[str, Any], scheduler: Scheduler, new_limits: bool
) -> None:
    # States of the first release do not hold the options of a custom order.
    present = {key: value for key, value in identity.items() if key != "options" or key in state}
    state, hardware = {**_SWITCHES, **state}, scheduler.hardware
    if scheduler.keeps_steps:  # which accumulation does not change, but same_group would
        identity = present = present | {"same_group": hardware.steps.same_group}
    if not new_limits:
        # Accumulation usually changes along with the number of ranks.
        same_ranks = state["world_size"] == hardware.world_size and not scheduler.keeps_steps
        present = present | (
            _SWITCHES | _to_json(hardware) if same_ranks else hardware.cost.to_json()
        )
    saved = {key: state[key] for key in present}
    if sides := differences(saved, present, "saved {}", "here {}"):
        only_limits = all(saved[key] == present[key] for key in identity.keys() & present)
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
