import csv

import numpy as np
import pytest

import batching
from batching import Apart, Budget, Groups, Mix, SubEpochs
from batching.pieces.apart.colouring import recolour
from tests.core.cases import every_order, fits, flat, quiet, speech
from tests.support import real_lengths, shared

pytestmark = quiet


@pytest.mark.slow
@every_order
@pytest.mark.parametrize(
    "limit", [{"batch_size": 8}, {"batch_size": 8, "drop_last": True}, {"budget": 60}]
)
def test_labels_that_go_with_length_and_fill_every_batch(spec, limit):
    lengths = np.sort(speech(80))
    labels = np.arange(80) // (10 if "batch_size" in limit else 5)
    sampler = batching.create(spec, lengths, using=[Apart(labels)], **limit)
    plain = len(batching.create(spec, lengths, **limit))
    assert plain <= len(sampler) <= (10 if plain == 10 and "batch_size" in limit else 2 * plain)
    for epoch in range(3):
        plan = sampler.plan(epoch)
        assert flat(plan) == list(range(80)) and len(plan) == len(sampler)
        assert all(len(set(labels[b])) == len(b) and fits(lengths[b], limit) for b in plan)


def test_a_label_with_more_items_than_batches_is_refused():
    labels = [*range(69), *[-1] * 11]
    with pytest.raises(ValueError, match="11 items have the label of item 69.*only 10 batches"):
        batching.RandomBatchSampler(speech(80), batch_size=8, using=[Apart(labels)])
    with pytest.raises(ValueError, match="only 5 steps"):
        batching.StepBatchSampler(speech(80), 16, 2, using=[Apart(labels)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("size", "batches"), [(32, 892), (64, 446)])
def test_librispeechs_speakers_within_five_percent(size, batches):
    with open(shared("data/lengths/librispeech-train-clean-100.tsv")) as file:
        speakers = np.array(
            [row["id"].split("-")[0] for row in csv.DictReader(file, delimiter="\t")]
        )
    lengths = real_lengths("librispeech")
    sampler = batching.AutoBatchSampler(lengths, batch_size=size, using=[Apart(speakers)])
    assert len(set(speakers)) == 251 and len(sampler) == batches
    for plan in map(sampler.plan, range(3)):
        assert all(len(set(speakers[batch])) == len(batch) for batch in plan)
        assert 0.04 < batching.measure(lengths, plan).padding <= 0.05


def check_apart(batches, labels):
    assert all(len(set(labels[batch])) == len(batch) for batch in batches)


def steps_of(plan):
    return [flat(plan[n : n + plan.accumulate]) for n in range(0, len(plan), plan.accumulate)]


@pytest.mark.parametrize("seed", range(20))
def test_recolouring_succeeds_where_every_row_and_label_is_full(seed):
    rows, colours = np.divmod(np.arange(42), 6)
    labels = batching.RandomSource(seed).permutation(42) % 7
    found = recolour(rows, labels, colours, 6).tolist()
    assert set(zip(rows, found, strict=True)) == set(zip(rows, colours, strict=True))
    assert len(set(zip(labels, found, strict=True))) == 42


@pytest.mark.parametrize("stratify", [True, False])
def test_steps_with_an_item_of_every_label(stratify, monkeypatch):
    monkeypatch.setattr("batching.pieces.apart.swaps._PERSISTENT_PASSES", 3)
    labels = batching.RandomSource(0).permutation(240) % 24
    sampler = batching.StepBatchSampler(range(240), 24, 2, stratify, using=[Apart(labels)])
    for epoch in range(10):
        steps = steps_of(sampler.plan(epoch))
        assert flat(steps) == list(range(240))
        check_apart(steps, labels)
        assert not stratify or all([i // 10 for i in step] == list(range(24)) for step in steps)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spec", ["steps:step_size=12,accumulate=2", "random:batch_size=12"])
def test_sub_epochs_share_out_a_label_that_chance_would_crowd(spec):
    labels = np.arange(240) % 20  # three for each part on average, and room for five
    sampler = batching.create(spec, speech(240), using=[SubEpochs(4), Apart(labels)])
    for cycle in range(4):
        plans = [sampler.plan(4 * cycle + part) for part in range(4)]
        assert flat(plan.indices for plan in plans) == list(range(240))
        for plan in plans:
            assert len(plan) == len(sampler)
            check_apart(steps_of(plan), labels)


def test_a_label_that_crowds_an_early_epoch_is_refused_and_smaller_batches_help():
    labels = np.r_[np.arange(60), [60] * 20]
    using = [Mix(np.arange(80) // 60, {0: 1, 1: 1}, by="items", size=21), Apart(labels)]
    with pytest.raises(ValueError, match="11 items have the label.*10 steps in epoch.*lower"):
        batching.StepBatchSampler(speech(80), 2, drop_last=True, using=using)
    assert batching.StepBatchSampler(speech(80), 1, drop_last=True, using=using).plan(1)


def rarely_crowded(spec, *pieces):
    """Once in 40 epochs or so, a rare source adds a fifth item of label 0 to four batches."""
    labels = np.r_[[0] * 4, 1:12, 0, 12]
    weights = np.r_[[1] * 15, 0.025, 0.975]
    using = [Mix(weights=weights, size=16), Apart(labels), *pieces]
    return batching.create(spec, np.ones(17), drop_last=True, using=using)


@pytest.mark.parametrize("pieces", [[], [SubEpochs(2)]])
@pytest.mark.parametrize("spec", ["steps:step_size=4", "random:batch_size=4"])
def test_a_late_epoch_without_room_is_refused_at_construction(spec, pieces):
    with pytest.raises(ValueError, match="5 items have the label of item"):
        rarely_crowded(spec, *pieces)


@pytest.mark.parametrize("spec", ["steps:step_size=4", "random:batch_size=4"])
def test_an_epoch_beyond_those_checked_is_refused_and_never_left_short(spec, monkeypatch):
    monkeypatch.setattr("batching.core.scheduler._MOST_CHECKED_EPOCHS", 0)
    sampler = rarely_crowded(spec)
    sizes = []
    with pytest.raises(ValueError, match="1 item.s. find no place.*set_epoch"):
        sizes.extend(len(sampler.plan(epoch).indices) for epoch in range(40))
    assert set(sizes) == {16}


@pytest.mark.parametrize(
    "limit",
    [
        {"batch_size": 8},
        {"budget": 120},
        {"budget": Budget(120, padded=False)},
        {"budget": Budget(120, items_multiple=2)},
    ],
)
@pytest.mark.parametrize("groups", [1, 2])
def test_auto_keeps_its_limit_where_like_lengths_share_labels(limit, groups):
    lengths = 10 + np.arange(900) / 90
    labels, tasks = np.arange(900) // 36 * 3 + np.arange(900) % 3, np.arange(900) // 5 % groups
    using = [Apart(labels), Groups(tasks)]
    sampler = batching.AutoBatchSampler(lengths, using=using, **limit)
    plan = sampler.plan(1)
    assert flat(plan) == list(range(900))
    assert batching.measure(lengths, plan).padding <= 0.05 and len(plan) < 140
    assert all(fits(lengths[batch], limit) and len(set(tasks[batch])) == 1 for batch in plan)
    check_apart(plan, labels)
    if getattr(limit.get("budget"), "items_multiple", None):
        assert np.mean(plan.sizes % 2) < 0.1


@pytest.mark.parametrize(
    "limit", [{"batch_size": 6}, {"budget": 60}, {"budget": Budget(40, padded=False)}]
)
def test_the_fallback_keeps_labels_apart(limit, monkeypatch):
    monkeypatch.setattr("batching.core.batches_first._REDRAWS", 0)
    lengths, labels = speech(120), np.arange(120) % 15
    sampler = batching.RandomBatchSampler(lengths, using=[SubEpochs(2), Apart(labels)], **limit)
    monkeypatch.setattr("batching.core.batches_first.BatchesFirst._sorted", lambda *_: None)
    plans = [sampler.plan(epoch) for epoch in range(2, 8)]
    batches = [batch for plan in plans for batch in plan]
    assert flat(batches) == sorted([*range(120)] * 3) and len(batches) == 6 * len(sampler)
    assert all(fits(lengths[batch], limit) for batch in batches)
    check_apart(batches, labels)


def test_an_epoch_whose_draws_all_fail_has_its_released_sorted_batches():
    using = [Apart(np.arange(60) % 8), SubEpochs(2)]
    plan = batching.RandomBatchSampler(speech(60, 201), budget=40, using=using).plan(0)
    assert plan[:2] == [[21, 31, 46, 17, 32, 51, 58, 52], [55, 6, 37, 35]]
