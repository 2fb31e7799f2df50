"""The arithmetic behind the comparison with peers, and the page for people who move from one."""

import re

import pytest

import batching
from benchmarks.sweep import Point, judge, repeat_rate_at
from tests.support import page_text, run_examples

LENGTHS = [1 + n * 7 % 13 for n in range(600)]


def test_a_peer_is_read_between_its_settings_and_never_beyond():
    points = [Point(0, p, 0.002 / p, 0, 0, 0, 0, []) for p in (0.16, 0.04, 0.02)]
    assert repeat_rate_at(points, 0.1) == pytest.approx(0.02)
    assert repeat_rate_at(points, 0.5) == 0.002 / 0.16
    assert repeat_rate_at(points, 0.01) is None


def test_the_judge_sees_broken_promises():
    epochs = [[[0, 1], [2, 3]], [[0], [1], [2]], [[0, 0], [1], [2], [3]]]
    point = judge([1, 2, 3, 4], epochs.__getitem__, 0, budget=7)
    assert (point.largest, point.over_budget) == (8, 1 / 9)
    assert (point.missing, point.repeated, point.counts) == (1, 1, [2, 3, 4])


def test_the_example_and_the_options_for_migrating_work():
    run_examples("docs/reference/migrating.md", lengths=LENGTHS)
    page = page_text("docs/reference/migrating.md")
    specs = re.findall(r"`(\w+:\w+=[^`N]+)`", page)
    assert len(specs) > 5
    for spec in specs:
        assert batching.measure(LENGTHS, batching.create(spec, LENGTHS, budget=200)).missing == 0
