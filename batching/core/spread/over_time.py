"""An order of steps in which neighbours make up for each other's lengths.

A step of few batches cannot hold all lengths. But an optimiser with momentum averages over some
steps, so it is enough if any few in a row do.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Floats, Indices, columns, sort_by, total
from ..corrections import SPREAD_OVER_TIME, WHOLE_NUMBER_SWEEPS
from ..plan import Plan
from ..random import RandomSource

# The steps are sorted into bands, which take turns in this order. Any two steps in a row then have
# one from each half of the lengths, any four one from each quarter, and any eight all bands.
_TURNS = np.array([0, 4, 2, 6, 1, 5, 3, 7])
_BANDS = len(_TURNS)
_GOLDEN_RATIO = 0.6180339887498949  # its multiples fill the unit interval most evenly

# The runs of steps that are evened out. Without the longer, a band's extremes would crowd together.
_RUNS = (_BANDS, 4 * _BANDS)
_LONGEST_RUN = max(_RUNS)
_MARGIN = _LONGEST_RUN + 1  # zeros around the epoch, for the runs at its ends
_MOST_SWEEPS = 4
_MANY_STEPS = 8192
_UNITS = 2.0**40  # the largest excess, as a whole number
_SMALL_CORPUS = 1_000_000  # items
_ITEMS_PER_VISIT = 12  # of a larger corpus, sweeps visit at most one step for so many items


def spread_over_time(
    plan: Plan,
    order: Indices | None,
    lengths: Floats,
    random: RandomSource,
    planner: int,
    whole_rounds: bool = False,
) -> Indices | None:
    """``order``, the batches' numbers step by step, with its whole steps rearranged."""
    step_batches = plan.world_size * plan.accumulate
    bands_in_a_step = plan.accumulate if whole_rounds else step_batches
    if bands_in_a_step >= _BANDS or len(plan) < 2 * step_batches or planner < SPREAD_OVER_TIME:
        return order
    steps = (np.arange(len(plan)) if order is None else order).reshape(-1, step_batches)

    # How much more length each step holds than as many average items would.
    sums = plan.reduce(np.add, columns(lengths)[0])
    excess = sums - plan.sizes * (total(sums) / len(plan.indices))
    excess = excess[steps].cumsum(axis=1)[:, -1]

    # From here on, a step goes by its index in length order. Ties are broken at random.
    by_length = sort_by(excess - excess.min(), random.permutation(len(steps)))
    sequence = _bands_in_turn(len(steps), random)

    excess = excess[by_length]
    if len(steps) > _MANY_STEPS and planner >= WHOLE_NUMBER_SWEEPS:
        excess = (excess / (np.abs(excess).max() or 1) * _UNITS).astype(np.int64)

    # Steps of few items drift little as they are, and there are many of them.
    visits = max(len(plan.indices), _SMALL_CORPUS) // _ITEMS_PER_VISIT
    for _ in range(min(_MOST_SWEEPS, visits // len(steps))):
        _sweep(sequence, excess, random)
    return steps[by_length[sequence]].ravel()


def _bands_in_turn(count: int, random: RandomSource) -> Indices:
    """For each position in the epoch, the index of its step in length order.

    The bands take turns, and each band is covered evenly.
    """
    first_turn = int(random.uniform(1)[0] * _BANDS)
    bands = np.roll(_TURNS, first_turn)
    laps = np.arange(-(-count // _BANDS))[:, None]
    within_band = random.uniform(_BANDS) + laps * _GOLDEN_RATIO
    within_band -= np.floor(within_band)

    sequence = np.empty(count, np.int64)
    sequence[sort_by((bands + within_band).ravel()[:count])] = np.arange(count)
    return sequence


def _sweep(sequence: Indices, excess: Floats | Indices, random: RandomSource) -> None:
    """Lower the runs' squared excess, by trading steps within their bands.

    Positions that lie a longest run apart share no run, and have one band. Among them, the best
    order is plain: the more excess a position's neighbours have, the less its step should have.
    """
    padded = np.zeros(len(sequence) + 2 * _MARGIN, excess.dtype)
    by_position = padded[_MARGIN:-_MARGIN]
    by_position[:] = excess[sequence]

    for first in random.permutation(min(_LONGEST_RUN, len(sequence))).tolist():
        positions = slice(first, None, _LONGEST_RUN)
        by_position[positions] = 0
        around = _excess_around(padded, first)
        own = sequence[positions]
        own[(-around).argsort(kind="stable")] = np.sort(own)
        by_position[positions] = excess[own]


def _excess_around(padded: Floats | Indices, first: int) -> Floats | Indices:
    """The neighbours' excess at every position that lies some longest runs after ``first``.

    A neighbour counts once for each run that it shares with the position: a triangular window.
    """
    if padded.dtype == np.int64:  # whole numbers add up alike in any order, on every CPU
        distances = np.abs(np.arange(-_MARGIN, _MARGIN + 1))
        window = sum(np.maximum(run - distances, 0) * (_LONGEST_RUN // run) for run in _RUNS)
        return sliding_window_view(padded, len(distances))[first::_LONGEST_RUN] @ window

    # A triangular window is the second difference of a twice cumulated sum.
    sums = padded.cumsum().cumsum()
    centres = np.arange(first + _MARGIN, len(padded) - _MARGIN, _LONGEST_RUN) - 1
    around = np.zeros(len(centres))
    for run in _RUNS:
        around += (sums[centres + run] - 2 * sums[centres] + sums[centres - run]) / run
    return around
