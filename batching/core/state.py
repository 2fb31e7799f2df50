"""A sampler's position as JSON values, and the checks on loading them."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from ..migrations import sampler_states
from .checks import check_int, digest
from .corrections import PLANNER
from .errors import Refusal, differences
from .options import DataOptions, HardwareOptions
from .position import Position as Position
from .position import Stretch
from .scheduler import Scheduler

FORMAT = 2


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
    return {
        "version": FORMAT,
        **deepcopy(identity),
        "epoch": position.epoch,
        **_save_stretch(position.present(scheduler.hardware)),
        "earlier": [_save_stretch(stretch) for stretch in position.earlier],
    }


def load(
    state: Mapping[str, Any], identity: dict[str, Any], scheduler: Scheduler, new_limits: bool
) -> Position:
    """The position in ``state``, as a sampler with this ``scheduler`` sees it."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a sampler state is a dict from state_dict(), got {type(state).__name__}")
    try:
        if not isinstance(state["earlier"], list):
            raise TypeError(f"the state's earlier must be a list, got {state['earlier']!r}")
        check_version("version", state["version"], FORMAT)
        state = sampler_states.upgrade(state, identity)
        parts = [*state["earlier"], state]
        for part in parts:
            check_version("planner", part["planner"], PLANNER)
        _check_agreement(state, identity, scheduler, new_limits)
        stretches = [_load_stretch(part, scheduler.data) for part in parts]
        epoch = check_int("the state's epoch", state["epoch"], 0)
    except KeyError as error:
        raise ValueError(f"not a whole sampler state: it lacks {error}") from None
    return Position.after(epoch, stretches, scheduler.hardware)


def save_position(position: Position) -> dict[str, Any]:
    """A position as a sampler's pickle holds it. It needs no scheduler, unlike `save`."""
    return vars(position) | {"earlier": [_save_stretch(stretch) for stretch in position.earlier]}


def load_position(saved: dict[str, Any], data: DataOptions) -> Position:
    """The position that `save_position` stored."""
    earlier = tuple(_load_stretch(part, data) for part in saved["earlier"])
    return Position(**saved | {"earlier": earlier})


def _save_stretch(stretch: Stretch) -> dict[str, Any]:
    return stretch.hardware.to_json() | {"consumed": stretch.consumed, "planner": stretch.planner}


def _load_stretch(saved: Mapping[str, Any], data: DataOptions) -> Stretch:
    consumed = check_int("the state's consumed", saved["consumed"], 0)
    return Stretch(HardwareOptions.from_json(saved, data.lengths), consumed, saved["planner"])


def check_version(key: str, version: Any, newest: int) -> None:
    """Refuse a state that a newer release wrote."""
    if version not in range(1, newest + 1):
        raise Refusal(
            f"the state has {key} {version!r} and this release knows up to {newest}",
            "upgrade sequence-batching",
        )


def _check_agreement(
    state: Mapping[str, Any], identity: dict[str, Any], scheduler: Scheduler, new_limits: bool
) -> None:
    hardware = scheduler.hardware
    fixed = dict(identity)
    # StepBatchSampler's steps do not depend on `accumulate`, so it may differ on resuming.
    # `same_group` changes them, so it must match.
    if scheduler.keeps_steps:
        fixed["same_group"] = hardware.same_group

    limits = {}
    if not new_limits:
        limits = hardware.cost.to_json()
        # Accumulation usually changes along with the number of ranks.
        if state["world_size"] == hardware.world_size and not scheduler.keeps_steps:
            limits = hardware.to_json()

    saved = {key: state[key] for key in fixed | limits}
    sides = differences(saved, fixed | limits, "saved {}", "here {}")
    if not sides:
        return
    cause = f"the state comes from a different sampler ({sides})"
    if any(saved[key] != value for key, value in fixed.items()):
        raise Refusal(cause)
    raise Refusal(cause, "to finish the epoch under the new limits, pass new_limits=True")
