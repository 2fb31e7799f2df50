"""Checking a saved state against the stream that is to load it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..core.errors import Refusal, differences

VERSION = 1


def check_state(state: Any, kind: str, key: str) -> None:
    """Refuse anything but a state that ``kind`` saved in this format, known by its ``key``."""
    if not isinstance(state, Mapping) or not {"version", "epoch", "options", key} <= set(state):
        found = f"the keys {list(state)}" if isinstance(state, Mapping) else repr(state)
        raise ValueError(f"not the state of {kind}: got {found}")
    if state["version"] != VERSION:
        raise ValueError(
            f"the state has version {state['version']!r}, and this release reads version "
            f"{VERSION}: upgrade sequence-batching"
        )


def check_options(saved: Mapping[str, Any], present: Mapping[str, Any]) -> None:
    """Refuse a position that other options, workers or ranks would read as other items."""
    if sides := differences(saved, present, "{} in the state", "{} here"):
        raise Refusal(
            f"the state is from another stream ({sides})",
            "resume with the same options, workers and ranks, or select an epoch with set_epoch "
            "instead of loading",
        )
