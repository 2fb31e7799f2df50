"""The array operations that a framework supplies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from ...core.arrays import Indices


class Arrays(Protocol):
    """Differentiable copies between a batch and its groups. ``rows`` has each group's items."""

    def is_array(self, value: Any) -> bool:
        """Whether the value is one of the framework's arrays."""

    def is_on_cpu(self, array: Any) -> bool:
        """Whether the array is in the CPU's memory."""

    def is_constant_beyond(self, array: Any, lengths: Indices) -> bool:
        """Whether all time steps beyond the items' lengths are equal, as padding is."""

    def split(self, array: Any, rows: Sequence[Indices], widths: Sequence[int] | None) -> list[Any]:
        """Each group's rows, with the second axis cut to its width if that is given."""

    def join(self, parts: Sequence[Any], rows: Sequence[Indices], shape: tuple[int, ...]) -> Any:
        """An array of ``shape`` with each part at the start of its rows, and zeros elsewhere."""
