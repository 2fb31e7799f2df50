"""Figures as inline SVG.

Places are percentages and sizes are pixels, so a chart fills any width and its text never shrinks.
"""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

import numpy as np

from .marks import Bars, Chart, Dot, Figure, Lines, Mark, Shape

_GRID = 1000  # units across a path's box


def figure_html(figure: Figure) -> str:
    """A section with the heading, the caption, the legend and the charts."""
    legend = "".join(f"<li>{_key(mark)}{escape(mark.label)}</li>" for mark in figure.legend)
    charts = "\n".join(_chart(chart, figure.title) for chart in figure.charts)
    return (
        f"<section><h2>{escape(figure.title)}</h2><p>{escape(figure.caption)}</p>\n"
        + (f'<ul class="legend">{legend}</ul>\n' if legend else "")
        + f'<div class="charts columns-{figure.columns}">\n{charts}\n</div></section>'
    )


def _chart(chart: Chart, figure_title: str) -> str:
    parts = []
    for value, text in chart.y.ticks.items():
        y = f"{1 - chart.y.place(value):.2%}"
        parts.append(f'<line x2="100%" y1="{y}" y2="{y}"/>')
        parts.append(f'<text x="-6" y="{y}" dy="4" text-anchor="end">{escape(text)}</text>')
    for value, text in chart.x.ticks.items():
        x = f"{chart.x.place(value):.2%}"
        parts.append(f'<line x1="{x}" x2="{x}" y2="100%"/>')
        parts.append(f'<text x="{x}" y="100%" dy="16" text-anchor="middle">{escape(text)}</text>')
    parts += [_mark(mark, chart) for mark in chart.marks]
    title = f"<figcaption>{escape(chart.title)}</figcaption>" if chart.title else ""
    name = f"{chart.title or figure_title}: {chart.y.label} against {chart.x.label}"
    return (
        f'<figure>{title}<span class="y">{escape(chart.y.label)}</span>'
        f'<svg width="100%" height="{chart.height}" role="img" aria-label="{escape(name)}">'
        f'{"".join(parts)}</svg><span class="x">{escape(chart.x.label)}</span></figure>'
    )


def _mark(mark: Mark, chart: Chart) -> str:
    if isinstance(mark, Dot):
        place = f'x="{chart.x.place(mark.x):.2%}" y="{1 - chart.y.place(mark.y):.2%}"'
        shape = _shape(mark.shape, mark.radius, mark.colour)
        return f"<svg {place}><g><title>{escape(mark.tip)}</title>{shape}</g></svg>"
    if isinstance(mark, Bars):
        x, y = np.repeat(mark.edges, 2), [0, *np.repeat(mark.heights, 2), 0]
        path = f'd="{_path(chart, zip(x, y, strict=True))}Z" fill="var(--{mark.colour})"'
    else:
        runs = "".join(_path(chart, run) for run in mark.runs if run)
        path = f'd="{runs}" fill="none" {_stroke(mark)} vector-effect="non-scaling-stroke"'
    return f'<svg viewBox="0 0 {_GRID} {_GRID}" preserveAspectRatio="none"><path {path}/></svg>'


def _path(chart: Chart, points: Iterable[tuple[float, float]]) -> str:
    x, y = np.transpose(list(points))
    places = zip(chart.x.place(x) * _GRID, (1 - chart.y.place(y)) * _GRID, strict=True)
    return "M" + " ".join(f"{across:.4g},{down:.0f}" for across, down in places)


def _stroke(lines: Lines) -> str:
    return f'stroke="var(--{lines.colour})" stroke-width="{lines.width}"'


def _shape(shape: Shape, radius: float, colour: str) -> str:
    points = " ".join(f"{x * radius:.1f},{-y * radius:.1f}" for x, y in shape)
    return f'<polygon points="{points}" fill="var(--{colour})" stroke="var(--ground)"/>'


def _key(mark: Mark) -> str:
    if isinstance(mark, Dot):
        drawn = _shape(mark.shape, mark.radius, mark.colour)
    elif isinstance(mark, Bars):
        drawn = f'<path d="M-7-7H7V7H-7Z" fill="var(--{mark.colour})"/>'
    else:
        drawn = f'<path d="M-9 0H9" {_stroke(mark)}/>'
    return f'<svg width="18" height="18" viewBox="-9 -9 18 18" aria-hidden="true">{drawn}</svg>'
