"""Every strategy with every pair of pieces is in the table of refusals, or keeps the promises."""

import json
from collections import Counter
from itertools import combinations

import numpy as np
import pytest

import batching
from batching import Apart, Budget, Groups, Keep, Local, Mix, SortFirst, Steps, SubEpochs
from batching.core import pairs
from tests.core.cases import SPECS, fits, flat, limits_of, speech
from tests.support import page_text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error:Apart cannot be met")

NUMBERS = np.arange(96)
LENGTHS = np.floor(speech(96) / 2)  # from 0 to 10: many ties, and two in five are empty
SOURCES = NUMBERS % 4 // 3
TASKS = NUMBERS // 5 % 2
SPEAKERS = NUMBERS * 7 % 48
KEPT = NUMBERS % 7 > 0
PIECES = {
    "Keep": {"using": [Keep(mask=KEPT)]},
    "Mix": {"using": [Mix(SOURCES, {0: 2, 1: 1}, by="items", size=80.5)]},
    "SubEpochs": {"using": [SubEpochs(2)]},
    "Groups": {"using": [Groups(TASKS)]},
    "Apart": {"using": [Apart(SPEAKERS)]},
    "SortFirst": {"using": [SortFirst(4)]},
    "Local": {"using": [Local(2)]},
    "same_group": {"using": [Groups(TASKS)], "same_group": True},
    "spread": {"spread": True},
    "accumulate": {"accumulate": 3},
    "unbalanced": {"balance": False},
    "drop_last": {"drop_last": True},
}
PAIRS = [pair for pair in combinations(PIECES, 2) if pair != ("Groups", "same_group")]
# A loose limit spares auto most of its calibration.
IN_PLACE_OF = {"auto": "auto:max_padding=0.4", "steps:step_size=24": "steps:step_size=8"}
STRATEGIES = [IN_PLACE_OF.get(spec, spec) for spec in SPECS] + ["bucket:fixed_shapes=true"]
EPOCHS = 10
RESUMED_EPOCH = 3


def options_of(spec, pair, ranks):
    first, second = (PIECES[name] for name in pair)
    options = first | second | {"using": first.get("using", []) + second.get("using", [])}
    # Each pair meets both kinds of limit, one on each number of ranks.
    counts_items = "drop_last" in pair or (PAIRS.index(pair) + ranks) % 2
    if spec == "packed":
        return options | {"budget": 20}
    return options | ({"batch_size": 4} if counts_items else {"budget": 40, "batch_size": 12})


def is_refused(spec, pair):
    """Worked out apart from the table."""
    steps = spec.startswith("steps")
    return (
        ("Local" in pair and (steps or "same_group" in pair))
        or (steps and "unbalanced" in pair)
        or (spec == "packed" and "drop_last" in pair)
    )


def steps_of(plan):
    edges = plan.offsets[:: plan.world_size * plan.accumulate]
    return np.split(plan.indices, edges[1:-1])


def check_batches(spec, pair, options, plan):
    for batch in plan:
        assert batch and fits(LENGTHS[batch], limits_of(spec, options))
        assert "Keep" not in pair or KEPT[batch].all()
        assert "Groups" not in pair or len(set(TASKS[batch])) == 1
        assert "Apart" not in pair or len(set(SPEAKERS[batch])) == len(batch)
    for step in steps_of(plan):
        assert "same_group" not in pair or len(set(TASKS[step])) == 1
        if "Apart" in pair and spec.startswith("steps"):
            assert len(set(SPEAKERS[step])) == len(step)


def check_draws(spec, pair, plans):
    """Each item once in a pass over the corpus, unless a piece says otherwise."""
    cycle = 2 if "SubEpochs" in pair else 1
    passes = [
        flat(plan.indices for plan in plans[start : start + cycle])
        for start in range(0, EPOCHS, cycle)
    ]
    wanted = NUMBERS[KEPT] if "Keep" in pair else NUMBERS
    if "drop_last" in pair:
        if spec.startswith("steps"):
            assert {len(step) for plan in plans for step in steps_of(plan)} == {8}
        else:
            assert {size for plan in plans for size in plan.sizes} == {4}
        assert "Mix" in pair or all(len(set(drawn)) == len(drawn) for drawn in passes)
    elif "Mix" in pair:
        times = np.bincount(flat(passes), minlength=len(NUMBERS))[wanted]
        for source, share in enumerate([2 / 3, 1 / 3]):
            own = times[SOURCES[wanted] == source]
            assert np.ptp(own) <= 1 and own.sum() == pytest.approx(
                80.5 * share * len(passes), abs=2
            )
    else:
        assert passes == [wanted.tolist()] * len(passes)


def check_order(pair, plans):
    if "SortFirst" in pair and "Local" not in pair and "Apart" not in pair:
        longest = plans[0].by_step(plans[0].reduce(np.maximum, LENGTHS)).max(axis=(1, 2))
        assert (np.diff(longest) >= 0).all()
    if "Local" in pair and plans[0].world_size == 2:
        first, second = ({*flat(b for plan in plans for b in plan[rank::2])} for rank in (0, 1))
        assert not first & second


@pytest.mark.slow
@pytest.mark.parametrize("pair", PAIRS, ids="+".join)
@pytest.mark.parametrize("spec", STRATEGIES)
def test_a_pair_is_refused_or_keeps_the_promises(spec, pair):
    for ranks in 1, 2:
        options = options_of(spec, pair, ranks)
        if is_refused(spec, pair):
            with pytest.raises(ValueError) as refusal:
                batching.create(spec, LENGTHS, world_size=ranks, **options)
            assert refusal.value.advice in [row.instead for row in pairs.REFUSED]
            continue
        sampler = batching.create(spec, LENGTHS, world_size=ranks, rank=ranks - 1, **options)
        plans = [sampler.plan(epoch, all_ranks=True) for epoch in range(EPOCHS)]
        assert {len(plan) for plan in plans} == {len(sampler) * ranks}
        assert list(sampler) == plans[0][ranks - 1 :: ranks]
        for plan in plans:
            check_batches(spec, pair, options, plan)
        check_draws(spec, pair, plans)
        check_order(pair, plans)

        sampler.seek(RESUMED_EPOCH, sampler.accumulate)
        left = plans[RESUMED_EPOCH][sampler.accumulate * ranks :]
        assert sampler.upcoming(all_ranks=True) == left
        resumed = sampler.replace(world_size=3 - ranks, rank=0)
        resumed.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
        rest = resumed.upcoming(all_ranks=True)
        check_batches(spec, pair, options, rest)
        assert len(rest) <= len(resumed) * resumed.world_size
        assert flat(rest) == flat(left) or (
            "drop_last" in pair and not Counter(flat(rest)) - Counter(flat(left))
        )


def test_the_manual_prints_the_table():
    assert pairs.as_markdown() in page_text("docs/reference/promises.md")


def build(spec="random", lengths=LENGTHS, **options):
    return lambda: batching.create(spec, lengths, **options).plan(1)


def stream(strategy, **options):
    return lambda: list(
        batching.batch_stream(LENGTHS, float, strategy=strategy, budget=30, **options)
    )


COLUMNS = np.c_[LENGTHS, LENGTHS]
SHAPES = "bucket:fixed_shapes=true"
STEPS = "steps:step_size=8"
GROUPS = Groups(TASKS)
# For each row of the table: a call that is refused, and the same with the advice followed.
FOLLOWED = {
    (pairs.PACKED, pairs.NO_BUDGET): (build("packed", batch_size=4), build("packed", budget=20)),
    (pairs.PACKED, pairs.COLUMNS): (
        build("packed", COLUMNS, budget=(20, None)),
        build("packed", budget=20),
    ),
    (pairs.PACKED, pairs.ITEM_COST): (
        build("packed", budget=Budget(400, item_cost=np.square)),
        build("packed", budget=20),
    ),
    (pairs.PACKED, pairs.DROP_LAST): (
        build("packed", budget=20, drop_last=True),
        build("packed", budget=20),
    ),
    (pairs.PACKED, pairs.ITEMS_MULTIPLE): (
        build("packed", budget=Budget(20, items_multiple=2)),
        build("packed", budget=20),
    ),
    (pairs.PACKED, pairs.OVERSIZE): (
        build("packed", budget=Budget(8, allow_oversize=True)),
        build("packed", budget=8, using=[Keep(max_length=8)]),
    ),
    (pairs.FIXED_SHAPES, pairs.COLUMNS): (
        build(SHAPES, COLUMNS, batch_size=4),
        build(SHAPES, batch_size=4),
    ),
    (pairs.FIXED_SHAPES, pairs.UNPADDED): (
        build(SHAPES, budget=Budget(20, padded=False)),
        build("packed", budget=Budget(20, padded=False)),
    ),
    (pairs.LOCAL, pairs.STEPS): (
        build(STEPS, batch_size=4, using=[Local(2)]),
        build("auto", batch_size=4, using=[Local(2)], spread=True),
    ),
    (pairs.LOCAL, pairs.SAME_GROUP): (
        build(batch_size=4, using=[Local(2), GROUPS, Steps(same_group=True)]),
        build(batch_size=4, using=[Local(2), GROUPS]),
    ),
    (pairs.SAME_GROUP, pairs.NO_GROUPS): (
        build(batch_size=4, same_group=True),
        build(batch_size=4, same_group=True, using=[GROUPS]),
    ),
    (pairs.STEPS, pairs.UNBALANCED): (build(STEPS, balance=False), build(STEPS)),
    (pairs.STEPS, pairs.ITEMS_MULTIPLE): (
        build(STEPS, budget=Budget(30, items_multiple=2)),
        build(STEPS, budget=30),
    ),
    (pairs.UNSTRATIFIED, pairs.SPREAD): (
        build(STEPS, stratify=False, spread=True),
        build(STEPS, spread=True),
    ),
    (pairs.BATCHES_FIRST, pairs.NO_LIMIT): (build(), build(batch_size=4)),
    (pairs.DROP_LAST, pairs.BUDGET): (
        build(budget=30, drop_last=True),
        build(STEPS, budget=30, drop_last=True),
    ),
    (pairs.STREAM, pairs.STEPS): (stream(STEPS), stream("auto")),
    (pairs.STREAM, pairs.PACKED): (stream("packed"), stream("alternated")),
    (pairs.STREAM, pairs.FIXED_SHAPES): (stream(SHAPES), stream("bucket")),
    (pairs.STREAM, pairs.ACCUMULATE): (stream("random:accumulate=2"), stream("random")),
    (pairs.STREAM, pairs.SOME_ITEMS): (stream("sorted:world_size=2"), stream("sorted")),
}
NEEDS_PYTORCH = (pairs.DEFAULT_COLLATE, pairs.ROUNDING)  # tests/torch/stream has it


@pytest.mark.parametrize(
    "row", [row for row in pairs.REFUSED if row[:2] != NEEDS_PYTORCH], ids=lambda row: str(row[:2])
)
def test_a_refusal_names_its_row_and_the_advice_works(row):
    refused, advised = FOLLOWED[row.first, row.second]
    with pytest.raises(ValueError) as refusal:
        refused()
    assert refusal.value.cause == f"{row.first} does not work with {row.second} ({row.why})"
    assert len(advised())
