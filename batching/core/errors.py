"""Errors that keep what is wrong apart from what to do about it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class Refusal(ValueError):
    """Bad input. An adapter that knows a better way out can keep the cause and replace the advice.

    Attributes:
        cause: What is wrong, and where.
        advice: What to do instead. It may be empty.
    """

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause}: {advice}" if advice else cause)
        self.cause = cause
        self.advice = advice


class UnevenRanks(Refusal):
    """No plan gives every rank the same number of batches."""


class PieceError(Refusal):
    """A piece does not suit the lengths that it is applied to."""


def cause_of(error: Exception) -> str:
    """An error's message without its advice."""
    return error.cause if isinstance(error, Refusal) else str(error)


def differences(one: Mapping[str, Any], other: Mapping[str, Any], here: str, there: str) -> str:
    """Each differing value of two sets of options, side by side; empty if they agree.

    ``here`` and ``there`` say where a value comes from, with ``{}`` in its place.

    >>> differences({"seed": 0}, {"seed": 1}, "{} on rank 0", "{} on rank 1")
    'seed: 0 on rank 0, 1 on rank 1'
    """
    return "; ".join(
        f"{key}: {here.format(repr(one.get(key)))}, {there.format(repr(other.get(key)))}"
        for key in {**one, **other}
        if one.get(key) != other.get(key)
    )
