from collections import Counter

import numpy as np
import pytest

import batching
from batching import Groups, Keep, Mix, SubEpochs
from batching.core.selection import Piece, Selection
from tests.core.cases import every_order, flat, quiet, speech
from tests.support import TABLES, real_lengths

pytestmark = quiet
LENGTHS = speech(600)
SOURCES = np.repeat(["big", "mid", "small"], [450, 120, 30])
RATES = np.where(speech(600, seed=1) > 5, 8000, 16000)


def sampler_with(*pieces, **options):
    return batching.AlternatedBatchSampler(LENGTHS, using=pieces, **(options or {"budget": 80}))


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


def test_many_small_groups_with_drop_last_take_turns():
    labels = np.arange(1000) // 40
    options = {"batch_size": 32, "world_size": 8, "drop_last": True, "using": [Groups(labels)]}
    sampler = batching.RandomBatchSampler(range(1, 1001), **options)
    plans = [sampler.plan(epoch, all_ranks=True) for epoch in range(20)]
    assert {tuple(plan.sizes) for plan in plans} == {(32,) * 24}
    assert len({*flat(batch for plan in plans for batch in plan)}) == 1000


@pytest.mark.parametrize("size", [3, 9, 11])
@pytest.mark.parametrize("ranks", [2, 8])
def test_groups_smaller_than_the_sub_epochs(size, ranks):
    labels, using = np.arange(1000) // size, [SubEpochs(10), Groups(np.arange(1000) // size)]
    sampler = batching.RandomBatchSampler(
        range(1, 1001), batch_size=4, world_size=ranks, using=using
    )
    batches = [batch for epoch in range(10) for batch in sampler.plan(epoch, all_ranks=True)]
    assert flat(batches) == list(range(1000)) and len(batches) == 10 * ranks * len(sampler)
    assert all(len(set(labels[batch])) == 1 for batch in batches)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "limit", [{"batch_size": 8}, {"budget": 40}, {"batch_size": 8, "drop_last": True}]
)
def test_auto_with_many_groups_keeps_its_limit_and_mixes(limit):
    lengths, labels = 1 + speech(20_000), np.arange(20_000) % 50
    sampler = batching.AutoBatchSampler(lengths, max_padding=0.1, using=[Groups(labels)], **limit)
    result = batching.measure(lengths, sampler, epochs=2)
    assert 0.08 < result.padding <= 0.1 and result.repeat_rate < 0.35
    assert all(len(set(labels[batch])) == 1 for batch in sampler)


@every_order
@pytest.mark.parametrize("limit", [{"budget": 80}, {"batch_size": 7, "world_size": 2}])
def test_sort_first_changes_only_the_first_epochs(spec, limit):
    plain = batching.create(spec, LENGTHS, **limit)
    opening = plain.replace(using=[batching.SortFirst(2)])
    for epoch in range(2):
        plan = opening.plan(epoch, all_ranks=True)
        longest = plan.by_step(plan.reduce(np.maximum, LENGTHS)).max(axis=(1, 2))
        assert (np.diff(longest) >= 0).all() and len(plan) == len(plain.plan(all_ranks=True))
        assert batching.measure(LENGTHS, plan).padding < 0.1
    assert opening.plan(2) == plain.plan(2)


def test_sort_first_sorts_the_steps():
    sampler = batching.StepBatchSampler(LENGTHS, 30, budget=90, using=[batching.SortFirst()])
    steps = np.sort(LENGTHS[sampler.plan(0).indices].reshape(20, 30))
    assert steps.ravel().tolist() == sorted(LENGTHS)
    assert batching.measure(LENGTHS, sampler.plan(1)).step_skew < 0.1


@pytest.mark.slow
def test_local_parts_are_alike_and_the_ranks_stay_balanced():
    lengths = real_lengths("chime4")
    sampler = batching.AutoBatchSampler(
        lengths, budget=200, world_size=8, using=[batching.Local(4)]
    )
    parts = [
        {
            tuple(flat([*s.replace(rank=2 * m).plan(e), *s.replace(rank=2 * m + 1).plan(e)]))
            for s, e in [(sampler, 0), (sampler.replace(seed=1), 1)]
        }
        for m in range(4)
    ]
    assert [len(part) for part in parts] == [1] * 4
    hours = [lengths[list(*part)].sum() for part in parts]
    assert np.ptp(hours) < lengths.max()
    assert batching.measure(lengths, sampler, world_size=8).straggler_waste < 0.03
    with pytest.raises(ValueError, match="world_size=6 is not a multiple"):
        sampler.replace(world_size=6)


def test_local_resumes_from_one_rank_or_says_why_not():
    one = batching.SortedBatchSampler(LENGTHS, batch_size=10, using=[batching.Local(2)])
    four = one.replace(world_size=4)
    one.seek(0, 7)
    four.load_state_dict(one.state_dict())
    assert flat(four.upcoming(all_ranks=True)) == flat(one.upcoming())
    one.seek(0, 59)
    with pytest.raises(ValueError, match="left on a machine"):
        four.load_state_dict(one.state_dict())


class EveryThird(Piece):
    def __init__(self, stage):
        self.stage = stage

    def select(self, selection, seed):
        return selection.take(np.arange(0, len(selection.slots), 3))

    def to_json(self):
        return {}


@pytest.mark.parametrize("stage", [-2, 0.5, 2.5, 9])
def test_a_users_piece_is_right_in_any_position(stage):
    mask, speakers = np.arange(600) % 7 > 0, np.arange(600) // 2
    mix = Mix(SOURCES, {"big": 1, "mid": 1, "small": 0}, by="items")
    others = [batching.Apart(speakers), Groups(RATES), Keep(mask=mask), mix, SubEpochs(2)]
    sampler, whole = sampler_with(EveryThird(stage), *others), sampler_with(*others)
    batches = [batch for epoch in range(4) for batch in sampler.plan(epoch)]
    assert len(batches) == 4 * len(sampler) and mask[flat(batches)].all()
    assert all(len(set(RATES[b])) == 1 and len(set(speakers[b])) == len(b) for b in batches)
    third = 4 * len(whole.plan(0).indices) / 3
    drawn = Counter(SOURCES[flat(batches)])
    assert drawn == pytest.approx({"big": third / 2, "mid": third / 2}, rel=0.15)


def test_a_piece_that_would_undo_a_mix_is_refused():
    class Forgetful(EveryThird):
        def select(self, selection, seed):
            return Selection(selection.items)

    with pytest.raises(ValueError, match="Forgetful would undo"):
        sampler_with(Mix(SOURCES, temperature=2), Forgetful(9))


@pytest.mark.parametrize("using", [[], [Mix(SOURCES, temperature=2)]])
def test_a_rest_is_no_longer_than_an_epoch_whatever_the_order(using, monkeypatch):
    using = [*using, batching.SortFirst()]
    two = batching.PackedBatchSampler(LENGTHS + 3, 25, world_size=2, using=using)
    monkeypatch.setattr("batching.core.fewest._TRIES", 0)  # it takes seconds to give up
    for redraws in 24, 0:
        monkeypatch.setattr("batching.core.batches_first._REDRAWS", redraws)
        two = two.replace()  # with no plan from before the patch
        one = two.replace(world_size=1)
        two.seek(0, 1)
        one.load_state_dict(two.state_dict())
        rest = one.upcoming()
        assert len(rest) <= len(one) and flat(rest) == flat(two.upcoming(all_ranks=True))
        assert max((LENGTHS + 3)[batch].sum() for batch in rest) <= 25


def test_drop_last_counts_only_on_slots_that_every_sub_epoch_fills():
    options = {"batch_size": 4, "drop_last": True, "using": [SubEpochs(2)]}
    sampler = batching.RandomBatchSampler(range(23), **options)  # 12 items, then 11
    assert [sampler.plan(epoch).sizes.tolist() for epoch in range(4)] == [[4, 4]] * 4


def test_under_drop_last_machines_have_the_batches_of_the_smallest_part():
    options = {"batch_size": 4, "drop_last": True, "world_size": 2, "using": [batching.Local(2)]}
    sampler = batching.RandomBatchSampler(range(23), **options)  # parts of 12 and 11
    assert sampler.plan(0, all_ranks=True).sizes.tolist() == [4] * 4
