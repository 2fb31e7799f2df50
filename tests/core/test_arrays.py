"""The fast routines against slow, obvious ones."""

from collections import Counter

import numpy as np
import pytest

from batching import Plan, RandomSource
from batching.core.arrays import sort_by, sort_rows_by
from batching.core.cut import batch_sizes

RANDOM = np.random.RandomState(0)
START = RANDOM.uniform(0, 900, 70_000)
VALUES = {
    "distinct": START,
    "ties": RANDOM.randint(0, 3, 70_000).astype(float),
    "near ties": (START + RANDOM.randint(1, 9, 70_000) / 10) - START,
}


@pytest.mark.parametrize("kind", VALUES)
def test_sorting_is_stable_and_exact(kind):
    values, order = VALUES[kind], RandomSource(0).permutation(70_000)
    assert np.array_equal(sort_by(values), values.argsort(kind="stable"))
    for width in 1, 700, 35_000:
        rows = order.reshape(-1, width).copy()
        wanted = np.take_along_axis(rows, values[rows].argsort(kind="stable"), axis=1)
        sort_rows_by(values, rows)
        assert np.array_equal(rows, wanted)


@pytest.mark.parametrize(
    ("low", "high"), [(1, 4), (5, 250), (120, 140), (400, 9000), (10**6, 10**7)]
)
def test_batches_are_filled_greedily(low, high):
    capacity = np.random.RandomState(0).randint(low, high, 140_000)
    wanted, room = [0], high
    for allowed in capacity.tolist():
        room = min(room, allowed)
        if wanted[-1] >= room:
            wanted.append(0)
            room = allowed
        wanted[-1] += 1
    assert batch_sizes(capacity.astype(np.min_scalar_type(high))).tolist() == wanted


def test_every_permutation_is_as_likely():
    random = RandomSource(0)
    counts = Counter(tuple(random.permutation(3)) for _ in range(3000))
    assert len(counts) == 6 and max(counts.values()) < 1.2 * min(counts.values())


def test_a_plan_is_a_sequence_of_lists():
    plan = Plan(np.array([4, 2, 0, 1, 3]), np.array([0, 2, 3, 5]))
    assert (plan[-1], plan[::-2], plan[3:]) == ([1, 3], [[1, 3], [4, 2]], [])
    assert plan != plan[:2]
    with pytest.raises(IndexError, match="no batch 3"):
        plan[3]
