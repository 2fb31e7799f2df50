import numpy as np
import pytest

import batching
from batching import Budget
from tests.core.cases import every_strategy, flat, speech
from tests.support import real_lengths

pytestmark = pytest.mark.filterwarnings("ignore:max_padding")
AUDIO = speech()
ROWS = np.c_[AUDIO, np.ceil(AUDIO * 10 + speech(seed=1))]


@every_strategy
@pytest.mark.parametrize(
    ("budget", "cost"),
    [
        (Budget(90, pad_to_multiple=8), lambda x: len(x) * np.ceil(x.max() / 8) * 8),
        (Budget(90, quadratic=10), lambda x: len(x) * (x.max() + x.max() ** 2 / 10)),
        (Budget(90, padded=False), lambda x: max(sum(x.tolist()), x.sum(), x[::-1].sum())),
        (Budget(25, padded=False), lambda x: sum(x.tolist())),
    ],
)
def test_a_budget_counts_its_kind_of_cost(spec, budget, cost):
    sampler = batching.create(spec, AUDIO, budget=budget, world_size=2)
    for epoch in range(3):
        plan = sampler.plan(epoch, all_ranks=True)
        costs = [cost(AUDIO[batch]) for batch in plan]
        assert flat(plan) == list(range(500)) and len(plan) == 2 * len(sampler)
        assert max(costs) <= budget.limit < 2 * np.mean(costs)


def test_a_sum_of_whole_lengths_may_reach_the_budget():
    assert batching.SortedBatchSampler([1, 2, 3, 3, 3], budget=Budget(6, padded=False)).plan() == [
        [0, 1, 2],
        [3, 4],
    ]


@every_strategy
def test_each_column_has_its_budget(spec):
    budget = (100, Budget(800, padded=False))
    sampler = batching.create(spec, ROWS, budget=budget)
    next(iter(sampler))
    resumed = sampler.replace(world_size=2)
    resumed.load_state_dict(sampler.state_dict())
    batches = [sampler.plan(0)[0], *resumed.upcoming(all_ranks=True)]
    assert flat(batches) == list(range(500))
    assert all(len(b) * ROWS[b, 0].max() <= 100 and ROWS[b, 1].sum() <= 800 for b in batches)


@pytest.mark.parametrize("spec", ["sorted", "alternated", "auto:max_padding=0.06"])
def test_both_columns_of_chime4_pad_little(spec):
    rows = np.c_[real_lengths("chime4"), real_lengths("chime4", "characters")]
    both, one = (batching.create(spec, x, batch_size=32) for x in (rows, rows[:, 0]))
    assert max(batching.measure(rows, both, epochs=3).column_padding) <= 0.06
    assert batching.measure(rows, one).column_padding[1] > 0.2


def test_worst_batches_hold_every_extreme():
    sampler = batching.AlternatedBatchSampler(ROWS, budget=(100, None), world_size=2)
    plan, worst = sampler.plan(0, all_ranks=True), sampler.worst_batches()
    assert len(worst) <= 5 and all(batch in plan for batch in worst)
    assert max(map(len, worst)) == plan.sizes.max()
    for column in ROWS.T:
        assert column[flat(worst)].max() == column.max()
        assert batching.measure(column, worst).largest == batching.measure(column, plan).largest
