import copy
import io
import json
import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import batching
from tests.core.cases import every_strategy, fits, flat, limits_of, quiet, speech

pytestmark = quiet
LENGTHS = speech(300)


def new(**options):
    return batching.AlternatedBatchSampler(LENGTHS, **{"budget": 60, **options})


@pytest.mark.slow
@every_strategy
@settings(max_examples=6)
@given(
    legs=st.lists(
        st.tuples(st.integers(1, 4), st.sampled_from([45, 60, 90]), st.integers(0, 4)),
        min_size=2,
        max_size=4,
    ),
    pieces=st.booleans(),
)
def test_new_ranks_or_budgets_finish_the_epoch_once(spec, legs, pieces):
    using = [
        batching.Groups(np.arange(300) % 2),
        batching.Mix(np.arange(300) % 3, {0: 1, 1: 1, 2: 2}),
    ]
    seen, state, wanted = [], None, None
    for number, (world_size, budget, steps) in enumerate(legs, 1):
        states = []
        for rank in range(world_size):
            sampler = batching.create(
                spec, LENGTHS, budget=budget, world_size=world_size, rank=rank, using=using * pieces
            )
            if state is None:
                sampler.set_epoch(2)
                wanted = flat(sampler.plan(2, all_ranks=True))
            else:
                sampler.load_state_dict(json.loads(state), new_limits=True)
            batches = list(sampler)  # drawn ahead, as by a loader's workers
            assume(len(batches) >= steps)
            seen += batches if number == len(legs) else batches[:steps]
            assert all(
                fits(LENGTHS[batch], limits_of(spec, {"budget": budget})) for batch in batches
            )
            states.append((len(batches), json.dumps(sampler.state_dict(consumed=steps))))
        ((_, state),) = set(states)
    assert flat(seen) == wanted
    assert list(sampler) == sampler.plan(3)


def test_consumed_counts_from_the_start_of_the_resumed_pass():
    first, second, third = new(), new(), new()
    list(first)
    second.load_state_dict(first.state_dict(consumed=5))
    list(second)
    third.load_state_dict(second.state_dict(consumed=3))
    assert list(third) == first.plan(0)[8:]


def test_a_state_after_a_finished_pass_starts_the_next_epoch():
    sampler, resumed = new(), new(world_size=2)
    list(sampler)
    resumed.load_state_dict(sampler.state_dict())
    assert list(resumed) == resumed.plan(1)
    resumed.load_state_dict(sampler.state_dict(consumed=len(sampler)))
    assert list(resumed) == []


def test_another_epoch_forgets_the_position():
    sampler = new()
    sampler.seek(4, 3)
    assert sampler.upcoming() == sampler.plan(4)[3:]
    sampler.set_epoch(5)
    assert list(sampler) == sampler.plan(5)


def test_more_than_was_drawn_cannot_be_consumed():
    sampler = new()
    next(iter(sampler))
    with pytest.raises(ValueError, match="consumed is 2, but this pass has drawn 1"):
        sampler.state_dict(consumed=2)
    with pytest.raises(ValueError, match="consumed is 999, but the epoch has"):
        sampler.seek(0, 999)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: new(seed=1), "seed: saved 0, here 1"),
        (lambda: new(bins=3), "strategy: saved 'alternated', here 'alternated:bins=3'"),
        (lambda: new(budget=50), "budget: saved 60.0, here 50.0.*new_limits=True"),
        (lambda: new(using=[batching.Steps(accumulate=2)]), "accumulate: saved 1, here 2"),
        (lambda: new(using=[batching.SubEpochs(2)]), "using: saved .*SubEpochs"),
        (lambda: batching.AlternatedBatchSampler(LENGTHS[::-1], budget=60), "lengths: saved"),
    ],
)
def test_a_state_from_another_sampler_is_refused(other, message):
    with pytest.raises(ValueError, match=message):
        other().load_state_dict(new().state_dict())


def test_a_damaged_state_is_refused_and_changes_nothing():
    sampler, state = new(), new().state_dict()
    for key in state:
        for damaged in {k: v for k, v in state.items() if k != key}, {**state, key: "?"}:
            given_state = copy.deepcopy(damaged)
            with pytest.raises((ValueError, TypeError), match=key):
                sampler.load_state_dict(given_state)
            assert given_state == damaged
    assert sampler.state_dict() == state


def test_too_few_items_for_the_new_ranks_is_an_error():
    sampler = batching.RandomBatchSampler(LENGTHS, batch_size=2)
    list(sampler)
    with pytest.raises(ValueError, match="2 items left in epoch 0.*set_epoch"):
        sampler.replace(world_size=4).load_state_dict(sampler.state_dict(consumed=149))


@pytest.mark.parametrize("ranks", [2, 3, 4, 5])
@pytest.mark.parametrize("count", [33, 40, 47])
def test_with_drop_last_the_rest_is_no_longer_than_an_epoch(count, ranks):
    first = batching.RandomBatchSampler(range(1, count + 1), batch_size=3, drop_last=True)
    seen = next(iter(first))
    second, third = first.replace(world_size=ranks), first.replace(world_size=ranks)
    second.load_state_dict(first.state_dict(consumed=1))
    rest = second.upcoming(all_ranks=True)
    assert len(rest) == len(second) * ranks
    assert len({*seen, *flat(rest)}) == 3 + len(rest.indices)
    next(iter(second))
    third.load_state_dict(second.state_dict(consumed=1))
    assert third.upcoming(all_ranks=True) == rest[ranks:]


def test_equal_hardware_is_planned_for_once(monkeypatch):
    state, fitted = new().state_dict(), []
    for restart in range(12):
        sampler = new(world_size=1 + restart % 2)
        sampler.load_state_dict(state)
        next(iter(sampler))
        state = sampler.state_dict(consumed=1)
    sampler, strategy = new(), type(sampler._data.strategy)
    monkeypatch.setattr(
        strategy, "fit", lambda s, i, fit=strategy.fit: fitted.append(1) or fit(s, i)
    )
    sampler.load_state_dict(state)
    assert len(state["earlier"]) == 11 and len(fitted) == 1


def by_edges(lengths, random, edges=(5,)):
    return np.searchsorted(edges, lengths).argsort(kind="stable")


@pytest.mark.parametrize("other", ["by-list:edges=7/9", "by-list", "by-list:edges=2/"])
def test_a_list_option_belongs_to_the_state_and_the_spec(other):
    batching.register("by-list", by_edges)
    saved, here = (batching.create(s, LENGTHS, batch_size=8) for s in ("by-list:edges=2/4", other))
    assert here.spec == other and saved.spec == "by-list:edges=2/4"
    for one, two in (saved, here), (here, saved):
        with pytest.raises(ValueError, match="options: saved"):
            one.load_state_dict(two.state_dict())
    saved.load_state_dict(json.loads(json.dumps(saved.state_dict())))


def test_a_partials_arrays_belong_to_the_state():
    one, same, other = (
        batching.CustomBatchSampler(LENGTHS, partial(by_edges, edges=edges), batch_size=8)
        for edges in (np.arange(2000.0), np.arange(2000.0), np.r_[0:900, 900.5, 901:2000])
    )
    same.load_state_dict(one.state_dict())
    with pytest.raises(ValueError, match="options: saved"):
        other.load_state_dict(one.state_dict())


@every_strategy
def test_a_pickle_names_only_public_classes_and_keeps_the_position(spec):
    first = batching.create(spec, LENGTHS, budget=60, accumulate=4, using=[batching.SubEpochs(2)])
    first.seek(1, 4)
    sampler = first.replace(world_size=2)
    sampler.load_state_dict(first.state_dict())
    batches = iter(sampler)
    next(batches)
    named = []

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("batching"):
                named.append(name)
            return super().find_class(module, name)

    copied = Recorder(io.BytesIO(pickle.dumps(sampler))).load()
    assert set(named) == {type(sampler).__name__, "SubEpochs"}
    assert copied.state_dict() == sampler.state_dict()
    assert repr(copied) == repr(sampler)
