import itertools
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batching
from batching import Budget, StepBatchSampler, Steps
from tests.core.cases import every_order, fewest_batches, fits, flat, price, quiet, speech
from tests.support import TABLES, real_lengths

pytestmark = quiet
LENGTHS = speech(500)
PIECES = [
    [],
    [batching.Keep(max_length=15), batching.SubEpochs(3)],
    [batching.Groups(np.arange(500) % 2), batching.Mix(np.arange(500) % 3, {0: 1, 1: 1, 2: 4})],
]


def steps_of(sampler, plan=None):
    plan = sampler.plan(1, all_ranks=True) if plan is None else plan
    width = sampler.world_size * sampler.accumulate
    return [flat(plan[start : start + width]) for start in range(0, len(plan), width)]


@pytest.mark.parametrize("count", [1, 31, 32, 33, 95, 500])
@pytest.mark.parametrize("stratify", [True, False])
def test_the_number_and_sizes_of_steps(count, stratify):
    sizes = list(map(len, steps_of(StepBatchSampler(LENGTHS[:count], 32, stratify=stratify))))
    assert len(sizes) == math.ceil(count / 32) and sum(sizes) == count and np.ptp(sizes) <= 1
    if count >= 32:
        full = StepBatchSampler(LENGTHS[:count], 32, 4, stratify, drop_last=True)
        assert list(map(len, steps_of(full))) == [32] * (count // 32)


@pytest.mark.parametrize("using", PIECES)
@pytest.mark.parametrize("stratify", [True, False])
@pytest.mark.parametrize("drop_last", [True, False])
def test_steps_do_not_depend_on_the_hardware(using, stratify, drop_last):
    shared = {"stratify": stratify, "using": using, "drop_last": drop_last}
    steps = []
    for hardware in (
        {},
        {"accumulate": 4, "world_size": 3},
        {"budget": 110, "world_size": 2},
        {"batch_size": 5},
        {"budget": Budget(160, padded=False, quadratic=40), "world_size": 2},
    ):
        sampler = StepBatchSampler(LENGTHS, 48, **shared, **hardware)
        assert all(fits(LENGTHS[b], hardware) for b in sampler.plan(1, all_ranks=True))
        steps.append(steps_of(sampler))
    assert all(each == steps[0] for each in steps) and np.ptp(list(map(len, steps[0]))) <= 1


def test_a_step_has_one_item_of_each_band():
    for step in steps_of(StepBatchSampler(np.arange(480), 24, 2)):
        assert [item // 20 for item in step] == list(range(24))


def test_every_column_has_its_budget():
    rows = np.c_[LENGTHS, speech(seed=1)]
    sampler = StepBatchSampler(rows, 40, budget=(90, Budget(70, padded=False)), world_size=2)
    for batch in (batch for epoch in range(5) for batch in sampler.plan(epoch, all_ranks=True)):
        assert len(batch) * rows[batch, 0].max() <= 90 and rows[batch, 1].sum() <= 70


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    layout=st.sampled_from([(1, 2), (1, 3), (2, 1), (3, 1)]),
    budget=st.sampled_from([Budget(9999), Budget(9999, 2), Budget(9999, quadratic=5)]),
)
def test_the_split_is_as_good_as_brute_force(seed, layout, budget):
    lengths, (ranks, rounds) = speech(6, seed), layout

    def time(batches):
        prices = [price(lengths[list(batch)], budget) for batch in batches]
        return max(prices) if ranks > 1 else sum(prices)

    splits = (
        [[i for i in range(6) if labels[i] == batch] for batch in range(ranks * rounds)]
        for labels in itertools.product(range(ranks * rounds), repeat=6)
    )
    plan = StepBatchSampler(lengths, 6, rounds, world_size=ranks, budget=budget).plan(
        all_ranks=True
    )
    assert time(plan) <= min(time(split) for split in splits if all(split)) * 1.001


@pytest.mark.parametrize("stratify", [True, False])
@pytest.mark.parametrize("budget", [21, 30, 45, Budget(30, padded=False)])
def test_the_least_accumulation_is_found_and_a_smaller_one_refused(stratify, budget):
    lengths = speech(24, seed=3)
    worst = np.sort(lengths)[::-1][:: 3 if stratify else 1][:8]
    least = fewest_batches(worst, {"budget": budget})
    assert StepBatchSampler(lengths, 8, stratify=stratify, budget=budget).accumulate == least > 1
    with pytest.raises(ValueError, match=f"needs accumulate={least} "):
        StepBatchSampler(lengths, 8, least - 1, stratify, budget=budget)


def test_unpadded_ranks_are_balanced_by_their_sums():
    budget = Budget(200, padded=False)
    sampler = StepBatchSampler(LENGTHS, 64, budget=budget, world_size=4)
    assert batching.measure(LENGTHS, sampler, world_size=4).efficiency > 0.99


@pytest.mark.parametrize("consumed", range(1, 9))
def test_other_hardware_goes_on_with_the_same_steps(consumed):
    first = StepBatchSampler(LENGTHS, 40, 4, world_size=2)
    first.seek(1, consumed)
    second = first.replace(world_size=5, accumulate=3)
    second.load_state_dict(first.state_dict())
    rest = second.upcoming(all_ranks=True)
    assert flat(rest) == flat(first.upcoming(all_ranks=True)) and rest.sizes.min() > 0
    whole = steps_of(first)[-(-consumed // 4) + bool(consumed % 4) :]  # a broken step may borrow
    assert steps_of(second, rest)[-len(whole) :] == whole


@pytest.mark.filterwarnings("error")
def test_one_batch_a_step_is_said_to_save_nothing():
    with pytest.warns(UserWarning, match="can save no padding.*auto"):
        StepBatchSampler(LENGTHS, 32, accumulate=1)
    sampler = StepBatchSampler(LENGTHS, 32)  # a loader may yet bring ranks
    with pytest.warns(UserWarning, match="can save no padding.*auto"):
        list(sampler)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"world_size": 40}, "a step of 31 items cannot fill 40 batches"),
        ({"using": [Steps(balance=False)]}, "leave out balance"),
        ({"using": [Steps(accumulate=2)], "accumulate": 2}, "not both"),
        ({"budget": 5}, "does not fit the budget"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        StepBatchSampler(LENGTHS, 32, **options)


@pytest.mark.parametrize(
    ("table", "efficiency"), [("chime4", 0.96), ("librispeech", 0.97), ("ami", 0.92)]
)
def test_real_corpora_pad_little_in_even_steps(table, efficiency):
    lengths = real_lengths(table)
    result = batching.measure(
        lengths, StepBatchSampler(lengths, 256, 4, world_size=8), world_size=8
    )
    assert result.efficiency > efficiency and result.step_skew < 0.2


@every_order
def test_spread_deals_the_same_batches_one_from_each_band(spec):
    plain = batching.create(spec, LENGTHS, budget=60, world_size=2, accumulate=3, spread=False)
    spread = plain.replace(using=[Steps(accumulate=3, spread=True)])
    plan = spread.plan(2, all_ranks=True)
    assert sorted(plan) == sorted(plain.plan(2, all_ranks=True))
    means = plan.reduce(np.add, LENGTHS) / plan.sizes
    steps = np.sort(means.reshape(-1, 6), axis=1)
    assert (steps.max(axis=0)[:-1] <= steps.min(axis=0)[1:]).all()
    with pytest.raises(ValueError, match="spread: saved True, here False"):
        plain.load_state_dict(spread.state_dict())
    spread.seek(2, 3)
    plain.load_state_dict(spread.state_dict(), new_limits=True)
    assert flat(plain.upcoming(all_ranks=True)) == flat(plan[6:])


@pytest.mark.slow
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("accumulate", "most"), [(1, 5), (4, 1)])
def test_spread_steps_are_not_skewed(table, accumulate, most):
    lengths, using = real_lengths(table), [Steps(accumulate=accumulate, spread=True)]
    sampler = batching.AutoBatchSampler(lengths, budget=200, world_size=8, using=using)
    result = batching.measure(lengths, sampler, world_size=8)
    assert result.step_skew <= most and result.efficiency > 0.9


def test_steps_of_one_group_resume_with_another_accumulation():
    using = [batching.Groups(np.arange(500) % 3), Steps(same_group=True)]
    first = StepBatchSampler(LENGTHS, 40, 2, using=using)
    first.seek(1, 6)
    second = first.replace(accumulate=5)
    second.load_state_dict(first.state_dict())
    steps = steps_of(second, second.upcoming())
    assert steps == steps_of(first)[3:] and {len({i % 3 for i in step}) for step in steps} == {1}
    with pytest.raises(ValueError, match="same_group: saved True, here False"):
        first.replace(using=using[:1], accumulate=3).load_state_dict(
            first.state_dict(), new_limits=True
        )


def test_a_step_that_the_search_misses_takes_the_worst_steps_split():
    lengths = np.array([5, 9, 9, 10, 8, 9, 10, 6, 4, 4, 7, 8, 6, 3, 7, 7, 5, 7])
    sampler = StepBatchSampler(lengths, 9, budget=Budget(18, padded=False), world_size=2)
    plan = sampler.plan(0, all_ranks=True)
    assert flat(plan) == list(range(18)) and all(0 < lengths[b].sum() <= 18 for b in plan)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_the_least_accumulation_holds_when_bands_move_across_groups(seed, mixed):
    # Dropping or mixing items moves the long ones at the start of a group into an earlier band.
    lengths = np.where(speech(47, seed) > 4, 10, 1)
    using = [batching.Groups(np.arange(47) % 2)]
    using += [batching.Mix(np.arange(47) % 3, temperature=2, by="items", size=46.5)] * mixed
    options = {"budget": 20, "drop_last": True, "using": using}
    with pytest.raises(ValueError, match="needs accumulate=") as refusal:
        StepBatchSampler(lengths, 24, 1, **options)
    least = int(re.search(r"needs accumulate=(\d+)", str(refusal.value))[1])
    sampler = StepBatchSampler(lengths, 24, least, **options)
    for batch in (batch for epoch in range(30) for batch in sampler.plan(epoch)):
        assert fits(lengths[batch], options) and len({item % 2 for item in batch}) == 1


@pytest.mark.filterwarnings("error")
def test_pieces_that_multiply_the_accumulation_are_named():
    lengths, groups = np.append(speech(4000), 90), np.arange(4001) % 3
    options = {"budget": 200, "world_size": 2}
    using = [batching.Groups(groups), batching.Mix(groups, {0: 1, 1: 2, 2: 1})]
    with pytest.warns(UserWarning, match="accumulate=33 .*Mix.*pass accumulate=([4-9]),") as caught:
        StepBatchSampler(lengths, 128, using=using, **options)
    advised = int(re.search(r"pass accumulate=(\d+)", str(caught[0].message))[1])
    plan = StepBatchSampler(lengths, 128, advised, using=using, **options).plan(3, all_ranks=True)
    assert all(fits(lengths[batch], options) for batch in plan)

    with pytest.warns(UserWarning, match="would do without SortFirst"):
        StepBatchSampler(lengths, 128, using=[batching.SortFirst()], **options)
    with pytest.raises(ValueError, match="too small.*because SortFirst"):
        StepBatchSampler(lengths, 128, 4, using=[batching.SortFirst()], **options)


@pytest.mark.parametrize("seed", range(4))
def test_columns_with_a_mix_in_steps_of_one_group(seed):
    rows = np.c_[LENGTHS, speech(seed=1)]
    sources, groups = (batching.RandomSource(seed).uniform(1000) * 3).astype(int).reshape(2, -1)
    using = [batching.Mix(sources, {0: 1, 1: 1, 2: 2}), batching.Groups(groups)]
    sampler = StepBatchSampler(rows, 32, budget=(90, 90), using=[*using, Steps(same_group=True)])
    assert all(len(batch) * rows[batch].max() <= 90 for batch in sampler)


def test_long_items_that_take_turns_across_groups_count_for_the_accumulation():
    # The two long items, one of each group, share a slot.
    lengths = np.array([1] * 8 + [10, 10])
    mix = batching.Mix(weights=[1] * 8 + [0.5, 0.5], size=9)
    options = {"budget": 10, "using": [batching.Groups(np.arange(10) % 2), mix]}
    with pytest.raises(ValueError, match="accumulate=2 is too small"):
        StepBatchSampler(lengths, 9, 2, **options)
