"""Samplers' states and pickles, and the other values that users pickle or save."""

import json
import pickle
from functools import cache

import numpy as np
import pytest

import batching
from batching.loading.joining import join
from batching.timing import CostModel
from tests.release import FOLDER, entries, more_samplers, releases_with, samplers, stored_json
from tests.release.samplers import LENGTHS, digest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STATES, PLANS = "sampler_states/states.json", "sampler_states/plans.json"
# Plans that were wrong. States that were saved on them must still finish their epoch on them.
CORRECTED = {("0cf565e", name) for name in ("spread", "spread on ranks", "spread accumulated")}


def new(release, key):
    name, _, other_ranks = key.partition(", ")
    return samplers.of_release(release)[name](**({"world_size": 4} if other_ranks else {}))


@cache
def unpickled(release, path):
    return pickle.loads((FOLDER / release / path).read_bytes())


@pytest.mark.parametrize(("release", "name"), entries(PLANS))
def test_a_seed_has_the_released_plans(release, name):
    sampler = new(release, name)
    if not name.startswith("spread"):
        sampler = sampler.replace(spread=False)
    plans = [digest(sampler.plan(epoch, all_ranks=True)) for epoch in range(3)]
    assert (plans != stored_json(release, PLANS)[name]) == ((release, name) in CORRECTED)


@pytest.mark.parametrize(("release", "key"), entries(STATES))
def test_a_state_finishes_its_epoch_on_the_released_batches(release, key):
    state, rest = stored_json(release, STATES)[key]
    sampler, again = new(release, key), new(release, key)
    sampler.load_state_dict(state)
    assert digest(sampler.upcoming(all_ranks=True)) == rest
    batches = iter(sampler)
    next(batches)
    again.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    assert list(again) == list(batches)
    assert list(again) == list(sampler) == new(release, key).plan(2)


@pytest.mark.parametrize("loads_first", [True, False])
def test_a_state_keeps_its_batches_where_the_default_learns_a_trainers_accumulation(loads_first):
    state, rest = stored_json("d3513e8", STATES)["auto"]
    sampler, again = new("d3513e8", "auto"), new("d3513e8", "auto")
    if loads_first:
        sampler.load_state_dict(state)
    for each in sampler, again:
        join(each, None, accumulate=4, may_change=True)
    if not loads_first:
        sampler.load_state_dict(state)
    again.load_state_dict(sampler.state_dict())
    assert digest(again) == rest
    assert list(again) == new("d3513e8", "auto").replace(accumulate=4).plan(2)


@pytest.mark.parametrize(
    ("release", "name"),
    [
        (release, key)
        for release, key in entries(STATES)
        if "," not in key and key not in samplers.TOO_LARGE_TO_PICKLE
    ],
)
def test_a_pickled_sampler_goes_on(release, name):
    pickled = unpickled(release, "sampler_pickles/samplers.pickle")
    states = stored_json(release, STATES)
    assert digest(pickled[name].upcoming(all_ranks=True)) == states[name][1]
    for key in name, f"{name}, on 4 ranks":
        sampler, resumed = pickled[key], new(release, key)
        resumed.load_state_dict(sampler.state_dict())
        assert digest(resumed.upcoming(all_ranks=True)) == states[key][1]
        plan = sampler.plan(3, all_ranks=True)
        assert sorted(plan.indices) == sorted(resumed.plan(3, all_ranks=True).indices)
        assert plan == sampler.replace().plan(3, all_ranks=True)
        assert repr(sampler).startswith(type(resumed).__name__)
        assert pickle.loads(pickle.dumps(sampler)).state_dict() == sampler.state_dict()


@pytest.mark.parametrize("release", releases_with("values/values.pickle"))
def test_other_pickled_values_open(release):
    stored, present = unpickled(release, "values/values.pickle"), more_samplers.values()
    assert (stored["budget"], stored["steps"]) == (present["budget"], present["steps"])
    assert np.array_equal(stored["windows"].starts, present["windows"].starts)
    figures = present["measurement"].as_dict()
    released = {key: value for key, value in vars(stored["measurement"]).items() if key in figures}
    assert released == pytest.approx({key: figures[key] for key in released})
    assert "padding" in released
    assert "padding" in str(stored["measurement"])
    for old, plan in zip(stored["plans"], present["plans"], strict=True):
        assert sorted(old) == sorted(plan)
        assert batching.measure(LENGTHS, old).padding == pytest.approx(
            batching.measure(LENGTHS, plan).padding
        )
    for old, piece in zip(stored["pieces"], present["pieces"], strict=True):
        first, second = (more_samplers.SAMPLERS["random"](using=[each]) for each in (old, piece))
        assert (first.plan(1), first.state_dict()) == (second.plan(1), second.state_dict())
        assert repr(old).startswith(type(piece).__name__)


def keys_of(value, path=""):
    """The way to every entry of some JSON."""
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each, path)}
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in keys_of(each, f"{path}/{name}")}
    return {path}


@pytest.mark.parametrize("release", releases_with("values/comparison.json"))
def test_the_comparisons_json_keeps_its_keys(release):
    present = json.loads(batching.compare(LENGTHS, batch_size=4, world_size=2).to_json())
    assert keys_of(stored_json(release, "values/comparison.json")) - keys_of(present) == set()


@pytest.mark.parametrize("release", releases_with("values/cost-model.json"))
def test_a_cost_model_is_read(release):
    model = CostModel.load(FOLDER / release / "values/cost-model.json")
    assert model == CostModel(fixed=1, per_padded=0.5, unit="seconds", items_range=(1, 8))
