import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

from batching.report import compare
from batching.report.marks import Axis, Dot, Lines
from tests.support import need


@pytest.fixture(scope="module")
def comparison(lengths):
    return compare(lengths, batch_size=8, batches={"_$a_$ <b>": [[0, 1], [2]]})


def area(bars):
    return np.diff(bars.edges) @ bars.heights


def test_the_histogram_holds_every_item(comparison):
    assert comparison._figure("lengths").charts[0].marks[0].heights.sum() == 600
    even = compare(range(200), "random")._figure("lengths").charts[0].marks[0].heights
    assert set(even[:-1]) == {4}


def test_the_pictures_show_the_padding_of_the_table(lengths):
    comparison = compare(lengths, batch_size=8, epochs=1)
    charts = comparison._figure("batches").charts
    for row, whole, close in zip(comparison.rows, charts[::2], charts[1::2], strict=True):
        assert list(map(area, whole.marks)) == pytest.approx([row.padded, row.real])
        padded, data, edges = close.marks
        assert (
            padded.heights.tolist() == np.maximum.reduceat(data.heights, padded.edges[:-1]).tolist()
        )
        assert [run[0][0] for run in edges.runs] == padded.edges[1:-1].tolist()


def test_each_sweep_trades_padding_for_randomness(comparison):
    marks = comparison._figure("tradeoff").charts[0].marks
    *curves, unknown = (mark.runs[0] for mark in marks if isinstance(mark, Lines))
    assert len(curves) == 3
    for curve in curves:
        (least, repeating), *between, (most, varied) = curve
        assert len(between) >= 3
        assert most > 3 * least
        assert varied < repeating / 3
    assert {x for x, _ in unknown} == {comparison.rows[-1].padding}
    dots = [(mark.x, mark.y) for mark in marks if isinstance(mark, Dot) and mark.label]
    assert dots == [(row.padding, row.repeat_rate) for row in comparison.rows[:-1]]


@pytest.mark.parametrize("high", [1e-7, 0.3, 1, 14.9, 7520, 66_816, 3e6, 1e8, 1e30])
def test_ticks_are_few_short_and_distinct(high):
    texts = list(Axis.linear("", 0, high).ticks.values())
    assert 2 <= len(set(texts)) == len(texts) <= 5
    assert max(map(len, texts)) <= 7


def test_the_plot_draws_every_chart_of_the_page(comparison):
    need("matplotlib")
    sheet = comparison.plot()
    assert len(sheet.axes) == comparison.to_html().count("<figure>") == 20
    heights = comparison._figure("lengths").charts[0].marks[0].heights
    assert sheet.axes[0].patches[0].get_data().values.tolist() == heights.tolist()


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")])
def test_formats(comparison, tmp_path, name, start):
    need("matplotlib")
    comparison.plot(tmp_path / name, "lengths")
    assert [path.read_bytes()[:4] for path in tmp_path.iterdir()] == [start]


def test_names_stay_text_in_a_plot(comparison, tmp_path):
    with need("matplotlib").rc_context({"svg.fonttype": "none"}):
        comparison.plot(tmp_path / "a.svg", ["tradeoff"])
    assert "_$a_$ <b>" in "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


def test_an_unknown_figure_is_refused(comparison):
    need("matplotlib")
    with pytest.raises(ValueError, match="lengths, batches, tradeoff"):
        comparison.plot(figures="pie")


def test_each_steps_mean_length_is_drawn(lengths):
    comparison = compare(lengths, "sorted", batch_size=10, world_size=2, accumulate=3, epochs=1)
    (run,) = comparison._figure("steps").charts[0].marks[0].runs
    assert [y for _, y in run[::2]] == pytest.approx(np.sort(lengths).reshape(10, 60).mean(axis=1))
    assert "Optimiser steps" in comparison.to_html()
