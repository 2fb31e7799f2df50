from itertools import combinations, pairwise

import numpy as np
import pytest

import batching
from tests.core.cases import flat, speech
from tests.support import TABLES, real_lengths

LENGTHS = speech()


def sequence(spec, lengths=LENGTHS):
    return lengths[batching.create(spec, lengths, batch_size=10).plan(0).indices]


def test_sorted_in_both_directions():
    assert sequence("sorted").tolist() == sorted(LENGTHS)
    assert sequence("sorted:descending=true").tolist() == sorted(LENGTHS, reverse=True)


def test_shuffled_batches_are_the_same_batches():
    plain, shuffled = (
        batching.create(f"sorted:shuffle_batches={x}", LENGTHS, budget=50)
        for x in ("false", "true")
    )
    assert shuffled.plan(0) != shuffled.plan(1)
    assert sorted(shuffled.plan(1)) == sorted(plain.plan(0))


def test_one_bin_is_sorting_and_one_item_a_bin_is_random():
    assert sequence("alternated:bins=1").tolist() == sorted(LENGTHS)
    for spec in "alternated:bin_size=1", "alternated:bins=500", "alternated:bins=9999":
        assert sequence(spec).tolist() == sequence("random").tolist()


@pytest.mark.parametrize("bins", [2, 3, 7, 64])
def test_bins_are_sorted_up_and_down_in_turn(bins):
    parts = np.array_split(sequence("random"), bins)
    wanted = [x for n, part in enumerate(parts) for x in sorted(part, reverse=n % 2 == 1)]
    assert sequence(f"alternated:bins={bins}").tolist() == wanted


@pytest.mark.parametrize("seed", range(25))
def test_found_boundaries_match_brute_force(seed):
    random = np.random.RandomState(seed)
    lengths, buckets = random.randint(0, 30, random.randint(1, 14)), random.randint(1, 6)
    values = np.unique(lengths)
    volumes = []
    for tops in combinations(values[:-1], min(buckets, len(values)) - 1):
        volumes.append(np.array([*tops, values[-1]])[np.searchsorted(tops, lengths)].sum())
    sampler = batching.BucketBatchSampler(lengths, buckets=buckets, batch_size=99)
    assert batching.measure(lengths, sampler).padded == min(volumes)


def test_boundaries_from_a_grid_are_nearly_the_best(monkeypatch):
    lengths = np.random.RandomState(0).lognormal(0, 1, 2500)

    def volume():
        return batching.measure(
            lengths, batching.BucketBatchSampler(lengths, buckets=10, batch_size=9999)
        ).padded

    on_grid = volume()
    monkeypatch.setattr("batching.strategies.bucket.boundaries._EXACT", 9999)
    assert volume() <= on_grid <= 1.005 * volume()


@pytest.mark.parametrize("options", [{"batch_size": 7, "world_size": 4}, {"budget": 30}])
def test_batches_stay_within_given_boundaries(options):
    sampler = batching.BucketBatchSampler(LENGTHS, boundaries=[0.1, 0.5, 2, 8, 99], **options)
    assert sampler.boundaries == [0.1, 0.5, 2, 8, 99]
    for batch in sampler.plan(1, all_ranks=True):
        assert len(set(np.searchsorted(sampler.boundaries, LENGTHS[batch]))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("spec", ["bucket", "alternated"])
@pytest.mark.parametrize("limit", [{"batch_size": 32}, {"budget": 200}])
def test_defaults_suit_real_corpora(table, spec, limit):
    lengths = real_lengths(table)
    sampler = batching.create(spec, lengths, **limit)
    result = batching.measure(lengths, sampler, epochs=2)
    assert result.padding < 0.06 and result.repeat_rate < 0.08
    assert batching.create(sampler.spec, lengths, **limit).plan(0) == sampler.plan(0)


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (lambda lengths, random: [0, 1, 1], "2 is missing"),
        (lambda lengths, random: [0, 1, -1], "2 is missing"),
        (lambda lengths, random: [0, 1], r"shape \(2,\)"),
        (lambda lengths, random: lengths, "float64"),
        (lambda lengths, random: lengths.sort(), "read-only"),
    ],
)
def test_a_faulty_order_is_refused(order, message):
    with pytest.raises(ValueError, match=message):
        batching.CustomBatchSampler([2, 1, 0], order, batch_size=2)


def test_a_registered_order_takes_options_from_its_spec():
    def rolled(lengths, random, shift=0):
        return np.roll(np.arange(len(lengths)), shift)

    batching.register("rolled", rolled)
    one, two = (batching.create(f"rolled:shift={n}", [1] * 4, batch_size=2) for n in (1, 2))
    assert one.plan(0) == [[3, 0], [1, 2]] and flat(two) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="shift=1.*shift=2"):
        two.load_state_dict(one.state_dict())


@pytest.mark.parametrize("text", ["2/4.5", "2,4.5", "[2, 4.5]", "2;4.5"])
def test_a_spec_may_hold_a_list(text):
    sampler = batching.create(f"bucket:boundaries={text},batch_size=4", LENGTHS)
    assert sampler.spec == "bucket:boundaries=2.0/4.5"
    assert all(low < high for low, high in pairwise(sampler.boundaries))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("laplace", "unknown strategy 'laplace': choose from random"),
        ("alternated:bin=3", "no option 'bin'; its own are: bins, bin_size"),
        ("alternated:12", "must be key=value"),
        ("alternated:bins=2,bins=3", "each key once"),
        ("alternated:bins=2,bin_size=3", "not both"),
        ("alternated:bins=many", "bins must be a whole number, got 'many'"),
        ("bucket:boundaries=4/2", r"boundaries\[1\] is 2"),
        ("auto:max_padding=5", "share of 1"),
        ("random:batch_size=3", "both in"),
    ],
)
def test_a_bad_spec_is_named(spec, message):
    with pytest.raises((ValueError, TypeError), match=message):
        batching.create(spec, LENGTHS, batch_size=4)


def test_given_boundaries_apply_to_the_first_column():
    rows = np.c_[LENGTHS, speech(seed=1)]
    both, one = (batching.create("bucket:boundaries=1/8", x, batch_size=7) for x in (rows, LENGTHS))
    assert [both.plan(epoch) for epoch in range(3)] == [one.plan(epoch) for epoch in range(3)]
