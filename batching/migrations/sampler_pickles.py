"""Pickled samplers of versions 1 to 3, which hold private objects in place of arguments."""

from __future__ import annotations

from typing import Any

_CACHES = ("_identity", "_planned", "_skew_checked")


def upgrade(attributes: dict[str, Any], version: int) -> dict[str, Any]:
    """Take our objects out of a sampler's attributes, and give what today's pickles hold."""
    if version == 1:
        data = attributes.pop("_setup")
        hardware = attributes.pop("_layout")
    else:
        data = attributes.pop("_data")
        hardware = attributes.pop("_hardware")
    lengths, strategy, seed, drop_last, pieces = vars(data).values()
    cost, world_size, steps = vars(hardware).values()
    options = {
        "batch_size": cost.batch_size,
        "budget": cost.budgets,
        "seed": seed,
        "drop_last": drop_last,
        "rank": attributes.pop("_rank"),
        "world_size": world_size,
        "spread": bool(steps.spread),  # the sampler goes on in the order that it had
        "using": [*pieces, steps],
    }
    if version == 1:  # it did not mark the options that were left to a loader
        if not attributes.pop("_ranked"):
            del options["world_size"]
        if steps.accumulate == 1:
            options["using"] = [*pieces, type(steps)(balance=steps.balance)]

    for name in _CACHES:
        attributes.pop(name, None)
    upcoming = _position(attributes.pop("_next"))
    if not upcoming["consumed"] and not upcoming["earlier"]:
        del upcoming["planner"]  # an epoch that has not begun gets the newest
    return {
        "lengths": lengths,
        "strategy": strategy,
        "options": options,
        "next": upcoming,
        "pass": _pass(attributes.pop("_pass")),
        "previous": _pass(attributes.pop("_previous")),
    }


def _pass(old: Any) -> dict[str, Any] | None:
    if old is None:
        return None
    return {
        "start": _position(old.start),
        "length": old.drawn,
        "prefetch": (),
        "requests": old.drawn + 1 if old.finished else old.drawn,
        "is_left": False,
    }


def _position(old: Any) -> dict[str, Any]:
    return {
        "epoch": old.epoch,
        "consumed": old.consumed,
        "planner": getattr(old, "method", 1),
        "earlier": [_stretch(*stretch) for stretch in old.earlier],
    }


def _stretch(hardware: Any, consumed: int, planner: int = 1) -> dict[str, Any]:
    cost, world_size, steps = vars(hardware).values()
    return cost.to_json() | {
        "world_size": int(world_size),
        "balance": steps.balance,
        "accumulate": int(steps.accumulate),
        "spread": bool(steps.spread),
        "same_group": steps.same_group,
        "whole_rounds": False,
        "consumed": consumed,
        "planner": planner,
    }
