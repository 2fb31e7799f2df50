"""The items that a loader has left out in an epoch, and the limit on their number."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from ..core.checks import check_int
from .faults import Fault, describe

_KEY = "skipped"  # in a saved state, which has it only if there are any


class Skips:
    """Keeps each left-out item's error.

    Attributes:
        limit: The most items that an epoch may leave out.
        errors: Those of the running or latest epoch, by the items' indices.
    """

    def __init__(self, skip_bad: int) -> None:
        self.limit = check_int("skip_bad", skip_bad, 0)
        self.errors: dict[int, Exception] = {}

    def check_room(self, faults: Mapping[int, Fault]) -> None:
        """Stop the run if these items would be too many."""
        new = [fault.error for index, fault in faults.items() if index not in self.errors]
        room = max(0, self.limit - len(self.errors))
        if len(new) > room:
            raise RuntimeError(
                f"more than skip_bad={self.limit} items of this epoch cannot be loaded "
                f"({describe(new[room])}): mend the data or raise skip_bad. loader.skipped has "
                "the earlier ones"
            ) from new[room]

    def add(self, index: int, fault: Fault, own: bool) -> None:
        """Keep an item's error. Only the rank whose ``own`` item it is writes to the log."""
        fault.release_frames()
        self.errors[index] = fault.error
        if own:
            message = "left out an item, %s of at most %s in this epoch: %s"
            log = logging.getLogger("batching")
            log.warning(message, len(self.errors), self.limit, describe(fault.error))


def save_skipped(errors: Mapping[int, Exception]) -> dict[str, Any]:
    """The entry of a saved state that holds these errors, as text."""
    texts = [[index, _as_text(error)] for index, error in errors.items()]
    return {_KEY: texts} if texts else {}


def load_skipped(state: Mapping[str, Any]) -> dict[int, Exception]:
    """The errors in a saved state."""
    entries = state.get(_KEY, [])
    try:
        return {check_int("an index", index, 0): EarlierError(text) for index, text in entries}
    except (TypeError, ValueError):
        raise ValueError(
            f"the state is damaged: {_KEY} must list pairs of an index and a text, got {entries!r}"
        ) from None


class EarlierError(RuntimeError):
    """An item's error from before a resume, of which only the text was saved."""


def _as_text(error: Exception) -> str:
    return str(error) if isinstance(error, EarlierError) else describe(error)
