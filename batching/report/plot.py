"""Figures through matplotlib, for papers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._files import atomic_path
from .marks import COLOURS, Bars, Chart, Dot, Figure, Mark

FORMATS = (".png", ".svg", ".pdf")
_WIDTH = 7.0  # inches: two columns of a paper
_POINT = 72 / 96  # of a pixel
_LEGEND_COLUMNS = 3
_STYLE: Any = {
    "font.size": 8,
    "text.parse_math": False,  # a file may be called $a_$b
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "batching",
}


def check(path: str | os.PathLike[str] | None) -> None:
    """Refuse, before any work is done, what could not be written."""
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise ValueError(f"{path}: a plot's name must end in {', '.join(FORMATS)}")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ImportError(
            "plots need matplotlib, which the extra 'plot' installs: pip install \".[plot]\"; "
            "the HTML report needs nothing more"
        ) from None


def draw(figures: Sequence[Figure], path: str | os.PathLike[str] | None) -> Any:
    """One matplotlib figure with all of them, one below the other; saved if a path is given."""
    import matplotlib.figure

    with matplotlib.rc_context(_STYLE):
        heights = [_height(figure) for figure in figures]
        sheet = matplotlib.figure.Figure((_WIDTH, sum(heights)), layout="constrained")
        parts = sheet.subfigures(len(figures), squeeze=False, height_ratios=heights)
        for figure, part in zip(figures, parts.flat, strict=True):
            _figure(figure, part)
        if path is not None:
            with atomic_path(path) as scratch:
                sheet.savefig(scratch, dpi=200, format=scratch.suffix[1:].lower())
    return sheet


def _height(figure: Figure) -> float:
    legend_rows = -(-len(figure.legend) // _LEGEND_COLUMNS)
    charts = sum(chart.height / 110 + 0.55 for chart in figure.charts[:: figure.columns])
    return charts + 0.25 + 0.2 * legend_rows


def _figure(figure: Figure, part: Any) -> None:
    part.suptitle(figure.title, fontweight="bold")
    grid = part.subplots(len(figure.charts) // figure.columns, figure.columns, squeeze=False)
    handles: dict[str, Any] = {}
    for chart, axes in zip(figure.charts, grid.flat, strict=True):
        _frame(chart, axes)
        handles |= {mark.label: _mark(mark, chart, axes) for mark in chart.marks}
    if labels := [mark.label for mark in figure.legend]:
        part.legend(
            [handles[label] for label in labels],
            [f" {_cut(label)}" for label in labels],  # matplotlib hides those that start with _
            loc="outside lower center",
            ncols=_LEGEND_COLUMNS,
            frameon=False,
        )


def _frame(chart: Chart, axes: Any) -> None:
    axes.set_title(_cut(chart.title, 50), loc="left", fontsize="medium")
    for name, axis in ("x", chart.x), ("y", chart.y):
        scale = "log" if axis.log else "linear"
        axes.set(**{f"{name}scale": scale, f"{name}label": axis.label})
        getattr(axes, f"set_{name}ticks")(list(axis.ticks), list(axis.ticks.values()))
        getattr(axes, f"set_{name}lim")(axis.low, axis.high)
    axes.minorticks_off()
    axes.set_axisbelow(True)
    axes.grid(color=COLOURS["grid"][0], linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)


def _mark(mark: Mark, chart: Chart, axes: Any) -> Any:
    colour = COLOURS[mark.colour][0]
    if isinstance(mark, Bars):
        return axes.stairs(mark.heights, mark.edges, fill=True, color=colour, linewidth=0)
    if isinstance(mark, Dot):
        points = [(mark.x, mark.y)]
        style = {
            "marker": [*mark.shape, mark.shape[0]],
            "markersize": 2 * mark.radius * np.abs(mark.shape).max() * _POINT,
            "markeredgecolor": COLOURS["ground"][0],
            "markeredgewidth": 0.5,
            "linestyle": "",
            "clip_on": False,
        }
    else:
        points = [point for run in mark.runs for point in (*run, (np.nan, np.nan))]
        style = {"linewidth": mark.width * _POINT}
    x, y = np.reshape(points, (-1, 2)).T
    return axes.plot(chart.x.clip(x), chart.y.clip(y), color=colour, **style)[0]


def _cut(text: str, most: int = 36) -> str:
    """Without its middle, if it would squeeze the charts."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"
