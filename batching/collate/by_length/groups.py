"""Cutting one batch into groups of like length, where that saves more than the calls cost."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...core.arrays import Indices

# What one more call of a model costs on a CPU, in time steps of one item.
_CALL_STEPS = 100
# Steps may be as small as audio samples, so a call also costs at least this share of a mean item.
_CALL_ITEMS = 0.5
# A GPU needs far larger calls to be busy. This factor is an estimate, and was not measured.
_ACCELERATOR_FACTOR = 30
# A smaller saving would be lost in copying the groups apart and together.
_LEAST_SAVING = 0.05


class Group(NamedTuple):
    """The items of one call: their rows in the batch, and the time steps that they are cut to."""

    rows: Indices
    width: int


def default_call_cost(lengths: Indices, on_cpu: bool = True) -> float:
    """The fixed cost of a call, in time steps."""
    cost = max(_CALL_STEPS, _CALL_ITEMS * float(lengths.mean()))
    return cost if on_cpu else _ACCELERATOR_FACTOR * cost


def choose_groups(lengths: Indices, call_cost: float) -> list[Group]:
    """The groups to call a model on, longest first. One group is the whole batch in its order."""
    whole = [Group(np.arange(len(lengths)), int(lengths.max()))]
    worthwhile = (1 - _LEAST_SAVING) * _cost(whole, call_cost)
    if lengths.sum() + 2 * call_cost >= worthwhile:  # even two groups without any padding
        return whole
    groups = cheapest_groups(lengths, call_cost)
    return groups if _cost(groups, call_cost) < worthwhile else whole


def cheapest_groups(lengths: Indices, call_cost: float) -> list[Group]:
    """The groups with the least sum of padded size and ``call_cost``, longest first.

    The best groups are runs of the sorted batch, and never part equal lengths. A dynamic programme
    finds the cheapest way to cover the shortest 1, 2, ... distinct lengths.
    """
    order = np.argsort(lengths, kind="stable")
    widths, counts = np.unique(lengths, return_counts=True)
    edges = np.concatenate([[0], counts.cumsum()])
    least = np.zeros(len(edges))
    last_start = np.zeros(len(edges), np.int64)
    for end, width in enumerate(widths.tolist(), 1):
        costs = least[:end] + (edges[end] - edges[:end]) * width
        last_start[end] = costs.argmin()
        least[end] = costs[last_start[end]] + call_cost

    groups = []
    end = len(widths)
    while end:
        start = int(last_start[end])
        groups.append(Group(np.sort(order[edges[start] : edges[end]]), int(widths[end - 1])))
        end = start
    return groups


def padded_size(groups: list[Group]) -> int:
    """The time steps of all groups together, padding included."""
    return sum(len(group.rows) * group.width for group in groups)


def _cost(groups: list[Group], call_cost: float) -> float:
    return padded_size(groups) + len(groups) * call_cost
