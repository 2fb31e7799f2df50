"""What 0cf565e planned and stored is still planned, and opens whole. `record.py` wrote it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import batching
from tests.release.samplers import LENGTHS, digest
from tests.release.second import cases
from tests.support import need

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STORED = Path(__file__).with_name("stored")
PLANS = json.loads((STORED / "plans.json").read_text())
STATES = json.loads((STORED / "states.json").read_text())
# Plans that were wrong. States that were saved on them must still finish their epoch on them.
CORRECTED = {"spread", "spread on ranks", "spread accumulated"}


def new(key):
    name, _, other_ranks = key.partition(", ")
    options = {"world_size": cases.OTHER_RANKS} if other_ranks else {}
    return cases.SAMPLERS[name](**options)


def unpickled(name):
    return pickle.loads((STORED / name).read_bytes())


@pytest.mark.parametrize("name", PLANS)
def test_a_seed_has_the_released_plans(name):
    sampler = new(name)
    plans = [digest(sampler.plan(epoch, all_ranks=True)) for epoch in cases.EPOCHS]
    assert (plans != PLANS[name]) == (name in CORRECTED)


@pytest.mark.parametrize("key", STATES)
def test_a_state_finishes_its_epoch_on_the_released_batches(key):
    state, rest = STATES[key]
    sampler, again = new(key), new(key)
    sampler.load_state_dict(state)
    assert digest(sampler.upcoming(all_ranks=True)) == rest
    batches = iter(sampler)
    next(batches)
    again.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    assert list(again) == list(batches)
    assert list(again) == list(sampler) == new(key).plan(2)


@pytest.mark.parametrize("name", cases.SAMPLERS)
def test_a_pickled_sampler_goes_on(name):
    samplers = unpickled("samplers.pickle")
    assert digest(samplers[name].upcoming(all_ranks=True)) == STATES[name][1]
    for key in name, f"{name}, on 4 ranks":
        resumed = new(key)
        resumed.load_state_dict(samplers[key].state_dict())
        assert digest(resumed.upcoming(all_ranks=True)) == STATES[key][1]
        assert samplers[key].plan(3) == resumed.plan(3) == samplers[key].replace().plan(3)
        assert repr(samplers[key]) == repr(resumed)


def test_other_pickled_values_open():
    stored, present = unpickled("values.pickle"), cases.values()
    assert (stored["budget"], stored["steps"]) == (present["budget"], present["steps"])
    assert np.array_equal(stored["windows"].starts, present["windows"].starts)
    figures = present["measurement"].as_dict()
    released = {key: value for key, value in vars(stored["measurement"]).items() if key in figures}
    assert released == pytest.approx({key: figures[key] for key in released})
    assert "padding" in released and str(stored["measurement"])
    for old, plan in zip(stored["plans"], present["plans"], strict=True):
        assert old == plan
        assert batching.measure(LENGTHS, old) == batching.measure(LENGTHS, plan)
    for old, piece in zip(stored["pieces"], present["pieces"], strict=True):
        first, second = (cases.SAMPLERS["random"](using=[each]) for each in (old, piece))
        assert (first.plan(1), first.state_dict()) == (second.plan(1), second.state_dict())
        assert repr(old).startswith(type(piece).__name__)


def keys_of(value, path=""):
    """The way to every entry of some JSON."""
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each, path)}
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in keys_of(each, f"{path}/{name}")}
    return {path}


def test_the_comparisons_json_keeps_its_keys():
    released = json.loads((STORED / "comparison.json").read_text())
    present = json.loads(batching.compare(LENGTHS, batch_size=4, world_size=2).to_json())
    assert keys_of(released) - keys_of(present) == set()


@pytest.mark.slow
def test_the_states_of_streams_and_loaders_finish_their_epoch_on_the_released_batches():
    need("torch"), need("torchdata")
    stored = unpickled("loaders.pickle")
    for name, loader in cases.new_loaders().items():
        state, rest = stored[name]
        loader.load_state_dict(state)
        assert rest and cases.as_numbers(loader) == rest, name


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["stream", "loader"])
def test_a_released_stream_ignores_spread_until_its_epoch_ends_also_through_another_state(kind):
    need("torch"), need("torchdata")
    name = f"{kind}, spread"
    state, rest = unpickled("loaders.pickle")[name]
    first, second, fresh = (cases.new_loaders()[name] for _ in range(3))
    first.load_state_dict(state)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert cases.as_numbers(second) == rest[1:]
    fresh.set_epoch(1)
    assert cases.as_numbers(fresh)[cases.BATCHES_BEFORE_SAVING :] != rest
    assert cases.as_numbers(second) == cases.as_numbers(fresh)


@pytest.mark.slow
# That release ignored a number of rows without a row_length.
@pytest.mark.parametrize("name", sorted(cases.PACKINGS.keys() - {"rows alone"}))
def test_items_are_packed_as_released(name):
    need("torch")
    released = json.loads((STORED / "packings.json").read_text())[name]
    present = cases.packed(name)
    assert {key: present[key] for key in released} == released
