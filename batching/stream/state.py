"""Checking a saved state against the stream that is to load it."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Mapping
from typing import Any

from ..core.corrections import PLANNER
from ..core.errors import Refusal, differences
from ..core.state import check_version
from ..migrations import stream_states
from .reading import Position

VERSION = 3


def checked_state(state: Any, kind: str, key: str) -> Mapping[str, Any]:
    """A state that ``kind`` saved, known by its ``key``, in today's format."""
    if not isinstance(state, Mapping) or not {"version", "epoch", "options", key} <= set(state):
        found = f"the keys {list(state)}" if isinstance(state, Mapping) else repr(state)
        raise ValueError(f"not the state of {kind}: got {found}")
    check_version("version", state["version"], VERSION)
    whole_number(state, "epoch")
    if not isinstance(state["options"], Mapping):
        raise damaged(f"options must be a dict, got {state['options']!r}")
    return stream_states.upgrade(state)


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


def position_in(entry: Any) -> Position:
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
    if position.planner is not None:
        check_version("planner", whole_number(entry, "planner"), PLANNER)
    if not isinstance(position.spread, bool | None):
        raise damaged(f"spread must be true or false, got {position.spread!r}")
    return position
