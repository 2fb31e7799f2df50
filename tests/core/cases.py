"""Every strategy, and the corpora and limits that the property tests draw."""

import math

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st

import batching
from batching.strategies.registry import SAMPLERS


def halves(lengths, random):
    order = random.permutation(len(lengths))
    return order[np.argsort(lengths[order] > np.median(lengths), kind="stable")]


batching.register("halves", halves)
ORDERS = ["random", "sorted", "bucket", "alternated", "auto", "halves"]  # they make batches first
NEEDS = {"steps": ":step_size=24"}
SPECS = [name + NEEDS.get(name, "") for name in [*SAMPLERS, "halves"]]
every_sampler_by_count = pytest.mark.parametrize("spec", [s for s in SPECS if s != "packed"])
every_order = pytest.mark.parametrize("spec", ORDERS)
every_strategy = pytest.mark.parametrize("spec", SPECS)
quiet = pytest.mark.filterwarnings("ignore:max_padding", "ignore:on one rank")


def speech(count=500, seed=0):
    """Heavy-tailed lengths with ties, the same in every NumPy version."""
    uniform = batching.RandomSource(seed).uniform(count)
    return np.floor(30 + 2000 * uniform * uniform * uniform) / 100


def flat(batches):
    return sorted(index for batch in batches for index in batch)


BUDGETS = [
    {},
    {},
    {"pad_to_multiple": 2},
    {"pad_to_multiple": 0.25, "padded": False},
    {"quadratic": 10},
    {"padded": False},
    {"padded": False, "quadratic": 10},
]


@st.composite
def cases(draw, most=150):
    """Lengths, and options that no item exceeds."""
    random = np.random.RandomState(draw(st.integers(0, 10_000)))
    count = draw(st.integers(1, most))
    lengths = draw(
        st.sampled_from(
            [
                random.uniform(0.1, 10, count),
                random.lognormal(0, 1.5, count),
                random.randint(0, 4, count),
                random.randint(1, 9, count) * 0.1,
                np.where(random.rand(count) < 0.2, 100.0, 1.0),
                np.zeros(count),
            ]
        )
    )
    options = {
        "seed": draw(st.integers(0, 3)),
        "world_size": draw(st.sampled_from([1, 1, 2, 3, 8])),
    }
    kind = draw(st.sampled_from(["items", "drop_last", "budget", "budget", "both"]))
    if kind != "budget":
        options["batch_size"] = draw(st.integers(1, 12))
    if kind == "drop_last":
        options["drop_last"] = True
    elif kind != "items":
        settings = draw(st.sampled_from(BUDGETS))
        longest = price([lengths.max()], batching.Budget(1, **settings)) or 1
        limit = longest * draw(st.sampled_from([1, 1.5, 2, 3, 7, 20]))
        options["budget"] = batching.Budget(limit, **settings) if settings else limit
    if steps := draw(st.sampled_from([{}, {}, {}, {"accumulate": 2}])):
        options["using"] = [batching.Steps(**steps)]
    return lengths, options


def price(lengths, budget):
    """What a batch costs, worked out apart from the product."""
    budget = budget if isinstance(budget, batching.Budget) else batching.Budget(1)
    costs = [float(length) for length in lengths]
    if step := budget.pad_to_multiple:
        costs = [math.ceil(cost / step) * step for cost in costs]
    if budget.quadratic:
        costs = [cost + cost * cost / budget.quadratic for cost in costs]
    return len(costs) * max(costs) if budget.padded else max(sum(costs), sum(costs[::-1]))


def fits(lengths, options, slack=0.0):
    budget = options.get("budget", math.inf)
    limit = getattr(budget, "limit", budget) * (1 - slack * (len(lengths) > 2))
    return len(lengths) <= options.get("batch_size", math.inf) and price(lengths, budget) <= limit


def limits_of(spec, options):
    """The options as `fits` takes them: a packed row limits the plain sum."""
    if spec != "packed":
        return options
    budget = options["budget"]
    rounding = getattr(budget, "pad_to_multiple", None)
    return options | {
        "budget": batching.Budget(getattr(budget, "limit", budget), rounding, padded=False)
    }


def fewest_batches(lengths, options):
    """By trying every partition of up to 8 items; for more, by first fit from the longest."""

    def extended(batches, length):
        for place, batch in enumerate(batches):
            # Whether three floats add up to exactly the limit depends on their order.
            if fits([*batch, length], options, slack=1e-12):
                yield [*batches[:place], [*batch, length], *batches[place + 1 :]]
        yield [*batches, [length]]

    partitions = [[]]
    for length in sorted(np.asarray(lengths).tolist(), reverse=True):
        grown = (more for batches in partitions for more in extended(batches, length))
        partitions = list(grown) if len(lengths) <= 8 else [next(grown)]
    return min(map(len, partitions))


def build(spec, lengths, **options):
    """The sampler. A refusal ends the case, once it is shown that no plan exists."""
    try:
        return batching.create(spec, lengths, **options)
    except ValueError as error:
        message = str(error)
    if spec == "packed" and "budget" not in options:
        assert "needs one length an item and a budget" in message
        assume(False)
    given = [piece.accumulate for piece in options.get("using", [])]
    count, batches = len(lengths), options["world_size"] * math.prod(given)
    if spec.startswith("steps"):
        steps = count // 24 if options.get("drop_last") else math.ceil(count / 24)
        if steps:  # the worst step has the longest item of each band
            worst = np.sort(lengths)[::-steps][:24]
            size = 24 if options.get("drop_last") else count // steps
            needed = fewest_batches(worst, options)
            exact = getattr(options.get("budget"), "padded", True)
            most = min(batches, size) if given else size
            assert not exact or -(-needed // batches) * batches > most, message
    elif options.get("drop_last"):
        assert count < options["batch_size"] * batches, message
    else:
        assert "no plan gives every rank" in message
        assert fewest_batches(lengths, limits_of(spec, options)) > count - count % batches, message
    assume(False)
