import numpy as np
import pytest

import batching
from tests.core.cases import every_order, speech
from tests.support import TABLES, real_lengths

pytestmark = pytest.mark.filterwarnings("ignore:max_padding")


def longest_of_steps(sampler):
    plan = sampler.plan(0, all_ranks=True)
    return plan.reduce(np.maximum, sampler.lengths).reshape(-1, sampler.world_size).max(axis=1)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("limit", "most"), [({"budget": 200}, 0.015), ({"batch_size": 32}, 0.04)])
def test_ranks_hardly_wait(table, limit, most):
    lengths = real_lengths(table)
    sampler = batching.AlternatedBatchSampler(lengths, world_size=8, spread=False, **limit)
    turns = sampler.replace(using=[batching.Steps(balance=False, spread=False)])
    waste = [
        batching.measure(lengths, s, world_size=8, epochs=3).straggler_waste
        for s in (sampler, turns)
    ]
    assert waste[0] <= most
    assert waste[0] < waste[1]


@pytest.mark.parametrize("limit", [{"budget": 200}, {"batch_size": 16}])
def test_steps_keep_the_kind_of_order(limit):
    def steps(spec):
        return longest_of_steps(
            batching.create(spec, speech(20_000), world_size=4, spread=False, **limit)
        )

    def smoothness(values):
        return np.corrcoef(values[1:], values[:-1])[0, 1]

    assert (np.diff(steps("sorted")) >= 0).all()
    assert (np.diff(steps("sorted:descending=true")) <= 0).all()
    waves = steps("alternated:bins=6")
    peaks = np.count_nonzero(np.diff((waves > 12).astype(int)) == 1)
    assert smoothness(waves) > 0.8 and peaks == 3
    for spec in "random", "bucket", "auto", "sorted:shuffle_batches=true":
        assert abs(smoothness(steps(spec))) < 0.2


def test_without_balance_ranks_take_turns():
    one = batching.AlternatedBatchSampler(speech(480), batch_size=8)
    second = one.replace(world_size=3, rank=1, spread=False, using=[batching.Steps(balance=False)])
    assert second.plan(4) == one.plan(4)[1::3]


@every_order
@pytest.mark.parametrize(("world_size", "accumulate"), [(1, 1), (2, 3)])
def test_with_the_weights_an_epochs_mean_losses_average_to_the_corpus(spec, world_size, accumulate):
    lengths = speech()
    options = {"budget": 70, "world_size": world_size, "accumulate": accumulate}
    ranks = [batching.create(spec, lengths, rank=rank, **options) for rank in range(world_size)]
    for counts, each in (None, np.ones(500)), (lengths, lengths):
        means = [[np.average(lengths[b], weights=each[b]) for b in s.upcoming()] for s in ranks]
        weighted = [sampler.loss_weights(counts) for sampler in ranks] * np.array(means)
        assert weighted.mean() == pytest.approx(np.average(lengths, weights=each))


def test_an_item_weighs_the_same_after_a_resume_also_on_other_ranks():
    sampler = batching.SortedBatchSampler(speech(), budget=70)
    whole = sampler.loss_weights()
    sampler.seek(0, 10)
    assert sampler.loss_weights().tolist() == whole[10:].tolist()

    resumed = sampler.replace(world_size=2)
    resumed.load_state_dict(sampler.state_dict())
    per_item = resumed.loss_weights() / resumed.upcoming().sizes
    assert per_item == pytest.approx(2 * len(resumed) / 500)


@pytest.mark.parametrize("spec", ["random", "sorted:shuffle_batches=true"])
def test_balance_does_not_bring_tied_lengths_forward(spec):
    lengths = np.r_[np.arange(2400) // 24, speech(2400) + 200]
    sampler = batching.create(spec, lengths, batch_size=2, world_size=8)
    places = [sampler.plan(e, all_ranks=True).indices.argsort() / 4800 for e in range(20)]
    assert np.mean(places, axis=0)[:2400].mean() == pytest.approx(0.5, abs=0.01)
