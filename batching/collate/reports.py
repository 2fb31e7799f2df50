"""How a collate function tells the loader's meter what it has made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple


class Report(NamedTuple):
    """A tensor of ``rows`` by ``width`` time steps, which holds sequences of these ``sizes``."""

    tensor: Any
    rows: int
    width: int
    sizes: Sequence[int]


# A user's collate function may call ours, so a return value would not reach the loader.
_reports: ContextVar[list[Report] | None] = ContextVar("reports", default=None)


# Our ``pad_collate`` of each framework. For plain arrays, its report is all that the meter needs.
PAD_FUNCTIONS: list[Callable[..., Any]] = []


def report(tensor: Any, rows: int, width: int, sizes: Sequence[int]) -> None:
    """Tell the loader that is collating, if there is one."""
    reports = _reports.get()
    if reports is not None:
        reports.append(Report(tensor, rows, width, sizes))


def collate_with_reports(collate: Callable[[Any], Any], items: Any) -> tuple[Any, list[Report]]:
    """The batch, and what was reported while it was made."""
    reports: list[Report] = []
    token = _reports.set(reports)
    try:
        return collate(items), reports
    finally:
        _reports.reset(token)
