"""Keeping kinds of items apart."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..core import pairs
from ..core.checks import as_labels, label_digest
from ..core.selection import Piece, Selection


class Groups(Piece):
    """Items with different labels never share a batch. Pass it in ``using=[...]``.

    The strategy runs within each group, and the groups' batches are spread over the epoch.

    Args:
        labels: One label per item, such as its sample rate or task.
    """

    stage = 0

    def __init__(self, labels: Any) -> None:
        _, self._codes = as_labels("labels", labels)

    @property
    def features(self) -> set[str]:
        """Its name in the table of refused pairs."""
        return {pairs.GROUPS}

    def per_item(self) -> dict[str, Any]:
        """The labels."""
        return {"the labels of Groups": self._codes}

    def select(self, selection: Selection, seed: int) -> Selection:
        """The same items, each with its group."""
        return Selection(replace(selection.items, groups=selection.items.look_up(self._codes)))

    def to_json(self) -> dict[str, Any]:
        """A fingerprint of the labels."""
        return {"labels": label_digest(self._codes)}
