import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import batching
from batching import Groups, Mix
from tests.core.cases import every_order, fits, quiet, speech
from tests.support import real_lengths

pytestmark = quiet


def draws(sampler, epochs):
    """How often each item is drawn: a row an epoch."""
    plans = [sampler.plan(epoch) for epoch in range(epochs)]
    assert {len(plan) for plan in plans} == {len(sampler)}
    return np.array([np.bincount(plan.indices, minlength=len(sampler.lengths)) for plan in plans])


@pytest.mark.slow
@settings(max_examples=15)
@given(
    sources=st.lists(st.tuples(st.integers(1, 40), st.floats(0.001, 1)), min_size=1, max_size=12),
    size=st.floats(2, 200),
    grouped=st.booleans(),
)
def test_every_run_of_epochs_is_fair(sources, size, grouped):
    counts, weights = np.array(sources).T
    labels = np.repeat(np.arange(len(counts)), counts.astype(int))
    lengths = speech(len(labels))
    using = [Mix(labels, dict(enumerate(weights)), by="items", size=size)]
    using += [Groups(np.arange(len(labels)) % 3)] * grouped
    assume(size > 2 * len(counts) + 6 or not grouped)
    try:
        sampler = batching.RandomBatchSampler(lengths, budget=90, using=using)
    except ValueError as error:
        assume("no plan" not in str(error) or not grouped)
        raise
    drawn = draws(sampler, 30)
    assert np.abs(drawn.sum(axis=1) - size).max() < 1 + 1e-6
    assert all(fits(lengths[batch], {"budget": 90}) for batch in sampler)
    so_far = np.cumsum(np.r_[drawn[:1] * 0, drawn], axis=0)
    runs, epochs = so_far[:, None] - so_far, np.arange(31)[:, None] - np.arange(31)
    for source, share in enumerate(weights / weights.sum() * size):
        assert np.ptp(runs[..., labels == source], axis=2).max() <= 1
        assert np.abs(runs[..., labels == source].sum(axis=2) - epochs * share).max() < 4
        assert share > counts[source] - 2 or drawn[:, labels == source].max() <= 1


def test_no_item_is_favoured():
    mix = Mix([0] * 10, {0: 1}, size=6)
    drawn = draws(batching.RandomBatchSampler([1] * 10, batch_size=2, using=[mix]), 60)
    assert drawn.sum(axis=0).tolist() == [36] * 10


@pytest.mark.parametrize(
    "mix",
    [
        Mix(list("abcd"), {"a": 0.1, "b": 0.3, "c": 0.3, "d": 0.3}, by="items"),
        Mix(weights=[1, 3, 3, 3]),
    ],
)
def test_one_source_an_item_is_a_weight_for_each(mix):
    drawn = draws(batching.RandomBatchSampler([1, 2, 3, 4], batch_size=2, using=[mix]), 100)
    assert drawn.sum(axis=0) == pytest.approx([40, 120, 120, 120], abs=1)


@pytest.mark.slow
def test_small_groups_and_many_sources_keep_their_shares():
    lengths, second = speech(20_000), np.arange(20_000) >= 10_000
    groups = Groups(np.where(second, np.arange(20_000) // 4, 0))
    mix = Mix(second, {False: 0.9, True: 0.1}, by="items", size=5000)
    for drawn in draws(batching.RandomBatchSampler(lengths, budget=200, using=[mix, groups]), 2):
        assert (drawn.sum(), drawn[second].sum()) == (5000, 500)
    mix = Mix(np.arange(20_000) // 10, temperature=1, by="items", size=300)
    drawn = draws(batching.AutoBatchSampler(lengths, budget=200, using=[mix]), 20)
    assert set(drawn.sum(axis=1)) == {300}
    assert np.abs(drawn.sum(axis=0).reshape(-1, 10).sum(axis=1) - 3).max() <= 2


@every_order
def test_copies_are_spread_over_too_few_batches(spec):
    mix = Mix(list("aaaaaaab"), {"a": 1, "b": 1}, by="items")
    sampler = batching.create(spec, [1, 2, 3, 4, 5, 6, 7, 20], batch_size=4, using=[mix])
    for epoch in range(4):
        assert max(batch.count(7) for batch in sampler.plan(epoch)) == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [{"batch_size": 32}, {"budget": 200}])
@pytest.mark.parametrize("spec", ["auto", "sorted", "steps:step_size=128"])
def test_copies_never_share_a_batch_of_real_corpora(spec, limit):
    parts = real_lengths("chime4"), real_lengths("librispeech")
    mix = Mix(np.repeat([0, 1], list(map(len, parts))), {0: 1, 1: 1})
    plan = batching.create(spec, np.concatenate(parts), using=[mix], **limit).plan(1)
    assert np.bincount(plan.indices).max() > 3
    assert all(len(set(batch)) == len(batch) for batch in plan)


def test_one_item_a_batch_has_an_exact_length():
    mix = Mix(np.arange(113) % 2, temperature=2)
    drawn = draws(batching.SortedBatchSampler(speech(113), batch_size=1, using=[mix]), 5)
    assert len(set(drawn.sum(axis=1))) == 1


@pytest.mark.parametrize("spec", ["sorted", "auto", "alternated"])
def test_copies_are_parted_under_a_tight_budget(spec):
    mix = Mix(np.arange(300) % 3, {0: 1, 1: 1, 2: 5})
    sampler = batching.create(spec, speech(300), budget=45, using=[mix])
    assert all(len(set(batch)) == len(batch) for batch in sampler.plan(1))
