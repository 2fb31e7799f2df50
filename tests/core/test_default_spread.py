"""What ``spread`` is where nobody gives it, and what becomes of states saved without it."""

import json
import pickle

import pytest

import batching
from batching import Groups, Local, Steps
from tests.core import metrics
from tests.core.cases import speech

LENGTHS = speech(1600)
pytestmark = pytest.mark.filterwarnings("ignore:max_padding", "ignore:on one rank")


@pytest.mark.parametrize(
    ("spec", "alone", "in_large_steps"),
    [
        ("auto", True, True),
        ("bucket", True, True),
        ("sorted:shuffle_batches=true", True, True),
        ("alternated:shuffle_batches=true", True, True),
        ("halves:shuffle_batches=true", True, True),
        ("alternated", False, True),
        ("sorted", False, False),
        ("random", False, False),
        ("packed", False, False),
        ("steps:step_size=8", False, False),
        ("halves", False, False),
    ],
)
def test_the_default(spec, alone, in_large_steps):
    for options in {}, {"world_size": 2}, {"accumulate": 2}:
        sampler = batching.create(spec, LENGTHS[:200], budget=200, **options)
        expected = in_large_steps if options else alone
        assert sampler.spread is expected
        assert sampler.plan(1) == sampler.replace(spread=expected).plan(1)


def test_the_default_is_chosen_anew_for_other_options():
    sampler = pickle.loads(pickle.dumps(batching.AlternatedBatchSampler(LENGTHS, budget=60)))
    assert "spread" not in repr(sampler)
    assert sampler.replace(world_size=2).spread
    assert not sampler.replace(spread=False).replace(world_size=2).spread


@pytest.mark.parametrize("spec", ["bucket", "alternated"])
@pytest.mark.parametrize(("world_size", "accumulate"), [(2, 1), (8, 1), (4, 2), (2, 8)])
def test_under_batch_size_alone_ranks_wait_no_longer_than_without_it(spec, world_size, accumulate):
    options = {"batch_size": 4, "world_size": world_size, "accumulate": accumulate}
    sampler = batching.create(spec, LENGTHS, **options)
    plan = sampler.plan(all_ranks=True)
    plain = sampler.replace(spread=False).plan(all_ranks=True)
    before = metrics.waiting(LENGTHS, plain, world_size)
    assert metrics.waiting(LENGTHS, plan, world_size) == pytest.approx(before)
    before = metrics.waiting(LENGTHS, plain, world_size, accumulate)
    assert metrics.waiting(LENGTHS, plan, world_size, accumulate) < before + 0.001

    step_batches = world_size * accumulate
    before = metrics.drift(LENGTHS, plain, step_batches)
    assert metrics.drift(LENGTHS, plan, step_batches) < before / 4
    if accumulate > 1:
        before = metrics.step_skew(LENGTHS, plain, step_batches)
        assert metrics.step_skew(LENGTHS, plan, step_batches) < before / 2


def test_whole_rounds_keep_to_their_machines_and_groups():
    options = {"batch_size": 4, "world_size": 4, "accumulate": 2}
    local = batching.BucketBatchSampler(LENGTHS, using=[Local(2)], **options)
    plans = local.plan(all_ranks=True), local.replace(spread=False).plan(all_ranks=True)
    spread, plain = (sorted([*plan[0::4].indices, *plan[1::4].indices]) for plan in plans)
    assert spread == plain

    is_long = LENGTHS > 4
    plan = local.replace(using=[Groups(is_long), Steps(same_group=True, accumulate=2)]).plan(
        all_ranks=True
    )
    assert all(len(set(is_long[step.indices])) == 1 for step in metrics.in_runs(plan, 8))


@pytest.mark.parametrize("saved_with", [False, True])
def test_a_state_in_another_order_finishes_its_epoch_in_that_order(saved_with):
    def new(**options):
        return batching.BucketBatchSampler(LENGTHS, batch_size=4, world_size=2, **options)

    old, resumed, again = new(spread=saved_with), new(), new()
    old.seek(1, 9)
    resumed.load_state_dict(old.state_dict())
    copied = pickle.loads(pickle.dumps(resumed))
    again.load_state_dict(json.loads(json.dumps(copied.state_dict())))
    assert list(again) == old.upcoming()
    assert list(again) == new().plan(2)

    with pytest.raises(ValueError, match="saved True, here False.*new_limits"):
        old.load_state_dict(again.state_dict())
