"""Samplers' states of version 1."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_OFF_UNLESS_NAMED = {"spread": False, "same_group": False, "whole_rounds": False}


def upgrade(state: Mapping[str, Any], identity: Mapping[str, Any]) -> Mapping[str, Any]:
    """The state in today's format. ``identity`` describes the sampler that is to load it."""
    if state["version"] > 1:
        return state
    defaults = _OFF_UNLESS_NAMED | {"planner": state["planner"]}
    upgraded = {**defaults, **state, "earlier": [{**defaults, **part} for part in state["earlier"]]}
    if "options" in identity:  # the oldest states do not hold the options of a custom order
        upgraded.setdefault("options", identity["options"])
    return upgraded
