"""Finding the width of the buckets at which ``auto`` pads just under its limit."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...core.batches import Batches
from ...core.corrections import LONGER_CALIBRATION
from ...core.items import Items
from ...core.random import RandomSource
from .pool import between, padding_of, rescaled, widest

Cut = Callable[[Items, float, RandomSource], Batches]

_AIM = 0.96  # of the padding allowed beyond that of sorting: few epochs then need a second draw
_CLOSE = 0.02  # of the same: near enough to the aim to stop
_FIRST_ATTEMPTS = 10  # all that planner 1 makes
_ATTEMPTS = 24
_NOISY_BELOW = 20_000  # with fewer items, a width is judged by the mean of several draws
_MOST_DRAWS = 4


def calibrate(items: Items, cut: Cut, least: float, target: float) -> float:
    """The largest width that pads a little under ``target``, where sorting pads ``least``."""
    draws = min(_MOST_DRAWS, 1 + _NOISY_BELOW // len(items))

    def padding(width: float) -> float:
        epochs = (cut(items, width, RandomSource(0, draw)) for draw in range(draws))
        return math.fsum(padding_of(items, batches) for batches in epochs) / draws

    too_wide = widest(items)
    if padding(too_wide) <= target:
        return too_wide
    aim = least + (target - least) * _AIM
    typical_size = int(items.capacity[items.ascending[len(items) // 2]])
    width = too_wide * target * target / typical_size

    # Narrow in between the widest that pads under the aim and the narrowest that pads over it.
    best = 0.0
    best_padding = least
    early: tuple[float, float] | None = None  # those two after the first attempts
    attempts = _ATTEMPTS if items.planner >= LONGER_CALIBRATION else _FIRST_ATTEMPTS
    for attempt in range(attempts):
        if attempt == _FIRST_ATTEMPTS:
            early = best, best_padding
        found = padding(width)
        is_close = abs(found - aim) <= _CLOSE * (target - least)
        if is_close or found < aim:
            best = width
            best_padding = found
        else:
            too_wide = width
        if is_close:
            break
        width = rescaled(width, found - least, aim - least)
        if attempt + 1 >= _FIRST_ATTEMPTS or not best < width < too_wide:
            width = between(best, too_wide)

    if early is None:
        return best
    early_width, early_padding = early
    if best_padding - early_padding <= (aim - least) / 4:
        return early_width  # as good, and the plan that a seed has always had
    return best
