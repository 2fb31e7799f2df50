"""What a scheduler is asked to plan."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    """An epoch, or what is left of it after a resume on other hardware.

    Attributes:
        number: Counted from 0.
        is_sorted: Whether it goes from short to long.
        planner: The planner's version.
        restart: How often the hardware has changed in this epoch.
        is_trial: Whether it is planned at construction, where a problem can still be refused.
    """

    number: int
    is_sorted: bool
    planner: int
    restart: int = 0
    is_trial: bool = False
