"""The figures that ``spread`` is judged by, in plain loops and apart from the product's meter.

``plan`` has all ranks' batches, step by step and rank by rank.
"""

import numpy as np


def in_runs(values, size):
    return [values[start : start + size] for start in range(0, len(values), size)]


def drift(lengths, plan, step_batches=1, run=8):
    """The variance of the mean length over ``run`` steps in a row, against random items'."""
    steps = [np.concatenate(step) for step in in_runs(list(plan), step_batches)]
    drawn = lengths[np.concatenate(steps)]
    mean = drawn.mean()
    squares = []
    for first in range(len(steps) - run + 1):
        window = lengths[np.concatenate(steps[first : first + run])]
        squares.append(len(window) * (window.mean() - mean) ** 2)
    return np.mean(squares) / drawn.var()


def step_skew(lengths, plan, step_batches):
    return drift(lengths, plan, step_batches, run=1)


def waiting(lengths, plan, world_size, accumulate=1):
    """The share of the ranks' time spent waiting, if they meet after ``accumulate`` batches."""
    padded = [len(batch) * lengths[batch].max() for batch in plan]
    held = 0
    for step in in_runs(padded, world_size * accumulate):
        held += world_size * max(sum(step[rank::world_size]) for rank in range(world_size))
    return 1 - sum(padded) / held
