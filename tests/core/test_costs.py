import numpy as np
import pytest

import batching
from batching import Budget
from tests.core.cases import every_order, flat, speech
from tests.support import real_lengths

pytestmark = pytest.mark.filterwarnings("ignore:max_padding")
AUDIO = speech()
ROWS = np.c_[AUDIO, np.ceil(AUDIO * 10 + speech(seed=1))]


@pytest.mark.slow
@every_order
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


@every_order
def test_each_column_has_its_budget(spec):
    budget = (100, Budget(800, padded=False))
    sampler = batching.create(spec, ROWS, budget=budget)
    sampler.seek(0, 1)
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


def test_seconds_round_to_a_fraction():
    sampler = batching.SortedBatchSampler(
        [0.56, 0.5, 0.57], budget=Budget(1.2, pad_to_multiple=0.08)
    )
    assert sampler.plan() == [[1, 0], [2]]
    assert batching.measure(sampler.lengths, sampler).padded == pytest.approx(2 * 0.56 + 0.64)


@pytest.mark.slow
@every_order
def test_two_items_that_add_up_to_the_limit_fit(spec):
    for first, second in speech(60, seed=2).reshape(-1, 2).tolist():
        for limit, count in (first + second, 1), (np.nextafter(first + second, 0), 2):
            assert (
                len(batching.create(spec, [first, second], budget=Budget(limit, padded=False)))
                == count
            )


@every_order
def test_a_plan_that_sorting_misses_is_found(spec):
    sums = batching.create(spec, [1, 1, 9, 9, 9], budget=Budget(10, padded=False), world_size=3)
    assert sorted(sums.plan(all_ranks=True).reduce(np.add, sums.lengths)) == [9, 10, 10]
    rows = np.array([[1, 6], [2, 1], [3, 6], [4, 6], [5, 1]])
    two = batching.create(spec, rows, budget=(10, 10), world_size=4)
    assert [1, 4] in map(sorted, two.plan(all_ranks=True))


@pytest.mark.parametrize("batch_size", [None, 3, 200])
@pytest.mark.parametrize("limit", [20, 90, 3000])
def test_unpadded_batches_are_as_full_as_a_plain_loop_makes_them(limit, batch_size):
    lengths, batches = np.ceil(speech(4000)) % 20, [[]]
    for item in lengths.argsort(kind="stable").tolist():
        if len(batches[-1]) == batch_size or lengths[batches[-1]].sum() + lengths[item] > limit:
            batches.append([])
        batches[-1].append(item)
    budget = Budget(limit, padded=False)
    plan = batching.SortedBatchSampler(lengths, budget=budget, batch_size=batch_size).plan()
    assert len(plan) == len(batches) and plan[:3] == batches[:3]


@every_order
@pytest.mark.parametrize("padded", [True, False])
def test_an_oversize_item_goes_alone_at_the_users_word(spec, padded):
    sampler = batching.create(spec, AUDIO, budget=Budget(10, padded=padded, allow_oversize=True))
    assert flat(sampler) == list(range(500))
    assert all(len(batch) == 1 or AUDIO[batch].sum() <= 10 for batch in sampler)


def test_a_plan_leaves_the_callers_arrays_writable():
    indices, offsets = np.arange(4), np.array([0, 2, 4])
    plan = batching.Plan(indices, offsets)
    assert indices.flags.writeable and offsets.flags.writeable and not plan.indices.flags.writeable
