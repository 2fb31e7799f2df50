"""A sampler's position as JSON values, and the checks on loading them."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from ..migrations import sampler_states
from .checks import check_int, digest, is_given
from .corrections import PLANNER
from .errors import Refusal, differences
from .item_cost import fingerprint
from .options import DataOptions, HardwareOptions
from .position import Position as Position
from .position import Stretch
from .scheduler import Scheduler

FORMAT = 2


def identify(data: DataOptions) -> dict[str, Any]:
    """What a state and the sampler that loads it must agree on."""
    identity = {
        "items": len(data.lengths),
        "lengths": digest(data.lengths),
        **data.strategy.to_json(),
        "seed": int(data.seed),
        "drop_last": data.drop_last,
        "using": [{"piece": type(piece).__name__, **piece.to_json()} for piece in data.pieces],
    }
    if data.item_cost:
        identity["item_cost"] = fingerprint(data.item_cost, data.lengths)
    return identity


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
    state: Mapping[str, Any],
    identity: dict[str, Any],
    given: HardwareOptions,
    scheduler: Scheduler,
    new_limits: bool,
) -> Position:
    """The position in ``state``, for a sampler with the options ``given`` and this scheduler."""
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
        _check_identity(state, identity, scheduler)
        stretches = [_load_stretch(part, scheduler.data) for part in parts]
        epoch = check_int("the state's epoch", state["epoch"], 0)
    except KeyError as error:
        raise ValueError(f"not a whole sampler state: it lacks {error}") from None
    if not new_limits:
        _check_limits(stretches[-1], given, scheduler)
    return Position.after(epoch, stretches, given, scheduler.hardware)


def save_position(position: Position) -> dict[str, Any]:
    """A position as a sampler's pickle holds it. It needs no scheduler, unlike `save`."""
    earlier = [_save_stretch(stretch) for stretch in position.earlier]
    return vars(position) | {"earlier": earlier, "kept": position.kept and position.kept.to_json()}


def load_position(saved: dict[str, Any], data: DataOptions) -> Position:
    """The position that `save_position` stored."""
    earlier = tuple(_load_stretch(part, data) for part in saved["earlier"])
    kept = HardwareOptions.from_json(saved["kept"], data) if saved.get("kept") else None
    planner = saved.get("planner", PLANNER)
    return Position(saved["epoch"], saved["consumed"], earlier, planner, kept)


def _save_stretch(stretch: Stretch) -> dict[str, Any]:
    return stretch.hardware.to_json() | {"consumed": stretch.consumed, "planner": stretch.planner}


def _load_stretch(saved: Mapping[str, Any], data: DataOptions) -> Stretch:
    consumed = check_int("the state's consumed", saved["consumed"], 0)
    return Stretch(HardwareOptions.from_json(saved, data), consumed, saved["planner"])


def check_version(key: str, version: Any, newest: int) -> None:
    """Refuse a state that a newer release wrote."""
    if version not in range(1, newest + 1):
        raise Refusal(
            f"the state has {key} {version!r} and this release knows up to {newest}",
            "upgrade sequence-batching",
        )


def _check_identity(
    state: Mapping[str, Any], identity: dict[str, Any], scheduler: Scheduler
) -> None:
    if scheduler.keeps_steps:  # `same_group` would change the steps
        identity = identity | {"same_group": scheduler.hardware.same_group}
    if state.get("item_cost") != identity.get("item_cost"):
        raise Refusal(
            "the state was saved under another item_cost, so its remaining items are unknown",
            "give the same function, or start an epoch with set_epoch",
        )
    _refuse_differences({key: state[key] for key in identity}, identity)


def _check_limits(stretch: Stretch, given: HardwareOptions, scheduler: Scheduler) -> None:
    here = scheduler.hardware
    saved = stretch.seen_by(given, here)
    advice = "to finish the epoch under the new limits, pass new_limits=True"
    # Accumulation usually changes along with the ranks, and `StepBatchSampler` keeps its steps.
    if saved.world_size != here.world_size or scheduler.keeps_steps:
        _refuse_differences(saved.cost.to_json(), here.cost.to_json(), advice)
        return
    if given.spread is None and stretch.hardware.spread and not is_given(given.accumulate):
        saved = replace(saved, accumulate=here.accumulate)  # a trainer may still bring it
    _refuse_differences(saved.to_json(), here.to_json(), advice)


def _refuse_differences(saved: dict[str, Any], here: dict[str, Any], advice: str = "") -> None:
    if sides := differences(saved, here, "saved {}", "here {}"):
        raise Refusal(f"the state comes from a different sampler ({sides})", advice)
