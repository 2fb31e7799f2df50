import numpy as np
import pytest

import batching
from batching import Budget, PackedBatchSampler
from tests.core.cases import every_order, flat, quiet, speech
from tests.support import real_lengths, referee, shared

pytestmark = quiet
SECONDS = speech(1000)


def rows_of(lengths, room, gap=0):
    rows = [[]]
    for length in lengths:
        if rows[-1] and sum(rows[-1]) + gap * len(rows[-1]) + length > room:
            rows.append([])
        rows[-1].append(length)
    return rows


@pytest.mark.parametrize("gap", [0, 0.25])
@pytest.mark.parametrize("options", [{}, {"world_size": 3}, {"batch_size": 12}])
def test_seconds_fill_rows_of_thirty(gap, options):
    sampler = PackedBatchSampler(SECONDS, 125, 30, gap=gap, **options)
    for plan in (sampler.plan(epoch, all_ranks=True) for epoch in range(3)):
        assert flat(plan) == list(range(1000))
        assert max(len(rows_of(SECONDS[batch].tolist(), 30, gap)) for batch in plan) == 4
        result = batching.measure(SECONDS, plan)
        assert (result.padded, result.shapes) == (120 * len(plan), 1)
        assert result.max_size == 12 if "batch_size" in options else result.padding < 0.06 + gap / 4


@pytest.mark.parametrize("table", ["gsm8k-train", "python-functions"])
@pytest.mark.parametrize("row", [512, 2048])
def test_real_tokens_fill_the_rows_anew(table, row):
    lengths = referee().read_column(shared(f"data/tokens/{table}.tsv"), "tokens")
    lengths = lengths[lengths <= row]
    sampler = PackedBatchSampler(lengths, row)
    result = batching.measure(lengths, sampler, epochs=3)
    assert lengths.sum() / (len(sampler) * row) >= 0.993 and result.repeat_rate < 0.03
    quarters = [part.mean() for part in np.array_split(lengths[sampler.plan().indices], 4)]
    assert np.ptp(quarters) < 0.2 * lengths.mean()


def test_a_quadratic_cost_balances_the_ranks():
    def waste(budget):
        batches = list(PackedBatchSampler(SECONDS, budget, world_size=4).plan(all_ranks=True))
        work = np.reshape([30 + (SECONDS[batch] ** 2).sum() / 5 for batch in batches], (-1, 4))
        return 1 - work.mean() / work.max(axis=1).mean()

    assert waste(Budget(30, quadratic=5)) < 0.7 * waste(30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 20}, "does not fit a row of 20.*Windows.*Keep"),
        ({"budget": 20, "row_length": 30}, "holds no row"),
        ({"batch_size": 4}, "and a budget"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        PackedBatchSampler(SECONDS, **options)


def test_compare_shows_packing_and_shapes():
    comparison = batching.compare(SECONDS, budget=Budget(60, padded=False), epochs=2)
    assert comparison.rows[-1].spec == "packed" and comparison.rows[-1].padding < 0.02
    assert "packed" in comparison.to_html()
    assert "shapes" in str(batching.compare(SECONDS, "bucket:fixed_shapes=true", budget=60))


@pytest.mark.parametrize(
    "options",
    [
        {"budget": 90},
        {"budget": Budget(90, 2, 50, items_multiple=4), "world_size": 3},
        {"batch_size": 8, "drop_last": True},
        {"budget": 90, "using": [batching.SubEpochs(3), batching.Groups(np.arange(1000) % 2)]},
    ],
)
def test_fixed_shapes_hold_every_batch_and_the_meter_counts_the_filling(options):
    sampler = batching.BucketBatchSampler(SECONDS, buckets=5, fixed_shapes=True, **options)
    assert len(sampler.shapes) == 5
    assert "batch_size" in options or all(rows * top <= 90 for rows, top in sampler.shapes)
    for plan in (sampler.plan(epoch, all_ranks=True) for epoch in range(3)):
        shapes = [next(s for s in sampler.shapes if SECONDS[batch].max() <= s[1]) for batch in plan]
        assert (plan.sizes <= [rows for rows, _ in shapes]).all()
        result = batching.measure(SECONDS, plan)
        assert result.padded == pytest.approx(np.prod(shapes, axis=1).sum()) and result.shapes <= 5


def test_fixed_shapes_waste_least():
    lengths = np.ceil(speech(60))

    def waste(**options):
        sampler = batching.BucketBatchSampler(lengths, budget=70, fixed_shapes=True, **options)
        return batching.measure(lengths, sampler).padded

    pairs = ([a, b] for a in set(lengths) for b in set(lengths) if a < b < lengths.max())
    assert waste(buckets=3) == min(waste(boundaries=pair) for pair in pairs)


def test_eight_shapes_waste_little_of_chime4():
    lengths = real_lengths("chime4")
    result = batching.measure(
        lengths, batching.BucketBatchSampler(lengths, budget=200, fixed_shapes=True)
    )
    assert result.shapes == 8 and result.padding <= 0.15


@every_order
@pytest.mark.parametrize("padded", [True, False])
def test_batch_sizes_are_multiples_where_they_can_be(spec, padded):
    lengths, budget = real_lengths("chime4"), Budget(200, padded=padded, items_multiple=8)
    plan = batching.create(spec, lengths, budget=budget, world_size=4).plan(1, all_ranks=True)
    assert (plan.sizes[plan.sizes >= 8] % 8 == 0).mean() >= 0.95
    assert flat(plan) == list(range(7520)) and batching.measure(lengths, plan).largest <= 200


@pytest.mark.filterwarnings("error")
def test_a_batch_size_that_leaves_the_rows_empty_is_warned_of():
    with pytest.warns(UserWarning, match="batch_size=12 allows 1 item.*at least 90%"):
        sparse = batching.PackedBatchSampler([100] * 800, 8192, 1024, batch_size=12)
    assert batching.measure(sparse.lengths, sparse).padding == pytest.approx(0.9, abs=0.01)
    assert batching.measure(sparse.lengths, sparse.replace(batch_size=80)).padding < 0.03
