"""Finding a table's delimiter and header from its first rows."""

import re
from collections import Counter
from typing import NamedTuple

from .columns import TEXTS, is_audio_name, is_known, normal
from .numbers import is_number

Table = list[tuple[int, list[str]]]  # the first rows under one delimiter, with their lines
_MOST_LEADING = 12  # columns that may stand before a text that takes the rest of the line


class Layout(NamedTuple):
    """How a table is written."""

    delimiter: str
    top: int  # the line after which the data starts
    names: list[str]


class _Guess(NamedTuple):
    layout: Layout
    data_rows: int  # those with a number or an audio file
    rows: int


def known_header(tables: dict[str, Table], wanted: set[str], surely: bool) -> Layout | None:
    """The row with the most familiar names, so that a title is not taken for the header."""
    best, best_score = None, (0, False, False, 0, 0)
    for delimiter, table in tables.items():
        for i, (number, cells) in enumerate(table[:25]):
            below = [row for _, row in table[i + 1 : i + 9]]
            names = {normal(cell) for cell in cells[:500] if 0 < len(cell) < 200}
            known = sum(is_known(name) or name in wanted for name in names)
            if delimiter == " " and known > 1 and normal(cells[-1]) in TEXTS:
                below = [row[: len(cells)] for row in below]  # the text has spaces too
            fits = 2 * sum(len(row) == len(cells) for row in below) > len(below)
            numeric = any(map(_has_number, below))
            if len(names) == 1:
                plausible = any(is_number(row[0]) for row in below) and (fits or surely)
                plausible = plausible and (len(cells) > 1 or delimiter == "\t")
            elif surely and delimiter != " ":
                plausible = fits or 2 * known >= len(names)
            else:
                plausible = fits and (numeric or (known > 1 and delimiter != " "))
            score = (known, delimiter != " ", fits, len(names), len(cells))
            if plausible and known and score > best_score and not any(map(is_number, cells[:2])):
                best, best_score = Layout(delimiter, number, cells), score
            if fits and len(cells) > 1 and _has_number(cells):
                break  # data has begun
    return best


def any_header(tables: dict[str, Table], numbered: bool) -> Layout | None:
    """A header of unfamiliar names, or none at all: the columns are then numbered from 1."""
    # Of equals, the delimiter that is least likely inside a cell comes first.
    guesses = {mark: _guess(mark, tables[mark], numbered) for mark in ("\t", "|", ";", " ", ",")}
    found = [guess for guess in guesses.values() if guess]
    if not found:
        return next((Layout("\t", number, cells) for number, cells in tables["\t"]), None)
    for layout, _, rows in found:  # a header that fits every row leaves no doubt
        is_header = len(layout.names) > 2 and layout.names[0] != "1" and layout.delimiter != " "
        if is_header and rows == len(tables[layout.delimiter]):
            return layout
    best = max(found, key=lambda guess: (guess.data_rows, guess.rows))

    # A tab or a bar is seldom part of a text, so it wins, unless it occurs in only some rows.
    # Spaces split a title too, and must split clearly more.
    rival_rows = best.data_rows / 2 if best.layout.delimiter == " " else best.data_rows
    sure = (guess for guess in found if guess.layout.delimiter in "\t|")
    return next((guess for guess in sure if guess.rows >= rival_rows), best).layout


def _guess(delimiter: str, table: Table, numbered: bool) -> _Guess | None:
    """The layout under one delimiter, if that gives most rows the same width."""
    filled = [_filled(cells) for _, cells in table]
    widths = list(map(len, filled))
    if (text := rest_column(filled, delimiter)) is not None:
        widths = [min(width, text + 1) for width in widths]
    width = max(widths, key=lambda one: (one > 1, widths.count(one), one), default=0)
    rows = [row for row, own in zip(table, widths, strict=True) if own == width]
    if width < 2 or 2 * len(rows) <= len(table) - table.index(rows[0]):
        return None
    if text is not None:  # a title may have as many words as a row has cells
        above = (i for i, (_, cells) in enumerate(rows) if _is_typed(cells[text - 1]))
        first_data = next(above, 0)
        headed = first_data > 0 and len(_filled(rows[first_data - 1][1])) == width
        rows = rows[first_data - headed :]
    if _numbers_the_columns([cells for _, cells in rows]):
        rows = rows[1:]
    number, cells = rows[0]
    if delimiter == " " and all(re.search("[,;]", r[0]) and not is_number(r[0]) for _, r in rows):
        return None  # the spaces are inside cells, or follow the true delimiter
    is_data = any(_is_typed(cell) or cell.count(" ") > 4 for cell in cells[:50])
    layout = Layout(delimiter, number, cells)
    if numbered or delimiter == "|" or is_data:
        # A row that names an audio file is no title, even if its other cells are missing.
        first = min([number, *(line for line, row in table if row[1:] and is_audio_name(row[0]))])
        layout = Layout(delimiter, first - 1, [str(i + 1) for i in range(width)])
    # To spaces, `a,1,b.wav` is one cell that names an audio file.
    is_datum = is_number if delimiter == " " else _is_typed
    return _Guess(layout, sum(any(map(is_datum, cells[:50])) for _, cells in rows), len(rows))


def _numbers_the_columns(rows: list[list[str]]) -> bool:
    """Whether the first row is pandas' ``0,1,2`` for unnamed columns. Its index has no name."""
    first, *below = rows
    cells = first if first[0] else first[1:]
    if not below or cells != [str(i) for i in range(len(cells))]:
        return False
    return not first[0] or not any(all(map(is_number, _filled(row))) for row in below)


def rest_column(rows: list[list[str]], delimiter: str) -> int | None:
    """The index of a text that takes the rest of the line, delimiters included.

    It follows the last column of numbers or audio files, in rows whose widths vary.
    """
    rows = [_filled(row) for row in rows if any(map(_is_typed, row[:_MOST_LEADING]))]
    widths = list(map(len, rows))
    odd = len(rows) - max(map(widths.count, widths), default=0)
    # A few odd rows are mistakes, except where the delimiter is a space.
    if odd == 0 or (delimiter != " " and 3 * odd < len(rows)):
        return None
    counts = Counter(i for row in rows for i, c in enumerate(row[:_MOST_LEADING]) if _is_typed(c))
    typed = sorted(i for i, count in counts.items() if count > 0.8 * len(rows))
    if not typed:
        return None
    text = typed[-1] + 1
    with_text = sum(text < len(row) and not is_number(row[text]) for row in rows)
    return text if 3 * with_text > 2 * len(rows) else None


def _filled(cells: list[str]) -> list[str]:
    return cells[: max(i + 1 for i, cell in enumerate(cells) if cell)]


def _is_typed(cell: str) -> bool:
    return is_number(cell) or is_audio_name(cell)


def _has_number(cells: list[str]) -> bool:
    return any(map(is_number, cells[:50]))
