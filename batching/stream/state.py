"""Checking a saved state against the stream that is to load it."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Mapping
from typing import Any

from ..core.corrections import PLANNER
from ..core.errors import Refusal, differences
from .reading import Position

VERSION = 2  # version 1 names neither the planning method nor spread


def check_state(state: Any, kind: str, key: str) -> None:
    """Refuse anything but a state that ``kind`` saved in this format, known by its ``key``."""
    if not isinstance(state, Mapping) or not {"version", "epoch", "options", key} <= set(state):
        found = f"the keys {list(state)}" if isinstance(state, Mapping) else repr(state)
        raise ValueError(f"not the state of {kind}: got {found}")
    if state["version"] not in range(1, VERSION + 1):
        raise ValueError(
            f"the state has version {state['version']!r}, and this release reads up to "
            f"{VERSION}: upgrade sequence-batching"
        )
    whole_number(state, "epoch")
    if not isinstance(state["options"], Mapping):
        raise damaged(f"options must be a dict, got {state['options']!r}")


def saved_options(state: Mapping[str, Any], present: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a state must agree on. One of version 1 agrees with any ``spread``."""
    saved = dict(state["options"])
    if state["version"] == 1 and "spread" in present:
        saved["spread"] = present["spread"]
    return saved


def check_options(saved: Mapping[str, Any], present: Mapping[str, Any]) -> None:
    """Refuse a position that other options, workers or ranks would read as other items."""
    if sides := differences(saved, present, "{} in the state", "{} here"):
        raise Refusal(
            f"the state is from another stream ({sides})",
            "resume with the same options, workers and ranks, or select an epoch with set_epoch "
            "instead of loading",
        )


def damaged(cause: str) -> Refusal:
    """The error for a state that no stream can have saved."""
    return Refusal(
        f"the stream's state is damaged ({cause})",
        "resume from another checkpoint, or select an epoch with set_epoch instead of loading",
    )


def whole_number(entry: Any, key: str) -> int:
    """The count that a part of a state holds under ``key``."""
    if not isinstance(entry, Mapping) or key not in entry:
        raise damaged(f"it lacks {key!r}")
    value = entry[key]
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 0:
        raise damaged(f"{key} must be a whole number of at least 0, got {value!r}")
    return int(value)


def position_in(entry: Any, others_have_begun: bool = False) -> Position:
    """One reader's position, from the part of a state that holds it."""
    whole_number(entry, "buffer")
    has_begun = whole_number(entry, "batches") > 0
    lacking = [key for key in ("checksum", "source", "finished") if key not in entry]
    if lacking:
        raise damaged(f"it lacks {lacking[0]!r}")
    unknown = [key for key in entry if key not in Position._fields]
    if unknown:
        raise damaged(f"a position has no {unknown[0]!r}")
    if has_begun:
        whole_number(entry, "checksum")
    if not isinstance(entry["finished"], bool):
        raise damaged(f"finished must be true or false, got {entry['finished']!r}")
    position = Position(**copy.deepcopy(dict(entry)))
    if "planner" not in entry and (has_begun or others_have_begun):
        return position._replace(planner=2)
    if position.planner is not None and whole_number(entry, "planner") > PLANNER:
        raise Refusal(
            f"the state has planner {position.planner} and this release knows up to {PLANNER}",
            "upgrade sequence-batching",
        )
    return position
