"""The seven promises, each checked for every strategy."""

import copy
import json
import pickle
import random
from itertools import islice

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import batching
from tests.core.cases import (
    build,
    cases,
    every_order,
    every_strategy,
    fits,
    flat,
    limits_of,
    quiet,
    speech,
)
from tests.support import TABLES, real_lengths

pytestmark = quiet
quick = settings(max_examples=50, suppress_health_check=[HealthCheck.filter_too_much])


@every_strategy
@quick
@given(case=cases())
def test_once_within_limits_and_exact_length(spec, case):
    lengths, options = case
    first = build(spec, lengths, **options)
    ranks = [first, *(first.replace(rank=rank) for rank in range(1, first.world_size))]
    for _ in range(3):
        shares = [list(sampler) for sampler in ranks]
        assert {len(share) for share in shares} == {len(s) for s in ranks} == {len(first)}
        batches = [batch for share in shares for batch in share]
        drawn, step = flat(batches), first.world_size * first.accumulate
        if options.get("drop_last"):
            step = 24 if spec.startswith("steps") else step * options["batch_size"]
            assert len(set(drawn)) == len(drawn) == len(lengths) - len(lengths) % step
        else:
            assert drawn == list(range(len(lengths)))
        assert len(first) % first.accumulate == 0
        assert all(batch and fits(lengths[batch], limits_of(spec, options)) for batch in batches)


@pytest.mark.slow
@every_strategy
@settings(quick, max_examples=100)
@given(case=cases(most=8))
def test_only_what_brute_force_cannot_plan_is_refused(spec, case):
    lengths, options = case
    plan = build(spec, lengths, **options).plan(1, all_ranks=True)
    assert all(fits(lengths[batch], limits_of(spec, options)) for batch in plan)


@every_order
@pytest.mark.parametrize("world_size", [1, 3])
def test_drop_last_fills_every_batch_and_favours_no_length(spec, world_size):
    lengths = np.arange(1.0, 108)
    sampler = batching.create(spec, lengths, batch_size=10, drop_last=True, world_size=world_size)
    dropped = []
    for epoch in range(60):
        plan = sampler.plan(epoch, all_ranks=True)
        assert set(plan.sizes) == {10}
        dropped += set(range(107)) - set(flat(plan))
    assert len(dropped) == 60 * (107 % (10 * world_size))
    assert np.mean(dropped) == pytest.approx(53, abs=5)


@every_order
@pytest.mark.parametrize("length", [0.1, 0.7, 1.1, 200 / 3, 5e-324])
def test_the_budget_is_exact_in_float64(spec, length):
    for count in 3, 7, 10:
        for budget in count * length, np.nextafter(count * length, 0):
            fit = max(k for k in range(1, 12) if k * length <= budget)
            assert (
                batching.create(spec, [length] * fit * 4, budget=budget).plan(0).sizes.max() == fit
            )


@pytest.mark.slow
@every_order
@pytest.mark.parametrize("table", TABLES)
def test_exact_length_adds_under_two_percent(spec, table):
    sampler = batching.create(spec, real_lengths(table), budget=200)
    scheduler = sampler._scheduler
    uncut = np.mean([len(scheduler._order(scheduler._groups, epoch)) for epoch in range(10, 14)])
    assert len(sampler) < 1.02 * uncut


@pytest.mark.slow
@every_order
@pytest.mark.parametrize(
    "options",
    [{"batch_size": 4}, {"batch_size": 3, "world_size": 8}, {"budget": 45}, {"budget": 25}],
)
def test_only_items_that_must_be_alone_are(spec, options):
    lengths = speech(401)
    sampler = batching.create(spec, lengths, **options)
    for epoch in range(4):
        singles = [batch[0] for batch in sampler.plan(epoch, all_ranks=True) if len(batch) == 1]
        avoidable = [i for i in singles if 2 * lengths[i] <= options.get("budget", np.inf)]
        # Where batches hold two at most, an odd one is left over in a bucket.
        assert [i for i in avoidable if 3 * lengths[i] <= options.get("budget", np.inf)] == []
        assert len(avoidable) <= 4


@every_order
def test_an_impossible_plan_is_refused(spec):
    with pytest.raises(ValueError, match="5 items of an epoch need 5 batches.*world_size=2"):
        batching.create(spec, [1] * 5, batch_size=1, world_size=2)


def test_an_epoch_that_never_fits_falls_back_on_a_probe(monkeypatch):
    monkeypatch.setattr("batching.core.batches_first._REDRAWS", 0)
    lengths = speech()
    for using in [], [batching.SubEpochs(3)]:
        sampler = batching.RandomBatchSampler(lengths, budget=60, using=using)
        plans = [sampler.plan(epoch) for epoch in (3, 4, 5)]
        assert {len(plan) for plan in plans} == {len(sampler)}
        assert max(batching.measure(lengths, plan).largest for plan in plans) <= 60
        assert flat(b for plan in plans for b in plan) == sorted(
            [*range(500)] * (1 if using else 3)
        )


@pytest.mark.slow
@every_strategy
def test_reproducible_without_global_random_state(spec):
    before = random.getstate(), np.random.get_state()[1].tolist()
    one, other = (batching.create(spec, speech(), budget=80, seed=3) for _ in range(2))
    assert [list(one) for _ in range(3)] == [other.plan(epoch) for epoch in (2, 1, 0)][::-1]
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_seeds_do_not_share_epochs():
    samplers = [batching.RandomBatchSampler(speech(), batch_size=8, seed=s) for s in range(3)]
    assert len({str(list(s.plan(epoch))) for s in samplers for epoch in range(3)}) == 9


@every_strategy
def test_fresh(spec):
    lengths = speech()
    sampler = batching.create(spec, lengths, batch_size=8, budget=170)
    assert spec == "sorted" or sampler.plan(0) != sampler.plan(1)
    iter(sampler), len(sampler), batching.measure(lengths, sampler, epochs=2)
    assert list(sampler) == sampler.plan(0)
    assert next(iter(sampler)) == sampler.plan(1)[0]  # a look
    assert list(islice(sampler, 2)) == sampler.plan(1)[:2]  # abandoned
    assert list(sampler) == sampler.plan(2)
    waiting = iter(sampler)
    sampler.set_epoch(7)
    assert list(waiting) == sampler.plan(7)
    assert list(sampler) == sampler.plan(8)


@pytest.mark.slow
@every_strategy
def test_resumes_from_every_step(spec):
    def new():
        return batching.create(spec, speech(90), budget=60, world_size=2, rank=1)

    sampler = new()
    list(sampler)
    states = [json.dumps(sampler.state_dict())]
    states += [json.dumps(sampler.state_dict()) for _ in sampler]
    for step, state in enumerate(states):
        resumed = new()
        resumed.load_state_dict(json.loads(state))
        resumed.set_epoch(1)
        assert json.dumps(resumed.state_dict()) == state
        assert list(resumed) == sampler.plan(1)[step:]
        assert list(resumed) == sampler.plan(2)


@every_strategy
def test_plain(spec):
    sampler = batching.create(spec, speech(), batch_size=np.int32(8), budget=170)
    running = iter(sampler)
    next(running)  # one batch alone would only be a look
    batch = next(running)
    assert type(batch) is list and {type(index) for index in batch} == {int}
    assert not hasattr(sampler, "batch_size") and not hasattr(sampler, "drop_last")
    twins = pickle.loads(pickle.dumps(sampler)), copy.deepcopy(sampler), copy.copy(sampler)
    state = sampler.state_dict()
    next(running)
    for twin in twins:
        assert twin.state_dict() == state
        assert list(twin) == sampler.plan(1)
