"""What ``spread`` is where the user has not said."""

from __future__ import annotations

from dataclasses import replace

from ..options import HardwareOptions
from ..strategy import Strategy


def choose_spread(strategy: Strategy, hardware: HardwareOptions) -> HardwareOptions:
    """The options with ``spread=None`` decided."""
    if hardware.spread is not None:
        return hardware
    if not strategy.spreads(hardware.step_batches):
        return replace(hardware, spread=False)
    # Without a budget, long batches take longer than short ones, and ranks would wait for them.
    ranks_would_wait = hardware.world_size > 1 and not any(hardware.cost.budgets)
    return replace(hardware, spread=True, whole_rounds=ranks_would_wait)
