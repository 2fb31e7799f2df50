import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import batching
from batching.strategies.auto.pool import pooled
from tests.core.cases import build, cases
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@settings(max_examples=150, suppress_health_check=[HealthCheck.filter_too_much])
@given(case=cases(), target=st.sampled_from([0.02, 0.1, 0.3]), extra=st.integers(0, 3))
def test_padding_is_within_the_limit_or_warned_of(case, target, extra):
    lengths, options = case
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        build("sorted", lengths, **options)
        if extra & 1 and "budget" not in options:
            lengths = np.c_[lengths, lengths[::-1]]
        if (
            extra & 2
            and len(lengths) > 100
            and options.get("batch_size", 0) > 2 > options["world_size"]
        ):
            options["using"] = [batching.SubEpochs(2)]
        sampler = batching.AutoBatchSampler(lengths, max_padding=target, **options)
        plans = [sampler.plan(epoch, all_ranks=True) for epoch in range(4)]
    worst = max(max(batching.measure(lengths, plan).column_padding) for plan in plans)
    assert len(caught) == (worst > target + 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"budget": 200}, {"batch_size": 16}])
@pytest.mark.parametrize("source", ["ami", "lognormal"])
def test_a_looser_limit_never_gives_much_less_random_batches(source, limit):
    lengths = real_lengths("ami")[::3] if source == "ami" else SHAPES[source]
    samplers = (
        batching.AutoBatchSampler(lengths, max_padding=tenths / 10, **limit)
        for tenths in range(1, 9)
    )
    rates = [batching.measure(lengths, sampler, epochs=2).repeat_rate for sampler in samplers]
    assert (np.array(rates) <= 1.5 * np.minimum.accumulate(rates)).all()


def test_half_padding_is_used_on_a_heavy_tail():
    lengths = real_lengths("ami")
    sampler = batching.AutoBatchSampler(lengths, budget=200, max_padding=0.5)
    assert 0.45 < batching.measure(lengths, sampler).padding <= 0.5


@pytest.mark.filterwarnings("error")
def test_no_warning_for_an_epoch_that_is_within_the_limit():
    lengths, using = real_lengths("chime4"), [batching.SubEpochs(20)]
    sampler = batching.AutoBatchSampler(lengths, budget=200, world_size=8, using=using)
    assert batching.measure(lengths, sampler, world_size=8).padding <= 0.05


@pytest.mark.filterwarnings("error")
def test_rounding_counts_towards_the_limit():
    lengths, budget = np.ceil(SHAPES["uniform"] * 20), batching.Budget(4000, pad_to_multiple=16)
    result = batching.measure(lengths, batching.AutoBatchSampler(lengths, budget=budget), epochs=3)
    assert 0.04 < result.padding <= 0.05 and result.repeat_rate < 0.1


@pytest.mark.filterwarnings("ignore:max_padding")
def test_where_parting_copies_pads_too_much_it_sorts_without_trying_every_width(monkeypatch):
    random = np.random.RandomState(1)
    lengths = np.ceil(10 * random.choice(batching.read_corpus("chime4").lengths, 300))
    mix = batching.Mix(random.randint(0, 3, 300), {0: 1, 1: 2, 2: 1})
    sampler = batching.AutoBatchSampler(lengths, budget=800, using=[mix])
    widths = []
    monkeypatch.setattr(
        "batching.strategies.auto.pooled", lambda *given: widths.append(given[1]) or pooled(*given)
    )
    sampler.plan(1)
    assert widths[0] > 0
    assert widths[1:] == [0]
