import json

import numpy as np
import pytest

import batching
from batching.timing import CostModel, calibrate, calibration_batches, predict_epoch
from tests.timing.clock import Clock

LENGTHS = np.random.RandomState(0).gamma(4, 2, 2000)
STEPS = {
    "recurrent": lambda x: 0.01 + 0.004 * x.max() + 0.001 * len(x) * x.max(),
    "attention": lambda x: 0.02 + 0.001 * len(x) * x.max() * (1 + x.max() / 20),
    "packed": lambda x: 0.001 * len(x) + 0.002 * x.sum(),
}


@pytest.mark.parametrize("limits", [{"batch_size": 16}, {"budget": 200}])
@pytest.mark.parametrize("kind", STEPS)
@pytest.mark.parametrize(("noise", "tolerance"), [(0, 1e-6), (0.05, 0.05)])
def test_predicts_every_strategy_in_spite_of_warm_up_and_loading(kind, limits, noise, tolerance):
    clock, seen, random = Clock(), set(), np.random.RandomState(0)

    def load(indices):
        clock.spend(5)
        return LENGTHS[indices]

    def step(lengths):
        clock.spend(STEPS[kind](lengths) * (1 + noise * random.randn()))
        clock.spend(3 * (lengths.sum() not in seen))
        seen.add(lengths.sum())

    model = calibrate(step, LENGTHS, load=load, repeats=2, clock=clock, **limits)
    assert (model.error > 0.01) == (noise > 0)
    for spec in "random", "sorted", "bucket", "alternated":
        sampler = batching.create(spec, LENGTHS, **limits)
        true = sum(STEPS[kind](LENGTHS[batch]) for batch in sampler.plan(0))
        found = predict_epoch(model, LENGTHS, sampler)
        assert found.seconds == pytest.approx(true, rel=tolerance)
        assert found.extrapolated < 0.05


def test_the_device_is_awaited():
    clock, queue = Clock(), []

    def synchronize():
        clock.spend(sum(queue))
        queue.clear()

    options = {"batch_size": 8, "synchronize": synchronize, "clock": clock}
    model = calibrate(lambda batch: queue.append(len(batch)), LENGTHS, **options)
    assert model.step_seconds(LENGTHS, [[0, 1, 2]]) == pytest.approx([3])


def test_calibration_stays_within_the_limits():
    batches = calibration_batches(LENGTHS, budget=100, batch_size=20)
    found = batching.measure(LENGTHS, batches)
    assert (len(batches), found.largest <= 100, found.max_size <= 20) == (16, True, True)


def test_no_term_is_negative():
    model = CostModel.fit([1, 2, 3, 4], [[0], [1], [2], [3]], [4, 3, 2, 1])
    assert model.step_seconds([1000], [[0]])[0] > 0
    assert model.error > 0.3
    assert model.step_seconds([1, 2, 3, 4], [[0], [1], [2], [3]]).sum() == pytest.approx(10)


def test_lengths_in_another_unit_are_noticed():
    model = CostModel.fit([1, 2], [[0], [1]], [1, 2])
    assert model.extrapolates([0.1, 1.5, 100], [[0], [1], [2]]).tolist() == [True, False, True]
    assert "100% of the batches are unlike" in str(predict_epoch(model, [100], [[0]]))


def test_a_stored_model_comes_back(tmp_path):
    model = CostModel.fit([1, 2], [[0], [1]], [1, 2], unit="seconds")
    model.save(tmp_path / "cost.json")
    assert CostModel.load(tmp_path / "cost.json") == model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"format": "other"}, "did not write it"),
        ({"fixed": float("nan")}, "fixed must be finite"),
        ({"fixed": "1"}, "fixed must be a number"),
        ({"fixed": 0}, "a term above 0"),
        ({"speed": 1}, "'speed' is unknown"),
        ({"length_range": [1]}, "must be a pair"),
        (b"\xff{", "decode"),
        (b"[]", "did not write it"),
    ],
)
def test_other_files_are_refused(tmp_path, change, message):
    CostModel(fixed=1).save(path := tmp_path / "cost.json")
    if isinstance(change, dict):
        change = json.dumps(json.loads(path.read_text()) | change).encode()
    path.write_bytes(change)
    with pytest.raises(ValueError, match=rf"cost\.json: .*{message}"):
        CostModel.load(path)


@pytest.mark.parametrize(
    ("batches", "seconds", "message"),
    [
        ([[0], [1]], [1], "2 batches, but 1"),
        ([[0], [1]], [1, 0], r"seconds\[1\]"),
        ([[0], [0]], [1, 1], "two shapes"),
        ([], [], "two shapes"),
        ([[0], [5]], [1, 1], "index 5"),
    ],
)
def test_bad_timings_are_refused(batches, seconds, message):
    with pytest.raises(ValueError, match=message):
        CostModel.fit([1, 2], batches, seconds)
