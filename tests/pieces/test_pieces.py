from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batching
from batching import Groups, Keep, Mix, SubEpochs
from tests.core.cases import every_strategy, flat, quiet, speech
from tests.support import TABLES, real_lengths

pytestmark = quiet
LENGTHS = speech(600)
SOURCES = np.repeat(["big", "mid", "small"], [450, 120, 30])
RATES = np.where(speech(600, seed=1) > 5, 8000, 16000)


def sampler_with(*pieces, **options):
    return batching.AlternatedBatchSampler(LENGTHS, using=pieces, **(options or {"budget": 80}))


@every_strategy
@settings(max_examples=20)
@given(
    wanted=st.tuples(*[st.booleans()] * 4),
    limit=st.sampled_from(
        [{"budget": 40}, {"batch_size": 7}, {"batch_size": 5, "drop_last": True}]
    ),
    world_size=st.sampled_from([1, 3]),
)
def test_pieces_compose_and_keep_the_promises(spec, wanted, limit, world_size):
    pieces = [SubEpochs(3), Mix(SOURCES, temperature=3), Keep(max_length=15), Groups(RATES)]
    using = [piece for piece, on in zip(pieces, wanted, strict=True) if on]
    spec = spec.replace("=24", "=60")
    sampler = batching.create(spec, LENGTHS, using=using, world_size=world_size, **limit)
    plans = [sampler.plan(epoch, all_ranks=True) for epoch in range(3, 6)]
    assert {len(plan) for plan in plans} == {len(sampler) * world_size}
    for batch in (batch for plan in plans for batch in plan):
        assert len(batch) * LENGTHS[batch].max() <= limit.get("budget", np.inf)
        assert (
            len(batch) == 5
            if "drop_last" in limit and "steps" not in spec
            else len(batch) <= limit.get("batch_size", 600)
        )
        assert not wanted[2] or LENGTHS[batch].max() <= 15
        assert not wanted[3] or len(set(RATES[batch])) == 1
    if wanted[0] and "drop_last" not in limit:
        whole = sampler.replace(using=using[1:]).plan(1, all_ranks=True)
        assert flat(batch for plan in plans for batch in plan) == flat(whole)


def test_keep_says_how_many_it_leaves_out(caplog):
    mask = np.arange(600) % 2 == 0
    sampler = sampler_with(Keep(min_length=1, max_length=10, mask=mask), budget=10)
    kept = np.flatnonzero(mask & (LENGTHS >= 1) & (LENGTHS <= 10)).tolist()
    assert flat(sampler) == kept and sampler.left_out == 600 - len(kept)
    assert f"{sampler.left_out} of 600 items are left out" in caplog.text


def test_an_item_that_is_too_long_is_named_by_its_own_index():
    with pytest.raises(ValueError, match="item 2 of length 9"):
        batching.RandomBatchSampler([50, 1, 9], budget=5, using=[Keep(max_length=10)])


def test_a_mix_draws_fixed_counts_and_starves_nobody():
    sampler = sampler_with(Mix(SOURCES, {"big": 2, "mid": 0, "small": 1}, by="items", size=150))
    draws = [flat(sampler) for _ in range(5)]  # 450 items, 100 at a time
    for draw in draws:
        assert Counter(SOURCES[draw]) == {"big": 100, "small": 50}
        assert {draw.count(item) for item in range(570, 600)} == {1, 2}
    assert set(flat(draws)) == {*range(450), *range(570, 600)}
    assert sampler.left_out == 120


def test_a_temperature_flattens_the_mix():
    assert flat(sampler_with(Mix(SOURCES, temperature=1))) == list(range(600))
    counts = Counter(SOURCES[flat(sampler_with(Mix(SOURCES, temperature=2, by="items")))])
    assert counts["mid"] / counts["small"] == pytest.approx(2, abs=0.03)


def test_the_real_tables_mix_within_one_percent():
    tables = {name: real_lengths(name) for name in TABLES}
    lengths = np.concatenate(list(tables.values()))
    sources = np.repeat(list(tables), [len(table) for table in tables.values()])
    shares = {"chime4": 0.2, "librispeech": 0.5, "ami": 0.3}
    sampler = batching.AutoBatchSampler(lengths, budget=200, using=[Mix(sources, shares)])
    for epoch in range(4):
        result = batching.measure(lengths, sampler.plan(epoch), sources=sources)
        assert result.batches == len(sampler) and result.padding <= 0.05
        drawn = {name: volume / result.real for name, volume in result.by_source.items()}
        assert drawn == pytest.approx(shares, rel=0.01)


def test_sub_epochs_are_alike_and_split_anew():
    sampler = sampler_with(SubEpochs(7))
    parts = [flat(sampler) for _ in range(14)]
    assert flat(parts[:7]) == flat(parts[7:]) == list(range(600))
    assert parts[7] not in parts[:7]
    assert np.ptp([LENGTHS[part].sum() for part in parts]) < 1.5 * LENGTHS.max()


def test_groups_are_spread_over_the_epoch():
    rates = [RATES[batch[0]] for batch in sampler_with(Groups(RATES), batch_size=5)]
    assert abs(rates[:60].count(8000) - rates[60:].count(8000)) <= 2


@pytest.mark.parametrize(
    ("piece", "message"),
    [
        (lambda: Groups([1, 2]), "Groups has 2 entries, but there are 600"),
        (lambda: Groups([1, None]), r"labels\[1\] is None"),
        (lambda: Keep(min_length=99), "keeps nothing"),
        (lambda: Keep(mask=[0, 5]), "one bool an item"),
        (lambda: Mix(SOURCES), "weights or a temperature"),
        (lambda: Mix(SOURCES, {"big": 1, "mid": 1}), "'small' must be in both"),
        (lambda: Mix(SOURCES, {"big": 1, "mid": 1, "small": -1}), r"weights\['small'\]"),
        (lambda: Mix(SOURCES, temperature=2, by="hours"), "'length' or 'items'"),
        (lambda: SubEpochs(601), "cannot fill 601"),
    ],
)
def test_bad_pieces_are_named(piece, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sampler_with(piece())
