import json

import numpy as np
import pytest

import batching
from batching.timing import AllReduce, CostModel, predict_epoch

VOLUME = CostModel(per_padded=1)
LENGTHS = np.random.RandomState(0).gamma(4, 2, 20_000)


@pytest.mark.parametrize(
    ("algorithm", "ranks", "messages"),
    [
        ("ring", 1, 0),
        ("ring", 2, 2),
        ("ring", 1024, 2046),
        ("halving", 1024, 20),
        ("halving", 5, 6),
    ],
)
def test_an_exchange_pays_for_messages_and_bytes(algorithm, ranks, messages):
    seconds = AllReduce(1000, 10, 0.5, algorithm).seconds(ranks)
    assert seconds == pytest.approx(0.5 * messages + 200 * (1 - 1 / ranks))


@pytest.mark.parametrize(
    ("accumulate", "overlap", "wanted"),
    [(1, 0, (11, 6, 9, 3)), (2, 0, (11, 2, 6, 2)), (1, 0.5, (11, 6, 1.5, 3))],
)
def test_a_worked_example(accumulate, overlap, wanted):
    """One rank computes for 2, 8 and 3 seconds, the other for 6, 2 and 1; an exchange takes 3."""
    options = {"all_reduce": AllReduce(3, 1, overlap=overlap), "accumulate": accumulate}
    lengths, batches = [2, 6, 8, 2, 3, 1], [[index] for index in range(6)]
    found = predict_epoch(VOLUME, lengths, batches, world_size=2, **options)
    assert (found.compute, found.stragglers, found.all_reduce, found.steps) == wanted


@pytest.mark.parametrize("ranks", [1, 8, 1024])
def test_agrees_with_the_meter_and_labels_what_is_simulated(ranks):
    sampler = batching.RandomBatchSampler(LENGTHS, batch_size=4, rank=ranks - 1, world_size=ranks)
    found = predict_epoch(VOLUME, LENGTHS, sampler)
    measured = batching.measure(LENGTHS, sampler, world_size=ranks)
    assert found.compute * ranks == pytest.approx(measured.padded)
    assert found.stragglers / found.seconds == pytest.approx(measured.straggler_waste)
    assert (found.steps, sampler.epoch) == (len(sampler), 0)
    assert json.loads(json.dumps(found.as_dict()))["simulated"] is (ranks > 1)
    assert ("simulated" in str(found)) is (ranks > 1)


def test_bad_input_is_refused():
    sampler = batching.RandomBatchSampler([1, 2], batch_size=1, world_size=2)
    for call, message in [
        (lambda: predict_epoch(VOLUME, [1], [[0]], world_size=2), "do not divide"),
        (lambda: predict_epoch(VOLUME, [1], []), "no batches"),
        (lambda: predict_epoch(VOLUME, [1, 2], sampler, world_size=4), "the sampler's is 2"),
        (lambda: predict_epoch("cost.json", [1], [[0]]), "CostModel.load"),
        (lambda: AllReduce(1, 0), "bandwidth"),
        (lambda: AllReduce(1, 1, overlap=50), "overlap"),
        (lambda: AllReduce(1, 1, algorithm="star"), "algorithm"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
