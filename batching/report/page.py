"""The table and the figures as HTML: one page with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from .._version import __version__
from .marks import COLOURS, Figure
from .svg import figure_html
from .table import Table

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def notebook_html(table: Table) -> str:
    """The table with its notes, in the notebook's own style."""
    parts = [_lines([*table.source, table.setting]), _table(table), _notes(table), _advice(table)]
    # MathJax would take the text between two dollar signs in a file's name for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def page_html(table: Table, figures: Sequence[Figure]) -> str:
    """The whole report."""
    light, dark = (
        "".join(f"--{role}:{pair[theme]};" for role, pair in COLOURS.items()) for theme in (0, 1)
    )
    codes = "".join(
        f"<dt>{escape(name)}</dt><dd><code>{escape(code)}</code></dd>\n"
        for name, code in zip(table.columns[0].cells, table.codes, strict=True)
        if code
    )
    python = f"<section><h2>In Python</h2>\n<dl>\n{codes}</dl></section>" if codes else ""
    sections = "\n".join(map(figure_html, figures))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{escape(table.title)}</title>
<style>
:root {{{light}}}
@media screen and (prefers-color-scheme: dark) {{ :root {{{dark}}} }}
{Path(__file__).with_name("page.css").read_text(encoding="utf-8")}</style>
</head>
<body>
<main>
<h1>{escape(table.title)}</h1>
{_lines([*table.source, table.setting])}
<div class="scroll" tabindex="0" role="region" aria-label="The comparison">{_table(table)}</div>
{_advice(table)}
{_notes(table)}
{sections}
{python}
</main>
<footer>Made by batching {escape(__version__)}.</footer>
</body>
</html>
"""


def _lines(lines: Iterable[str]) -> str:
    return f"<p>{'<br>'.join(escape(line.strip()) for line in lines)}</p>"


def _table(table: Table) -> str:
    headings = [escape(column.heading) for column in table.columns]
    rows = []
    for place, cells in enumerate(zip(*(column.cells for column in table.columns), strict=True)):
        name, *figures = map(escape, cells)
        start, star = (
            ('<tr class="suggested">', "&nbsp;*") if place == table.marked else ("<tr>", "")
        )
        data = "".join(
            f'<td data-heading="{heading}">{figure}</td>'
            for heading, figure in zip(headings[1:], figures, strict=True)
        )
        rows.append(f'{start}<th scope="row">{name}{star}</th>{data}</tr>\n')
    head = "".join(f'<th scope="col">{heading}</th>' for heading in headings)
    return f"<table><thead><tr>{head}</tr></thead>\n<tbody>\n{''.join(rows)}</tbody></table>"


def _notes(table: Table) -> str:
    items = "".join(f"<li>{escape(note)}</li>" for note in [*table.meanings, *table.notes])
    return f'<ul class="notes">{items}</ul>'


def _advice(table: Table) -> str:
    if table.marked is None:
        return ""
    return f"<p>* {escape(table.advice)}<br><code>{escape(table.codes[table.marked])}</code></p>"
