"""Every strategy, and the corpora and limits that the property tests draw."""

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st

import batching


def halves(lengths, random):
    order = random.permutation(len(lengths))
    return order[np.argsort(lengths[order] > np.median(lengths), kind="stable")]


batching.register("halves", halves)
SPECS = ["random", "sorted", "bucket", "alternated", "auto", "halves"]
every_strategy = pytest.mark.parametrize("spec", SPECS)


def speech(count=500, seed=0):
    """Heavy-tailed lengths with ties, the same in every NumPy version."""
    uniform = batching.RandomSource(seed).uniform(count)
    return np.floor(30 + 2000 * uniform * uniform * uniform) / 100


def flat(batches):
    return sorted(index for batch in batches for index in batch)


@st.composite
def cases(draw):
    """Lengths, and options that no item exceeds."""
    random = np.random.RandomState(draw(st.integers(0, 10_000)))
    count = draw(st.integers(1, 150))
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
    kind = draw(st.sampled_from(["items", "budget", "both"]))
    if kind != "budget":
        options["batch_size"] = draw(st.integers(1, 12))
    if kind != "items":
        options["budget"] = (float(lengths.max()) or 1) * draw(
            st.sampled_from([1, 1.5, 2, 3, 7, 20])
        )
    return lengths, options


def build(spec, lengths, **options):
    """The sampler; a case in which the ranks cannot be evened out is passed over."""
    try:
        return batching.create(spec, lengths, **options)
    except ValueError as error:
        if "no plan gives every rank" not in str(error):
            raise
        assume(False)
