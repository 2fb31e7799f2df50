"""How options get into a sampler and out again, and the advice where they cannot be met."""

import inspect
import pickle
import re
import typing
from collections import UserList

import numpy as np
import pytest

import batching
from batching import Groups, Keep, Mix, Steps
from tests.core.cases import every_strategy, quiet, speech

pytestmark = quiet
LENGTHS = speech(120)
KEEP = Keep(min_length=0.1)  # all of them


@every_strategy
def test_accumulate_and_spread_are_the_fields_of_steps_and_survive(spec):
    limits = {"budget": 90, "world_size": 2}
    steps = Steps(accumulate=3, spread=True)
    sampler = batching.create(spec, LENGTHS, accumulate=3, spread=True, **limits)
    same = [
        batching.create(spec, LENGTHS, using=[steps], **limits),
        batching.create(sampler.spec, LENGTHS, **limits),
        batching.create(sampler.spec, LENGTHS, using=[steps], **limits),
        sampler.replace(using=[KEEP]),
        batching.create(spec, LENGTHS, **limits).replace(accumulate=3, spread=True),
    ]
    assert sampler.spec.endswith("accumulate=3,spread=true")
    assert all(other.plan(1) == sampler.plan(1) and other.accumulate == 3 for other in same)
    assert "accumulate" not in sampler.state_dict()["strategy"]
    plain = batching.create(spec, LENGTHS, **limits)
    for other in sampler.replace(accumulate=None, spread=None), sampler.replace(using=[Steps()]):
        assert other.state_dict() == plain.state_dict()


def test_a_spec_holds_every_field_of_steps():
    options = {"batch_size": 4, "world_size": 2, "using": [Groups(np.arange(120) % 2)]}
    sampler = batching.create("sorted:balance=false,same_group=true", LENGTHS, **options)
    assert sampler.spec == "sorted:balance=false,same_group=true"
    assert "Steps(balance=False, same_group=True)" in repr(sampler)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("random:accumulate=2", {"accumulate": 3}, "both in"),
        ("random:accumulate=2", {"using": [Steps(accumulate=3)]}, "both in"),
        ("random", {"accumulate": 2, "using": [Steps(accumulate=3)]}, "not both"),
        ("auto:quick=true", {}, "only in streams"),
    ],
)
def test_options_that_cannot_be_honoured(spec, options, message):
    with pytest.raises(ValueError, match=message):
        batching.create(spec, LENGTHS, batch_size=4, **options)


@pytest.mark.parametrize("name", ["budget", "batch_size", "seed", "spread", "max_padding"])
def test_an_option_cannot_be_assigned(name):
    class Own(batching.AutoBatchSampler):
        pass

    sampler, own = (kind(LENGTHS, budget=90) for kind in (batching.AutoBatchSampler, Own))
    with pytest.raises(AttributeError, match=f"{name} is fixed at construction"):
        setattr(sampler, name, 1)
    setattr(own, name, 1)
    sampler.note = "mine"


def test_a_mix_checks_its_unit_and_shows_its_weights():
    with pytest.raises(ValueError, match="by must be"):
        Mix(weights=[1, 2], by="junk")
    with pytest.raises(ValueError, match="counts in items"):
        Mix(weights=[1, 2], by="length")
    assert "weights={'b': 1.0, 'a': 3.0}" in repr(Mix(["b", "a"], {"a": 3, "b": 1}))


def test_a_budget_may_be_any_sequence():
    rows = np.c_[LENGTHS, LENGTHS]
    one, other = (
        batching.RandomBatchSampler(rows, budget=kind([90, 60])) for kind in (tuple, UserList)
    )
    assert one.plan(0) == other.plan(0)


def test_hydra_builds_a_sampler_with_its_defaults():
    instantiate = pytest.importorskip("hydra.utils").instantiate
    config = {
        "_target_": "batching.RandomBatchSampler",
        "budget": [90, {"_target_": "batching.Budget", "limit": 60, "padded": False}],
        "using": [{"_target_": "batching.Steps", "spread": True}],
    }
    rows = np.c_[LENGTHS, LENGTHS]
    budget = 90, batching.Budget(60, padded=False)
    wanted = batching.RandomBatchSampler(rows, budget=budget, spread=True)
    built = instantiate(config, rows)
    assert built.state_dict() == wanted.state_dict()
    assert built.replace(accumulate=2).accumulate == 2


@pytest.mark.parametrize("name", [name for name in batching.__all__ if name.endswith("Sampler")])
def test_type_hints_resolve(name):
    for _, method in inspect.getmembers(getattr(batching, name), inspect.isfunction):
        assert "return" in typing.get_type_hints(method)


@pytest.mark.parametrize(
    ("spec", "count", "options", "wanted"),
    [
        ("steps", 100, {"step_size": 32, "batch_size": 1, "world_size": 8}, "drop_last=True"),
        ("steps", 100, {"step_size": 4, "world_size": 8}, "step_size=16"),
        ("steps", 100, {"step_size": 8, "budget": 1, "accumulate": 2}, "budget=4.0"),
        ("random", 5, {"batch_size": 1, "world_size": 2}, "batch_size=2"),
        ("bucket", 7, {"budget": 1.5, "world_size": 4}, "budget=3.0"),
        ("packed", 7, {"budget": 1, "accumulate": 8}, "accumulate=None"),
        ("auto", 3, {"batch_size": 2, "world_size": 4}, "world_size=2"),
    ],
)
def test_every_advice_for_uneven_ranks_works(spec, count, options, wanted):
    with pytest.raises(ValueError, match="no plan gives every rank") as refusal:
        batching.create(spec, np.ones(count), **options)
    error = pickle.loads(pickle.dumps(refusal.value))
    assert str(error) == f"{error.cause}: {error.advice}" and wanted in error.advice
    for advice in error.advice.split(", or "):
        changes = {name: eval(value) for name, value in re.findall(r"(\w+)=(\S+)", advice)}
        assert len(batching.create(spec, np.ones(count), **options | changes).plan(1))
