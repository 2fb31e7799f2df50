import numpy as np
import pytest

import batching
from tests.support import TABLES, real_lengths

RANDOM = np.random.RandomState(0)
SHAPES = {
    "uniform": RANDOM.uniform(1, 20, 6000),
    "lognormal": RANDOM.lognormal(0.5, 0.9, 6000).clip(max=60),
    "two peaks": np.r_[RANDOM.normal(1, 0.1, 4000), RANDOM.normal(30, 2, 2000)],
    "tokens": RANDOM.poisson(8, 6000),
    "three values": RANDOM.choice([1, 2, 9], 6000),
    "many zeros": RANDOM.uniform(-10, 10, 6000).clip(0),
    "large": RANDOM.gamma(3, 2, 140_000),
}
LIMITS = [{"batch_size": 16}, {"budget": 150, "world_size": 4}]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("target", [0.03, 0.1])
def test_every_epoch_stays_within_the_target(shape, limit, target):
    lengths = SHAPES[shape]
    sampler = batching.AutoBatchSampler(lengths, max_padding=target, **limit)
    paddings = [
        batching.measure(lengths, sampler.plan(e, all_ranks=True)).padding for e in range(4)
    ]
    assert max(paddings) <= target
    assert shape == "three values" or np.mean(paddings) > 0.7 * target


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("limit", [{"batch_size": 32}, {"budget": 200}])
@pytest.mark.parametrize("target", [0.02, 0.05, 0.1])
def test_real_corpora_use_most_of_the_target(table, limit, target):
    lengths = real_lengths(table)
    sampler = batching.AutoBatchSampler(lengths, max_padding=target, **limit)
    assert 0.85 * target <= batching.measure(lengths, sampler, epochs=2).padding <= target


@pytest.mark.parametrize("shape", ["uniform", "lognormal", "two peaks", "tokens"])
def test_more_random_than_the_alternated_sort_at_its_padding(shape):
    lengths = SHAPES[shape]
    theirs = batching.measure(
        lengths, batching.AlternatedBatchSampler(lengths, batch_size=16), epochs=3
    )
    auto = batching.AutoBatchSampler(lengths, batch_size=16, max_padding=theirs.padding)
    assert batching.measure(lengths, auto, epochs=3).repeat_rate < theirs.repeat_rate


@pytest.mark.parametrize("lengths", [np.full(3000, 0.1), RANDOM.uniform(10, 10.5, 3000)])
def test_random_batches_where_they_pad_little(lengths):
    result = batching.measure(lengths, batching.AutoBatchSampler(lengths, batch_size=16), epochs=3)
    assert result.repeat_rate == pytest.approx(15 / 2999, rel=0.15)


def test_an_unreachable_target_warns_and_sorts():
    lengths = SHAPES["lognormal"][:320]
    with pytest.warns(UserWarning, match="max_padding=0.01 cannot be met: even sorted") as caught:
        sampler = batching.AutoBatchSampler(lengths, batch_size=32, max_padding=0.01)
    assert caught[0].filename == __file__
    least = batching.measure(lengths, batching.SortedBatchSampler(lengths, batch_size=32))
    assert batching.measure(lengths, sampler).padding == pytest.approx(least.padding)


@pytest.mark.parametrize("limit", LIMITS)
def test_no_item_is_early_or_late(limit):
    sampler = batching.AutoBatchSampler(SHAPES["lognormal"][:1500], max_padding=0.12, **limit)
    places = [sampler.plan(e, all_ranks=True).indices.argsort() / 1500 for e in range(100)]
    assert np.abs(np.mean(places, axis=0) - 0.5).max() < 0.14  # five standard errors
