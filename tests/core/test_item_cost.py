"""Budgets with a cost function, against the cost worked out batch by batch."""

import json
import pickle

import numpy as np
import pytest

import batching
from batching import Apart, Budget, Groups, Mix, SubEpochs
from tests.core.cases import speech
from tests.support import shared

pytestmark = pytest.mark.filterwarnings("ignore:.*max_padding")
SECONDS = np.round(speech(400), 2)
ROWS = np.c_[SECONDS, np.round(SECONDS * np.random.RandomState(0).uniform(5, 25, 400))]
LIMIT = 30_000
SPECS = ["random", "sorted", "bucket", "alternated", "auto", "steps:step_size=48"]
BOUNDS, SIZES = np.array([4, 8, 12]), np.array([32, 16, 10, 6])


def lattice(seconds, labels):
    return seconds * labels


def by_bucket(seconds):
    return 1 / SIZES[BOUNDS.searchsorted(seconds)]


def costs(batches, lengths=ROWS, function=lattice):
    rows = lengths.reshape(len(lengths), -1)
    return np.array([len(batch) * function(*rows[batch].max(axis=0)) for batch in batches])


def transducer(spec="auto", limit=LIMIT, function=lattice, **options):
    return batching.create(spec, ROWS, budget=Budget(limit, item_cost=function), **options)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("spec", SPECS)
def test_every_strategy_keeps_the_limit_and_gives_each_item_once(spec, ranks):
    sampler = transducer(spec, world_size=ranks, rank=0)
    for epoch in range(3):
        plan = sampler.plan(epoch, all_ranks=True)
        assert costs(plan).max() <= LIMIT
        assert sorted(plan.indices) == list(range(len(ROWS)))
        assert len(plan) == ranks * len(sampler)


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize(
    "piece",
    [
        Apart(np.arange(400) % 50),
        Apart(np.arange(400) // 8),
        Groups(np.arange(400) % 3),
        SubEpochs(2),
        Mix(np.arange(400) % 2, {0: 1, 1: 3}, by="items"),
    ],
    ids=lambda piece: type(piece).__name__,
)
def test_pieces_keep_the_limit(spec, piece):
    sampler = transducer(spec, using=[piece])
    for epoch in range(3):
        assert costs(sampler.plan(epoch)).max() <= LIMIT


@pytest.mark.parametrize("seed", range(20))
def test_a_batch_ends_only_where_the_next_item_would_not_fit(seed):
    random = np.random.RandomState(seed)
    rows = random.randint(1, 30, (random.randint(1, 200), random.randint(2, 4))).astype(float)

    def function(*longest):
        return np.prod(longest, axis=0) + 5

    limit = 3 * function(*rows.max(axis=0)) * random.uniform(1, 8)
    budget = Budget(limit, item_cost=function)
    sampler = batching.CustomBatchSampler(
        rows, lambda lengths, _: range(len(lengths)), budget=budget
    )
    greedy = [[]]
    for item in range(len(rows)):
        if costs([[*greedy[-1], item]], rows, function)[0] > limit:
            greedy.append([])
        greedy[-1].append(item)
    assert len(sampler) == len(greedy)
    assert list(sampler)[:-2] == greedy[:-2]  # a last batch of one item borrows another


def test_a_transducers_batches_use_most_of_the_limit():
    table = np.loadtxt(shared("data/lengths/chime4.tsv"), skiprows=1, usecols=(1, 2))
    sampler = batching.AutoBatchSampler(table, budget=Budget(LIMIT, item_cost=lattice))
    used = np.concatenate([costs(sampler, table) for _ in range(10)]) / LIMIT
    assert used.max() <= 1
    assert np.median(used) >= 0.85


@pytest.mark.parametrize("spec", SPECS)
def test_a_batch_size_for_each_bucket(spec):
    sampler = batching.create(spec, SECONDS, budget=Budget(1, item_cost=by_bucket))
    for batch in sampler:
        assert len(batch) <= SIZES[BOUNDS.searchsorted(SECONDS[batch].max())]


@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_buckets_are_filled_to_their_sizes(fixed_shapes):
    budget = Budget(1, item_cost=by_bucket)
    sampler = batching.BucketBatchSampler(
        SECONDS, boundaries=BOUNDS.tolist(), budget=budget, fixed_shapes=fixed_shapes
    )
    assert set(SIZES) <= {len(batch) for batch in sampler}


def test_the_other_limits_hold_too():
    budget = Budget(LIMIT, pad_to_multiple=2, item_cost=lattice, items_multiple=2)
    sampler = batching.RandomBatchSampler(ROWS, budget=(budget, 1500), batch_size=6)
    batches = list(sampler)
    assert costs(batches, np.c_[np.ceil(SECONDS / 2) * 2, ROWS[:, 1]]).max() <= LIMIT
    assert costs(batches, ROWS, lambda _, labels: labels).max() <= 1500
    assert max(map(len, batches)) == 6


def test_the_worst_batches_and_the_meter_go_by_the_cost():
    sampler = transducer()
    highest = costs(sampler.plan()).max()
    assert costs(sampler.worst_batches()).max() >= highest
    found = batching.measure(ROWS, sampler)
    assert found.largest == pytest.approx(highest)
    assert found.efficiency == pytest.approx(lattice(*ROWS.T).sum() / costs(sampler.plan()).sum())
    assert batching.measure(ROWS, list(sampler), budget=Budget(LIMIT, item_cost=lattice)) == found


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda seconds, labels: seconds / labels, "never fall"),
        (
            lambda seconds, labels: labels * np.where(abs(seconds - 7) < 0.1, 1, seconds),
            "never fall",
        ),
        (lambda seconds, labels: np.where(seconds > 9, np.nan, labels), "gives nan"),
        (lambda seconds, labels: seconds - 5, "at least 0"),
        (lambda seconds: seconds, "must take 2 NumPy array"),
        (lambda seconds, labels: 1 if seconds < 4 else 2, "must take 2 NumPy array"),
        (lambda seconds, labels: 100 * seconds * labels, "does not fit the budget"),
    ],
)
def test_functions_that_cannot_be_a_cost(function, message):
    with pytest.raises(ValueError, match=message):
        transducer(function=function)


def test_options_that_the_function_replaces():
    with pytest.raises(TypeError, match="function"):
        Budget(9, item_cost=3)
    for options in {"quadratic": 30}, {"padded": False}:
        with pytest.raises(ValueError, match="item_cost"):
            Budget(9, item_cost=by_bucket, **options)
    with pytest.raises(ValueError, match="item_cost"):
        batching.PackedBatchSampler(SECONDS, budget=Budget(90, item_cost=by_bucket))
    with pytest.raises(ValueError, match="first"):
        batching.RandomBatchSampler(ROWS, budget=(90, Budget(LIMIT, item_cost=lattice)))


def test_a_state_resumes_under_the_same_function_only():
    sampler = transducer()
    batches = iter(sampler)
    done = [next(batches) for _ in range(3)]
    state = json.loads(json.dumps(sampler.state_dict()))

    same = transducer(function=lambda audio, text: text * audio)
    same.load_state_dict(state)
    assert list(pickle.loads(pickle.dumps(sampler)).plan()) == list(sampler.plan())
    assert list(same) == list(batches)

    smaller = transducer(limit=LIMIT / 2)
    smaller.load_state_dict(state, new_limits=True)
    rest = list(pickle.loads(pickle.dumps(smaller)))
    assert sorted(item for batch in done + rest for item in batch) == list(range(len(ROWS)))
    assert costs(rest).max() <= LIMIT / 2

    plain = batching.AutoBatchSampler(ROWS, budget=(LIMIT, None))
    for other in transducer(function=lambda audio, text: audio * (text + 1)), plain:
        for new_limits in False, True:
            with pytest.raises(ValueError, match="another item_cost"):
                other.load_state_dict(state, new_limits=new_limits)


@pytest.mark.parametrize("spec", ["auto", "bucket", "random"])
def test_a_stream_keeps_the_limit(spec):
    budget = (Budget(LIMIT, item_cost=lattice), None)
    stream = batching.batch_stream(
        range(400), ROWS.__getitem__, strategy=spec, budget=budget, buffer_size=150
    )
    batches = list(stream)
    assert costs(batches).max() <= LIMIT
    assert sum(map(len, batches)) == 400
