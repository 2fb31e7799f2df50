import json
import tracemalloc

import numpy as np
import pytest

import batching
from batching.report import compare
from batching.strategies import registry
from batching.timing import AllReduce, CostModel
from tests.support import need, referee


def as_a_loader_would(row, lengths, ranks):
    """Each rank's sampler, from the line to paste. That must leave the ranks to the loader."""
    assert "rank" not in row.code and "world_size" not in row.code
    sampler = eval(row.code, {"batching": batching, "lengths": lengths})
    return [sampler.replace(rank=rank, world_size=ranks) for rank in range(ranks)]


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"batch_size": 8}, {"budget": 60}])
@pytest.mark.parametrize("ranks", [1, 3])
def test_each_rows_code_builds_a_sampler_with_its_figures(lengths, limit, ranks):
    judge = referee()
    rows = compare(lengths, **limit, world_size=ranks, seed=4, epochs=2).rows
    names = ["random", "sorted", "bucket", "alternated", "auto", "steps"]
    assert [row.strategy.partition(":")[0] for row in rows] == names[: 5 if ranks == 1 else 6]
    for row in rows:
        samplers = as_a_loader_would(row, lengths, ranks)
        shares = [[list(sampler) for sampler in samplers] for _ in range(2)]
        epochs = [[batch for share in epoch for batch in share] for epoch in shares]
        joined = [first + second for first, second in zip(*shares, strict=True)]
        sizes = judge.padded_sizes(lengths, epochs[0] + epochs[1])
        assert row.padding == pytest.approx(judge.padding(lengths, epochs[0] + epochs[1]))
        assert row.repeat_rate == pytest.approx(judge.repeat_rate(len(lengths), epochs))
        assert row.straggler_waste == pytest.approx(judge.straggler_waste(lengths, joined))
        assert row.work_saved == pytest.approx(1 - sizes.sum() / 2 / rows[0].padded)
        assert (row.batches, row.steps) == (len(epochs[0]), len(samplers[0]))
        assert row.largest == sizes.max()


def test_code_works_for_budgets_and_registered_orders(lengths, monkeypatch):
    monkeypatch.setitem(registry._ORDERS, "mine", lambda lengths, random: np.argsort(lengths))
    budget = batching.Budget(80, pad_to_multiple=2)
    for row in compare(lengths, ["mine", "sorted"], budget=budget, epochs=1).rows:
        sampler = eval(row.code, {"batching": batching, "lengths": lengths})
        assert batching.measure(lengths, sampler).padding == row.padding


@pytest.mark.parametrize("options", ["spread=false", "spread=true", "balance=false"])
@pytest.mark.parametrize("name", ["auto", "mine"])
def test_code_keeps_the_options_of_steps(lengths, name, options, monkeypatch):
    monkeypatch.setitem(registry._ORDERS, "mine", lambda lengths, random: np.argsort(lengths))
    (row,) = compare(lengths, f"{name}:{options}", batch_size=8, world_size=2, epochs=1).rows
    sampler = as_a_loader_would(row, lengths, 2)[0]
    assert batching.measure(lengths, sampler, world_size=2).drift == pytest.approx(row.drift)
    assert options in row.spec


def test_work_is_saved_against_random_even_without_that_row(lengths):
    assert compare(lengths, "sorted").rows[0] == compare(lengths, ["random", "sorted"]).rows[1]


@pytest.mark.parametrize("profile", ["chime4", "ami"])
def test_the_equivalent_budget_gives_as_many_steps(profile):
    corpus = batching.read_corpus(profile)
    comparison = compare(corpus, "random", epochs=1)
    sampler = batching.SortedBatchSampler(corpus.lengths, budget=comparison.equivalent_budget)
    assert len(sampler) == pytest.approx(comparison.rows[0].steps, rel=0.01)


def test_no_budget_is_claimed_where_none_gives_as_many_steps():
    assert compare([1] * 99 + [50], "random", batch_size=4).equivalent_budget is None


def test_the_suggestion_follows_the_data(lengths):
    two = ["random", "sorted"]
    assert compare(lengths, two).suggested.strategy == "sorted"
    assert compare(lengths + 1000).suggested.strategy == "random"
    assert compare(lengths, [*two, "auto"], batch_size=4).suggested.strategy == "auto"
    assert compare(lengths, two, cost_model=CostModel(fixed=1)).suggested.strategy == "random"
    assert compare(lengths, two, epochs=1).suggested is None


def test_a_sample_stands_for_the_whole_and_says_so():
    lengths = np.sort(np.random.RandomState(0).lognormal(1, 0.6, 60_000))
    specs, model = ["random", "alternated:bins=400"], CostModel(fixed=0.1, per_padded=0.01)
    whole, part = (
        compare(lengths, specs, budget=200, epochs=1, sample=sample, cost_model=model)
        for sample in (None, 15_000)
    )
    assert "sample of 15,000 of the 60,000" in str(part)
    assert "sample" not in str(whole)
    for exact, estimate in zip(whole.rows, part.rows, strict=True):
        assert estimate.padding == pytest.approx(exact.padding, abs=0.01)
        assert estimate.steps == pytest.approx(exact.steps, rel=0.03)
        assert estimate.predicted.seconds == pytest.approx(exact.predicted.seconds, rel=0.03)
        assert (estimate.code, estimate.spec) == (exact.code, exact.spec)


def test_a_sample_keeps_the_longest_item_and_copies_nothing():
    lengths = np.ones(4_000_000, np.float32)
    lengths[1_234_567] = 50
    tracemalloc.start()
    row = compare(lengths, "random", batch_size=2, sample=1000).rows[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert row.largest == 100
    assert peak < lengths.nbytes / 4
    with pytest.raises(ValueError, match="item 1234567 "):
        compare(lengths, budget=10, sample=1000)
    lengths[7] = np.nan
    with pytest.raises(ValueError, match=r"lengths\[7\]"):
        compare(lengths, sample=1000)


def test_other_libraries_samplers_get_a_row(lengths):
    data = need("torch").utils.data
    shard = data.DistributedSampler(range(600), num_replicas=1, rank=0)
    ours = batching.RandomBatchSampler(lengths, batch_size=32)
    batches = {"torch": data.BatchSampler(shard, 32, drop_last=True), "ours": ours}
    random, theirs, same = compare(lengths, "random", batches=batches).rows
    assert (theirs.missing, theirs.code) == (600 % 32, None)
    assert theirs.repeat_rate < 0.1
    assert (same.padding, ours.epoch) == (random.padding, 0)


def test_leaving_items_out_saves_no_work():
    comparison = compare([2, 2, 2, 2], "random", batches={"few": [[0, 1], [1]]})
    assert comparison.rows[1].work_saved == 0
    for words in "leaves out 2 of 4 items", "repeats 1 item ", "no repeat rate":
        assert words in comparison.as_dict()["notes"][0]


def test_batches_that_do_not_divide_among_the_ranks_all_count():
    batches, model = {"today": [[0], [1], [2, 3]]}, CostModel(fixed=1)
    comparison = compare([1, 3, 1, 2], [], batches=batches, world_size=2, cost_model=model)
    row = comparison.rows[0]
    assert (row.steps, row.padded, row.missing, row.predicted.seconds) == (2, 8, 0, 2)
    assert row.straggler_waste == pytest.approx(1 / 3)
    assert "short last step" in comparison.as_dict()["notes"][1]


def test_predicted_time_and_its_doubts(lengths, tmp_path):
    CostModel(fixed=0.5, per_padded=0.01, length_range=(100, 200)).save(tmp_path / "cost.json")
    comparison = compare(lengths, "sorted", cost_model=tmp_path / "cost.json")
    row = comparison.rows[0]
    assert row.predicted.seconds == pytest.approx(0.5 * row.steps + 0.01 * row.padded)
    assert "Predicted epoch" in str(comparison)
    assert "100% of its batches are unlike" in str(comparison)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strategies": []}, "nothing to compare"),
        ({"batches": [[0]]}, "map names"),
        ({"batches": {"x": [[0, 9]]}}, "x: batch 0 has index 9"),
        ({"batches": {"x": []}}, "x: an epoch has no batches"),
        ({"batches": {"x": [[0, 1]]}, "world_size": 2}, "fewer batches than the 2 ranks"),
        ({"all_reduce": AllReduce(1, 1)}, "needs a cost_model"),
        ({"epochs": 0}, "epochs"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        compare([1, 2, 3], **options)


@pytest.mark.filterwarnings("ignore:max_padding", "error::RuntimeWarning")
@pytest.mark.parametrize(
    ("lengths", "options"),
    [
        ([5], {}),
        ([0, 0, 0], {}),
        ([0, 0, 1], {"budget": np.float32(1), "seed": np.int64(1)}),
        ([3] * 70, {"batch_size": 1}),
        ([1e-30, 2e-30, 5e-30], {"batch_size": np.int64(2)}),
        ([1e30, 1, 3e20], {"batch_size": 2}),
        ([[1, 9], [2, 3], [4, 4], [3, 1]], {"budget": (8, None)}),
    ],
)
def test_odd_corpora_come_out_in_every_form(lengths, options):
    comparison = compare(lengths, **options)
    assert len(json.loads(comparison.to_json())["strategies"]) == 5
    for text in str(comparison), comparison._repr_html_(), comparison.to_html():
        assert "sorted" in text
        assert "nan%" not in text
        assert "nan," not in text


def test_the_table_is_aligned_and_names_stay_text(lengths):
    batches = {"a\nb\x1b": [[0]], "日本語": [[1]]}
    table = str(compare(lengths, ["random", "sorted"], batches=batches)).split("\n\n")[1]
    assert "a\\nb\\x1b" in table
    assert len({len(line) for line in table.replace("日本語", "123456").splitlines()}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"accumulate": 4},
        {"step_size": 48, "world_size": 2, "budget": 60},
        {"step_size": 48, "world_size": 2, "accumulate": 3},
        {"accumulate": 2, "world_size": 2, "budget": 60},
    ],
)
def test_steps_are_judged_as_the_referee_does(lengths, options):
    judge, ranks = referee(), options.get("world_size", 1)
    comparison = compare(lengths, epochs=1, **options)
    assert comparison.rows[-1].spec.startswith("steps")
    for row in comparison.rows:
        samplers = as_a_loader_would(row, lengths, ranks)
        steps = lengths, [list(sampler) for sampler in samplers], samplers[0].accumulate
        assert steps[2] == comparison.as_dict()["accumulate"] > 1
        assert row.efficiency == pytest.approx(judge.step_efficiency(*steps))
        assert row.step_skew == pytest.approx(judge.step_skew(*steps))
        assert row.drift == pytest.approx(judge.drift(*steps))
        assert row.optimizer_steps == len(judge.steps(*steps[1:]))


def test_the_suggestion_avoids_skewed_steps():
    lengths = batching.read_corpus("chime4").lengths
    comparison = compare(lengths, ["auto:spread=false", "auto"], budget=200, accumulate=8, epochs=2)
    assert comparison.suggested is comparison.rows[1]
    assert comparison.rows[0].step_skew > 10 and "step skew" in str(comparison).lower()


def test_the_advice_says_how_the_updates_and_the_batches_change():
    comparison = compare(batching.read_corpus("ami"), budget=600, epochs=2)
    random, best, reason = comparison.rows[0], comparison.suggested, comparison.as_dict()["reason"]
    assert best.strategy == "auto"
    assert "spread" not in best.code
    for row in best, random:
        sizes = f"{row.min_size:,} to {row.max_size:,} items"
        assert f"{row.optimizer_steps:,} updates an epoch, with {sizes}" in reason
    assert "learning rate" in reason
    # Random batches drift less, and the reason owns up to that.
    extra = random.padded / best.padded - 1
    assert f"The row random drifts less, for {extra:.0%} more work" in reason


@pytest.mark.parametrize(
    ("specs", "why"),
    [
        (["random", "sorted"], "the only strategy within 10%"),
        (["sorted", "bucket:spread=false", "auto"], "it drifts least"),
        (["sorted:spread=true", "auto"], "drift little, it is the most random"),
    ],
)
def test_the_reason_is_the_one_that_decided(specs, why):
    comparison = compare(batching.read_corpus("chime4"), specs, epochs=2)
    assert comparison.suggested is comparison.rows[-1] and why in comparison.as_dict()["reason"]


@pytest.mark.slow
def test_the_volume_of_random_batches_in_rows_is_that_of_the_tensors(lengths):
    collate = need("batching.torch").pack_collate
    frames = np.ceil(25 * lengths).astype(int)
    comparison = compare(frames, "auto", batch_size=16)
    batches = batching.RandomBatchSampler(frames, batch_size=16)
    rows = [collate([np.ones(n) for n in frames[b]], rows="auto", gap=1)[0] for b in batches]
    volume = sum(each.numel() for each in rows)
    assert comparison.as_dict()["random_in_rows"]["padded"] == pytest.approx(volume)
    assert f"volume is {volume:,}" in " ".join(str(comparison).split())
    assert "run_rnn" not in str(compare(frames + 10_000, "auto"))


@pytest.mark.slow
def test_the_volume_of_random_batches_by_length_is_that_of_the_calls(lengths):
    torch, run_by_length = need("torch"), need("batching.torch").run_by_length
    frames = np.ceil(25 * lengths).astype(int)
    sizes = []
    for batch in batching.RandomBatchSampler(frames, batch_size=16):
        inputs = torch.empty(len(batch), frames[batch].max())
        run_by_length(lambda group, _: sizes.append(group.numel()), inputs, frames[batch])
    found = compare(frames, ["random", "auto"], batch_size=16).as_dict()
    assert found["random_by_length"]["padded"] == pytest.approx(sum(sizes))
    assert f"volume is {sum(sizes):,}" in found["notes"][1]
    extra = sum(sizes) / found["strategies"][1]["padded"] - 1
    assert f"run_by_length, for {extra:.0%} more" in found["reason"]
    in_seconds = compare(frames / 25, "auto", batch_size=16).as_dict()["random_by_length"]
    assert in_seconds["padding"] == pytest.approx(found["random_by_length"]["padding"], abs=0.005)
    assert "run_by_length" not in str(compare(frames + 10_000))


def test_another_tools_batches_are_priced_by_the_budget():
    budget = batching.Budget(256, pad_to_multiple=64)
    rows = compare([1] * 4, "sorted", budget=budget, batches={"theirs": [[0, 1], [2, 3]]}).rows
    assert [row.padded for row in rows] == [256, 256]
