"""Whether some sizes follow the lengths, and how many frames make one unit of those.

A frame is whatever an axis counts: a token, a sample or a feature vector.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats

# Frames or samples in a second. Where the lengths hardly vary, any size is some multiple of them,
# so only these rates and 1 are believed.
_USUAL_RATES = (100, 8_000, 16_000, 22_050, 24_000, 44_100, 48_000)
_ADDED_FRAMES = 8  # by special tokens, or at the edges of a window
_ADDED_SHARE = 0.15  # or the slope is most likely chance
_ROUNDED_LENGTHS = 0.011  # manifests give durations to a hundredth of a second
_CLEAR_TREND = 4  # the sizes must span so many times their tolerance to show a slope
_FEWEST_FOR_A_SLOPE = 3

# Speed perturbation makes sizes that follow the lengths only roughly.
PERTURBATION = 1.3
_FEWEST_FOR_A_TREND = 8
_LEAST_CORRELATION = 0.7
_NEAR_A_USUAL_RATE = 0.15
_ROUND_ENOUGH = 0.05


class Unit(NamedTuple):
    """``rate`` frames to one unit of the lengths: ``exact`` up to rounding, or else on average."""

    rate: float
    exact: bool = True

    @property
    def slack(self) -> float:
        """The frames by which rounding alone may take a size beyond ``rate`` times its length."""
        return 0.0 if self.rate == 1 else 3 + 2 * _ROUNDED_LENGTHS * self.rate


def unit_of(sizes: Floats, lengths: Floats, multiple: int = 1) -> Unit | None:
    """The unit in which ``sizes`` give the ``lengths``, after rounding up to ``multiple``."""
    if not sizes.any() or not lengths.any():
        return None
    rate = _exact_rate(sizes, lengths, multiple)
    if rate is None:
        kept = _not_truncated(sizes, lengths)
        sizes = sizes[kept]
        lengths = lengths[kept]
        rate = None if kept.all() else _exact_rate(sizes, lengths, multiple)
    if rate is not None:
        return Unit(rate)
    rate = _rough_rate(sizes, lengths)
    return None if rate is None else Unit(rate, exact=False)


def _not_truncated(sizes: Floats, lengths: Floats) -> np.ndarray:
    """Which sizes are below a limit that the longest were cut to; all, if there is none."""
    below = sizes < sizes.max()
    if below.sum() >= _FEWEST_FOR_A_SLOPE and lengths[~below].min() >= lengths[below].max():
        return below
    return np.ones(len(sizes), bool)


def _exact_rate(sizes: Floats, lengths: Floats, multiple: int) -> float | None:
    candidates: list[float] = [1, *_USUAL_RATES]
    if len(sizes) >= _FEWEST_FOR_A_SLOPE and np.ptp(lengths):
        centred = lengths - lengths.mean()
        candidates += _roundings(float(centred @ sizes / (centred @ centred)))

    for rate in candidates:
        # An exact rate leaves the same few frames over in every size.
        tolerance = multiple + 1 + _ROUNDED_LENGTHS * rate
        left_over = sizes - rate * lengths
        if np.ptp(left_over) > tolerance:
            continue
        shows_slope = np.ptp(sizes) >= _CLEAR_TREND * tolerance
        little_is_added = abs(left_over.mean()) <= multiple + _ADDED_SHARE * sizes.mean()
        if shows_slope and len(sizes) >= _FEWEST_FOR_A_SLOPE and (rate == 1 or little_is_added):
            return rate
        should_vary = rate * np.ptp(lengths) >= 1
        if (np.ptp(sizes) or not should_vary) and _is_plausible(rate, left_over, lengths, multiple):
            return rate
    return None


def _is_plausible(rate: float, left_over: Floats, lengths: Floats, multiple: int) -> bool:
    """Whether to believe a rate that fits, though the sizes vary too little to prove it."""
    added = multiple - 1 + min(_ADDED_FRAMES, 2 + rate * lengths.mean() / 4)
    if rate == 1:
        return not (lengths % 1).any() and 0 <= left_over.min() <= left_over.max() <= added
    fits = np.abs(left_over).max() <= added + _ROUNDED_LENGTHS * rate
    return rate in _USUAL_RATES and multiple == 1 and bool(fits)


def _rough_rate(sizes: Floats, lengths: Floats) -> float | None:
    positive = lengths > 0
    if positive.sum() < _FEWEST_FOR_A_TREND or not (np.ptp(sizes) and np.ptp(lengths)):
        return None
    ratios = sizes[positive] / lengths[positive]
    typical = float(np.median(ratios))
    near = (ratios <= typical * PERTURBATION) & (ratios * PERTURBATION >= typical)
    if near.mean() < 0.9 or np.corrcoef(sizes, lengths)[0, 1] < _LEAST_CORRELATION:
        return None
    # A batch is as wide as its most slowed-down item, so widths overstate the rate a little.
    usual = min((1, *_USUAL_RATES), key=lambda rate: abs(rate / typical - 1))
    if abs(usual / typical - 1) <= _NEAR_A_USUAL_RATE:
        return usual
    round_rates = (r for r in _roundings(typical) if abs(r / typical - 1) <= _ROUND_ENOUGH)
    return next(round_rates, None)


def _roundings(rate: float) -> list[float]:
    """A measured rate to one digit, to two, and so on. True rates are round numbers."""
    if rate <= 0:
        return []
    return [float(f"{rate:.{digits}g}") for digits in range(1, 6)]
