"""``spread``: the same batches, in an order in which the optimiser sees all lengths."""

import json
import logging

import numpy as np
import pytest

import batching
from batching import Groups, Local, SortFirst, Steps
from tests.core import metrics
from tests.core.cases import speech
from tests.support import referee, shared

LENGTHS = speech(1600)
GROUPING = ["sorted", "bucket", "alternated", "auto"]
TABLES = {
    "lengths/chime4.tsv": 200,
    "lengths/librispeech-train-clean-100.tsv": 200,
    "lengths/ami-train.tsv": 200,
    "tokens/gsm8k-train.tsv": 4096,
    "tokens/python-functions.tsv": 12_000,
}
pytestmark = pytest.mark.filterwarnings("ignore:max_padding")


def unordered(plan):
    return sorted(map(sorted, plan))


def golden_order(lengths, batches, start):
    """Position k takes the batch whose rank by mean length is that of start + 0.618 k, mod 1."""
    by_length = sorted(batches, key=lambda batch: lengths[batch].mean())
    ranks = ((start + 0.6180339887 * np.arange(len(batches))) % 1).argsort().argsort()
    return [by_length[rank] for rank in ranks]


def drift(sampler, epoch=0):
    return batching.measure(sampler.lengths, sampler.plan(epoch, all_ranks=True)).drift


@pytest.mark.slow
@pytest.mark.parametrize("table", TABLES)
def test_on_real_lengths_it_drifts_less_than_the_golden_ratio_order(table):
    lengths = batching.read_corpus(shared(f"data/{table}")).lengths
    for spec in GROUPING:
        for limit in {"batch_size": 32}, {"budget": TABLES[table]}:
            plain = list(batching.create(spec, lengths, spread=False, **limit))
            spread = list(batching.create(spec, lengths, spread=True, **limit))
            assert unordered(spread) == unordered(plain)
            golden = golden_order(lengths, plain, start=0.3)
            assert metrics.drift(lengths, spread) < metrics.drift(lengths, golden), (spec, limit)


@pytest.mark.parametrize("spec", [*GROUPING, "random"])
def test_each_epoch_has_the_strategys_batches_in_a_fresh_order_that_does_not_drift(spec):
    plain = batching.create(spec, LENGTHS, batch_size=8, spread=False)
    sampler = plain.replace(spread=True)
    orders = []
    for epoch in range(3):
        assert unordered(sampler.plan(epoch)) == unordered(plain.plan(epoch))
        assert drift(sampler, epoch) < 1
        orders.append([(LENGTHS[batch] - LENGTHS.mean()).sum() for batch in sampler.plan(epoch)])
        # Any four in a row have one batch from each quarter.
        quarters = np.argsort(np.argsort(orders[-1])) * 4 // len(sampler)
        assert np.mean([len(set(quarters[n : n + 4])) == 4 for n in range(190)]) > 0.9
    assert np.mean(np.equal(orders[0], orders[1])) < 0.2


@pytest.mark.parametrize(("world_size", "accumulate"), [(2, 1), (1, 3), (2, 2)])
def test_with_few_batches_a_step_it_evens_out_the_step_and_its_neighbours(world_size, accumulate):
    plain = batching.AutoBatchSampler(
        LENGTHS, batch_size=8, world_size=world_size, accumulate=accumulate, spread=False
    )
    before, after = (
        batching.measure(LENGTHS, each, world_size=world_size)
        for each in (plain, plain.replace(spread=True))
    )
    assert after.padding == pytest.approx(before.padding)
    assert after.step_skew < before.step_skew / 2
    assert after.drift < 0.5 < 3 < before.drift


@pytest.mark.parametrize(
    "options",
    [
        {"using": [Groups(LENGTHS > 4)]},
        {"using": [Groups(LENGTHS > 4), Steps(same_group=True)], "world_size": 2},
        {"using": [Local(2)], "world_size": 2},
        {"using": [batching.SubEpochs(2), batching.Apart(np.arange(1600) % 200)]},
        {"using": [batching.Mix(LENGTHS > 4, temperature=3)]},
        {"drop_last": True},
    ],
)
def test_it_holds_with_the_pieces_and_after_a_resume_on_other_ranks(options):
    sampler = batching.BucketBatchSampler(LENGTHS, batch_size=6, spread=True, **options)
    assert drift(sampler, 1) < 1 < 3 < drift(sampler.replace(spread=False), 1)
    sampler.seek(1, 10)
    resumed = sampler.replace(world_size=4)
    resumed.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    rest = resumed.upcoming(all_ranks=True)
    assert sorted(rest.indices) == sorted(sampler.upcoming(all_ranks=True).indices)
    assert batching.measure(LENGTHS, rest).drift < 2


@pytest.mark.parametrize("items", [6000, 70_000])  # a long epoch is evened out in whole numbers
def test_trading_steps_within_bands_removes_the_drift_that_the_bands_leave(items):
    lengths = speech(items)
    assert metrics.drift(lengths, batching.BucketBatchSampler(lengths, batch_size=8).plan()) < 0.1


@pytest.mark.parametrize("world_size", [4, 8])
def test_evening_out_the_steps_makes_no_rank_wait_longer(world_size):
    lengths = speech(6000)
    plan = batching.AutoBatchSampler(lengths, budget=60, world_size=world_size).plan(all_ranks=True)
    # The least waiting that steps with one batch of each band can have: cheap ones together.
    bands = metrics.in_runs(sorted(plan, key=lambda b: lengths[b].mean()), len(plan) // world_size)
    bands = [sorted(band, key=lambda b: len(b) * lengths[b].max()) for band in bands]
    least = metrics.waiting(
        lengths, [b for step in zip(*bands, strict=True) for b in step], world_size
    )
    assert metrics.waiting(lengths, plan, world_size) <= least + 0.002


def test_sorted_epochs_stay_sorted():
    sampler = batching.AutoBatchSampler(LENGTHS, batch_size=8, spread=True, using=[SortFirst()])
    assert sampler.plan(0) == sampler.replace(spread=False).plan(0)
    assert drift(sampler, 1) < 1


@pytest.mark.parametrize("lengths", [[5], [0, 0, 0], [3] * 40, [1e-30, 1e30] * 9, range(1, 12)])
def test_odd_lengths(lengths):
    sampler = batching.SortedBatchSampler(lengths, batch_size=1, spread=True)
    assert sorted(sampler.plan().indices) == list(range(len(lengths)))


@pytest.mark.parametrize("options", [{}, {"world_size": 3}, {"world_size": 2, "accumulate": 3}])
@pytest.mark.parametrize("spec", ["random", "alternated", "auto:spread=true"])
def test_the_meters_drift_is_the_definitions(spec, options):
    sampler = batching.create(spec, LENGTHS, budget=90, **options)
    step_batches = sampler.world_size * sampler.accumulate
    expected = metrics.drift(LENGTHS, sampler.plan(all_ranks=True), step_batches)
    assert drift(sampler) == pytest.approx(expected)

    meter = batching.PaddingMeter(world_size=sampler.world_size, accumulate=sampler.accumulate)
    for batch in sampler.plan(0, all_ranks=True):
        meter.update(LENGTHS[batch])
    assert meter.as_dict()["batching/drift"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("spec", "options", "warns"),
    [
        ("auto", {}, True),
        ("bucket", {"world_size": 2}, True),
        ("alternated", {}, True),
        ("auto", {"accumulate": 2}, False),
        ("auto", {"budget": 200}, False),
        ("auto", {"spread": False}, False),
        ("sorted:shuffle_batches=true", {}, True),
        ("auto", {"using": [SortFirst(2)]}, True),
        ("auto", {"using": [SortFirst(3)]}, False),
        ("auto", {"spread": True}, False),
        ("auto", {"world_size": 1}, False),
        ("auto", {"rank": 1}, False),
        ("random", {}, False),
        ("sorted", {}, False),
        ("steps:step_size=64", {}, False),
    ],
)
def test_steps_of_one_length_on_several_ranks_log_one_warning(spec, options, warns, caplog):
    sampler = batching.create(spec, LENGTHS, **{"batch_size": 8, "world_size": 4, **options})
    batching.measure(LENGTHS, sampler, world_size=sampler.world_size)
    assert not caplog.records
    for _ in range(3):
        list(sampler)
    assert [each.levelno for each in caplog.records] == [logging.WARNING] * warns
    assert ("a budget, or use StepBatchSampler" in caplog.text) == warns


def test_the_padding_that_autos_warning_advises_gives_batches_that_vary():
    path, judge = shared("data/lengths/chime4.tsv"), referee()
    columns = np.stack([judge.read_column(path, name) for name in ("duration", "characters")], 1)
    with pytest.warns(UserWarning, match="cannot be met") as caught:
        batching.AutoBatchSampler(columns, batch_size=128)
    advised = float(str(caught[0].message).partition("set max_padding=")[2].partition(",")[0])
    sampler = batching.AutoBatchSampler(columns, batch_size=128, max_padding=advised)
    assert batching.measure(columns, sampler, epochs=2).repeat_rate < 0.3


@pytest.mark.parametrize("spec", ["auto:max_padding=0.1", "auto:quick=true", "bucket:buckets=9"])
@pytest.mark.parametrize("limit", [{"batch_size": 8}, {"budget": 60}])
def test_a_stream_spreads_within_its_buffer(spec, limit):
    def batches(strategy):
        options = {"strategy": strategy, "buffer_size": 400, **limit}
        return list(batching.batch_stream(range(1600), LENGTHS.__getitem__, **options))

    plain, spread = (batching.measure(LENGTHS, batches(spec + s)) for s in (",spread=false", ""))
    assert spread.drift < plain.drift / 2
    assert (spread.missing, spread.repeated) == (0, 0)
    assert spread.padding == pytest.approx(plain.padding, abs=0.01)
