"""Where a run stands, and the saved form of that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import planner
from .checks import check_int, digest
from .limits import Limits, columns
from .planner import Layout, Setup
from .shard import Steps

FORMAT = 1


@dataclass(frozen=True)
class Position:
    """A place in an epoch.

    Attributes:
        epoch: Its number.
        consumed: The batches that each rank has trained on under the present layout.
        earlier: The same for each layout that the epoch ran under before a restart.
    """

    epoch: int
    consumed: int = 0
    earlier: tuple[tuple[Layout, int], ...] = ()


def identify(setup: Setup) -> dict[str, Any]:
    """What a state and the sampler that loads it must agree on."""
    return {
        "items": len(setup.lengths),
        "lengths": digest(setup.lengths),
        "strategy": setup.strategy.spec,
        "seed": setup.seed,
        "drop_last": setup.drop_last,
        "using": [{"piece": type(piece).__name__, **piece.to_json()} for piece in setup.selectors],
    }


def save(identity: dict[str, Any], layout: Layout, position: Position) -> dict[str, Any]:
    """A position as JSON values."""
    return {
        "version": FORMAT,
        "planner": planner.VERSION,
        **identity,
        "using": [dict(piece) for piece in identity["using"]],
        **_layout_json(layout),
        "epoch": position.epoch,
        "consumed": position.consumed,
        "earlier": [{**_layout_json(old), "consumed": done} for old, done in position.earlier],
    }


def load(
    state: Mapping[str, Any],
    setup: Setup,
    identity: dict[str, Any],
    layout: Layout,
    new_limits: bool,
) -> Position:
    """The position in ``state``, as seen by a sampler with this ``layout``."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a sampler state is a dict from state_dict(), got {type(state).__name__}")
    try:
        for key, known in ("version", FORMAT), ("planner", planner.VERSION):
            if state[key] != known:
                raise ValueError(
                    f"the state has {key} {state[key]!r} and this release knows {known}: "
                    "upgrade sequence-batching"
                )
        _check_agreement(state, identity, layout, new_limits)
        if not isinstance(state["earlier"], list):
            raise TypeError(f"the state's earlier must be a list, got {state['earlier']!r}")
        legs = [
            (_layout_from(leg, setup), check_int("the state's consumed", leg["consumed"], 0))
            for leg in [*state["earlier"], state]
        ]
        epoch = check_int("the state's epoch", state["epoch"], 0)
    except KeyError as error:
        raise ValueError(f"not a whole sampler state: it lacks {error}") from None
    legs = [(old, done) for old, done in legs if done]
    if legs and legs[-1][0] == layout:
        return Position(epoch, legs[-1][1], tuple(legs[:-1]))
    return Position(epoch, 0, tuple(legs))


def _check_agreement(
    state: Mapping[str, Any], identity: dict[str, Any], layout: Layout, new_limits: bool
) -> None:
    present = dict(identity)
    if not new_limits:
        # Accumulation usually changes along with the number of ranks.
        same_ranks = state["world_size"] == layout.world_size
        present |= _layout_json(layout) if same_ranks else layout.limits.to_json()
    differing = [key for key, value in present.items() if state[key] != value]
    if differing:
        sides = "; ".join(
            f"{key}: saved {state[key]!r}, here {present[key]!r}" for key in differing
        )
        hint = "; to finish the epoch under the new limits, pass new_limits=True"
        raise ValueError(
            f"the state comes from a different sampler ({sides})"
            + ("" if identity.keys() & differing else hint)
        )


def _layout_json(layout: Layout) -> dict[str, Any]:
    return {**layout.limits.to_json(), "world_size": layout.world_size, **vars(layout.steps)}


def _layout_from(saved: Mapping[str, Any], setup: Setup) -> Layout:
    return Layout(
        Limits.of(saved["batch_size"], saved["budget"], len(columns(setup.lengths))),
        check_int("the state's world_size", saved["world_size"]),
        Steps(saved["balance"], saved["accumulate"]),
    )
