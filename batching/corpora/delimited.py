"""CSV and its kin: finding the delimiter and the header, and splitting rows."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from more_itertools import peekable, side_effect

from .columns import is_audio_name, is_known, normal
from .errors import BadRow, CorpusError
from .numbers import is_number
from .records import Records, Rows
from .text import TextFile

DELIMITERS = ("\t", ";", ",", "|", " ")
# Common Voice and fairseq write quotes as they are, balanced or not.
_LITERAL_QUOTES = {"client_id", "n_frames", "src_n_frames"}
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_CELL_LINES = 200  # the most that a quoted cell may span
_MOST_CELLS = 1 << 20  # a longer row is not split further, which would only fill the memory
Lines = Iterable[tuple[int, str]]


def read_delimited(file: TextFile, wanted: list[str], surely: bool) -> Records | None:
    """The file as a table, or None if it is none.

    ``wanted`` are columns that the user named. Unless the file is ``surely`` a table, it must look
    the part: prose has commas too.
    """
    head = [(number, line) for number, line in islice(file.lines(), 60) if len(line) < 1 << 20]
    head = [(number, line) for number, line in head if not re.fullmatch(r'"?sep=."?\s*', line)]
    tables = {mark: _cells(head, mark) for mark in DELIMITERS}
    layout = _known_header(tables, {normal(name) for name in wanted if not name.isdigit()}, surely)
    numbered = any(name.isdigit() for name in wanted)
    layout = layout or (_any_header(tables, numbered) if surely else None)
    if layout is None:
        return None
    delimiter, top, names = layout
    headed = not all(name.isdigit() for name in names)
    for name, count in Counter(map(normal, names)).items():
        if count > 1 and (is_known(name) or name in map(normal, wanted)):
            raise CorpusError(f"{file.path}, line {top}: {count} columns are named {name!r}")
    literal = delimiter == "|" and not headed
    if delimiter == "\t" and _LITERAL_QUOTES.intersection(names):
        literal = '"' not in dict(head)[top]
    # `batching lengths` quotes an id only to protect it, so nothing inside is to be tidied.
    exact = delimiter == "\t" and names == ["id", "length"]
    width = len(names)
    needed = max(i + 1 for i, name in enumerate(names) if name)

    def rows() -> Rows:
        lines = (row for row in file.lines(blank=True) if row[0] > top)
        for number, cells in _split(lines, delimiter, width, literal, exact):
            if isinstance(cells, BadRow):
                yield number, cells
            elif len(cells) >= needed and not any(cells[needed:]):
                if cells != names or not headed:  # files joined with `cat` repeat the header
                    yield number, dict(zip(names[:needed], cells, strict=False))
            elif not cells[0].startswith(("# ", "```")):
                yield number, BadRow(f"the table has {needed} columns, but this row {len(cells)}")

    kind = {"\t": "TSV", ",": "CSV", ";": "CSV"}.get(delimiter, "text")
    above = [line for number, line in head if number <= top - headed]
    title = above[-1].strip(f' "{delimiter}') if above else ""
    return Records(kind, rows, delimiter, headed, names[:needed], title)


Table = list[tuple[int, list[str]]]
Layout = tuple[str, int, list[str]]  # the delimiter, the line after which data starts, the names


def _cells(head: Lines, delimiter: str) -> Table:
    return [(n, cells) for n, cells in _split(head, delimiter) if isinstance(cells, list)]


def _known_header(tables: dict[str, Table], wanted: set[str], surely: bool) -> Layout | None:
    """The row with the most familiar names, so that a title is not taken for the header."""
    best, best_score = None, (0, False, False, 0, 0)
    for delimiter, table in tables.items():
        for i, (number, cells) in enumerate(table[:25]):
            below = [row for _, row in table[i + 1 : i + 9]]
            fits = 2 * sum(len(row) == len(cells) for row in below) > len(below)
            numeric = any(map(_has_number, below))
            names = {normal(cell) for cell in cells[:500] if 0 < len(cell) < 200}
            known = sum(is_known(name) or name in wanted for name in names)
            if len(names) == 1:
                plausible = any(is_number(row[0]) for row in below) and (fits or surely)
                plausible = plausible and (len(cells) > 1 or delimiter == "\t")
            elif surely and delimiter != " ":
                plausible = fits or 2 * known >= len(names)
            else:
                plausible = fits and (numeric or (known > 1 and delimiter != " "))
            score = (known, delimiter != " ", fits, len(names), len(cells))
            if plausible and known and score > best_score and not any(map(is_number, cells[:2])):
                best, best_score = (delimiter, number, cells), score
            if fits and len(cells) > 1 and _has_number(cells):
                break  # data has begun
    return best


def _any_header(tables: dict[str, Table], numbered: bool) -> Layout | None:
    """A header of unfamiliar names, or none at all: the columns are then numbered from 1."""
    best, best_score = next((("\t", n, cells) for n, cells in tables["\t"]), None), (0, 0)
    for delimiter in ("\t", "|", ";", " ", ","):  # of equals, the one least likely inside a cell
        table = tables[delimiter]
        widths = [max(i + 1 for i, cell in enumerate(row) if cell) for _, row in table]
        width = max(widths, key=lambda one: (one > 1, widths.count(one), one), default=0)
        rows = [row for row, own in zip(table, widths, strict=True) if own == width]
        if width < 2 or 2 * len(rows) <= len(table) - table.index(rows[0]):
            continue
        if delimiter == " " and rows[0][1][0].endswith(","):
            continue
        score = (sum(_has_number(cells) for _, cells in rows), len(rows))
        if score > best_score:
            number, cells = rows[0]
            best, best_score = (delimiter, number, cells), score
            is_data = any(is_audio_name(cell) or cell.count(" ") > 4 for cell in cells)
            if numbered or delimiter == "|" or is_data or _has_number(cells):
                best = delimiter, number - 1, [str(i + 1) for i in range(width)]
            if delimiter in "\t|":
                break
    return best


def _has_number(cells: list[str]) -> bool:
    return any(map(is_number, cells[:50]))


def _split(
    lines: Lines,
    delimiter: str,
    width: int | None = None,
    literal: bool = False,
    exact: bool = False,
) -> Iterator[tuple[int, list[str] | BadRow]]:
    """The stripped cells of each row that has any. With ``exact``, a quoted first one is kept."""
    source = peekable(lines)
    for number, line in source:
        cells = line.split(None if delimiter == " " else delimiter, _MOST_CELLS)
        kept = exact and line.startswith('"')
        if '"' in line and not literal:
            unfinished = kept and not is_number(cells[-1].strip())
            if delimiter == "\t" and not unfinished and _is_whole(cells, width, source):
                cells = [_unquoted(cell.strip()) for cell in cells]
            else:
                try:
                    cells = _quoted_row(line, source, delimiter)
                except BadRow as error:
                    yield number, error
                    continue
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield number, [cells[0], *stripped[1:]] if kept else stripped


def _quoted_row(line: str, source: peekable[tuple[int, str]], delimiter: str) -> list[str]:
    """A row's cells. Lines that a quote took but did not close go back to the source."""
    taken: list[tuple[int, str]] = []
    rows = chain([(0, line)], side_effect(taken.append, source))
    lines = (text + "\n" for _, text in rows)
    try:
        cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        source.prepend(*taken)
        if (tight := re.sub(rf'" +(?=[{delimiter}]|$)', '"', line)) != line:  # aligned columns
            return _quoted_row(tight, source, delimiter)
        flaw = "too long" if "limit" in str(error) else "not closed properly"
        raise BadRow(f"a quoted cell is {flaw} ({error})") from None
    if len(taken) > _CELL_LINES:
        raise BadRow(f"a cell runs to line {taken[-1][0]}, over the limit of {_CELL_LINES} lines")
    return cells


def _is_whole(cells: list[str], width: int | None, below: peekable[tuple[int, str]]) -> bool:
    """Whether splitting at tabs gave a row. If so, a stray quote must not join it to the next."""
    if not any(cell.startswith('"') and cell.count('"') % 2 for cell in cells):
        return True
    if len(cells) < 2 or len(cells) != (width or len(cells)):
        return False
    following = next((line for _, line in below[:_CELL_LINES] if line), None)
    return not following or following.count("\t") == len(cells) - 1


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
