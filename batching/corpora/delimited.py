"""CSV and its kin: finding the delimiter and the header, and splitting rows."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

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
Lines = Iterable[tuple[int, str]]


def read_delimited(file: TextFile, wanted: Iterable[str], surely: bool) -> Records | None:
    """The file as a table, or None if it is none.

    ``wanted`` are columns that the user named. Unless the file is ``surely`` a table, it must look
    the part: prose has commas too.
    """
    head = [(number, line) for number, line in islice(file.lines(), 60) if len(line) < 1 << 20]
    head = [(number, line) for number, line in head if not re.fullmatch(r'"?sep=."?\s*', line)]
    tables = {mark: _cells(head, mark) for mark in DELIMITERS}
    layout = _known_header(tables, {normal(name) for name in wanted}, surely)
    layout = layout or (_any_header(tables) if surely else None)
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


def _any_header(tables: dict[str, Table]) -> Layout | None:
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
            if delimiter == "|" or _has_number(cells) or any(map(is_audio_name, cells)):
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
    source = iter(lines)
    again: list[tuple[int, str]] = []  # lines that an unclosed quote took, last first
    taken: list[tuple[int, str]] = []

    def continued(first: str) -> Iterator[str]:
        yield first + "\n"
        while len(taken) < _CELL_LINES and (row := again.pop() if again else next(source, None)):
            taken.append(row)
            yield row[1] + "\n"

    def peek() -> str | None:
        """The next line that is not empty: an empty one may lie inside a quoted cell."""
        while len(again) < _CELL_LINES and not any(line for _, line in again):
            if not (row := next(source, None)):
                break
            again.insert(0, row)
        return next((line for _, line in reversed(again) if line), None)

    while row := again.pop() if again else next(source, None):
        number, line = row
        cells = line.split(None if delimiter == " " else delimiter)
        kept = exact and line.startswith('"')
        if '"' in line and not literal:
            unfinished = kept and not is_number(cells[-1].strip())
            if delimiter == "\t" and not unfinished and _is_whole(cells, width, peek()):
                cells = [_unquoted(cell.strip()) for cell in cells]
            else:
                taken.clear()
                parser = csv.reader(
                    continued(line), delimiter=delimiter, skipinitialspace=True, strict=True
                )
                try:
                    cells = next(parser)
                except csv.Error as error:
                    again.extend(reversed(taken))
                    tight = re.sub(rf'" +(?=[{delimiter}]|$)', '"', line)
                    if tight != line:  # spaces after a closing quote, in aligned columns
                        again.append((number, tight))
                        continue
                    yield number, BadRow(f"a quoted cell is not closed properly ({error})")
                    continue
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield number, [cells[0], *stripped[1:]] if kept else stripped


def _is_whole(cells: list[str], width: int | None, following: str | None) -> bool:
    """Whether splitting at tabs gave a row. If so, a stray quote must not join it to the next."""
    if not any(cell.startswith('"') and cell.count('"') % 2 for cell in cells):
        return True
    if len(cells) < 2 or len(cells) != (width or len(cells)):
        return False
    return not following or following.count("\t") == len(cells) - 1


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
