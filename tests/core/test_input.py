import subprocess
import sys

import numpy as np
import pytest

import batching
from tests.support import ROOT

Sampler = batching.SortedBatchSampler


@pytest.mark.filterwarnings("ignore:Creating an ndarray from ragged")
@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([1, float("nan"), -1], r"lengths\[1\] is nan"),
        ([1, 2, float("inf")], r"lengths\[2\] is inf"),
        (np.array([1, -2]), r"lengths\[1\] is -2"),
        ([1, "2"], r"lengths\[1\] is '2'"),
        ([1, 2, None], r"lengths\[2\] is None"),
        ([1, [2, 3]], r"lengths\[1\] is \[2, 3\]"),
        ([[1, 2], [3]], r"lengths\[1\] has another shape"),
        ([[1, 2], [3, -4]], r"lengths\[1, 1\] is -4"),
        ([True, False], r"lengths\[0\] is .*True"),
        ([1j], r"lengths\[0\]"),
        ([1, 10**400], r"lengths\[1\]"),
        (np.ma.array([1, 2], mask=[0, 1]), r"lengths\[1\] is None"),
        ([], "empty"),
        (None, "got NoneType"),
        ("123", "got str"),
        ({0: 3}, "got dict"),
    ],
)
def test_bad_lengths_are_named(lengths, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Sampler(lengths, batch_size=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give batch_size"),
        ({"batch_size": True}, "batch_size must be a whole number, got True"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"budget": float("nan")}, "budget must be finite"),
        ({"budget": (9, 9)}, "1 column"),
        ({"budget": 20, "drop_last": True}, "drop_last needs batch_size alone"),
        ({"batch_size": 9, "drop_last": True}, "would leave out all 4 items"),
        ({"batch_size": 2, "rank": 2, "world_size": 2}, "rank must be below"),
        ({"batch_size": 2, "seed": None}, "seed must be a whole number"),
        ({"batch_size": 2, "descending": "false"}, "descending must be True or False"),
        ({"batch_size": 2, "using": [3]}, "using takes"),
        ({"budget": 8}, r"item 2 of length 9 .*\(1 of 4 items do not fit\).*9\.0.*Keep"),
        ({"budget": 0.5}, "same unit"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Sampler([3, 0, 9, 1], **options)


@pytest.mark.parametrize("kind", [list, tuple, iter, np.uint8, np.float32, lambda x: np.c_[x]])
def test_containers_give_the_same_sampler(kind):
    assert (
        Sampler(kind([3, 0, 9, 1]), budget=9).state_dict()
        == Sampler([3, -0.0, 9, 1], budget=9).state_dict()
    )


def test_later_changes_to_the_lengths_do_not_reach_the_sampler():
    lengths = np.array([3.0, 1, 2, 4])
    sampler = Sampler(lengths, batch_size=2)
    lengths[:] = 0
    assert sampler.plan(1) == [[1, 2], [0, 3]]


def test_import_needs_numpy_alone():
    code = (
        "import sys, numpy; before = set(sys.modules); import batching;"
        "batching.measure([1, 2], batching.AutoBatchSampler([1, 2], budget=2));"
        "new = {name.split('.')[0] for name in set(sys.modules) - before};"
        "print(*sorted(n for n in new - sys.stdlib_module_names if 'cython' not in n))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()
    assert set(loaded) - {"numpy"} == {"batching"}


def test_every_public_name_has_a_docstring():
    assert [name for name in batching.__all__ if not getattr(batching, name).__doc__] == []
