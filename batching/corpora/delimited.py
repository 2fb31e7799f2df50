"""CSV and its kin: splitting rows, and naming their cells."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from more_itertools import peekable, side_effect

from .._text import TextFile
from .columns import is_known, normal
from .errors import BadRow, CorpusError
from .layouts import Layout, Table, any_header, known_header, rest_column
from .numbers import is_number
from .records import Records, Rows

DELIMITERS = ("\t", ";", ",", "|", " ")
# Common Voice and fairseq write quotes as they are, balanced or not.
_LITERAL_QUOTES = {"client_id", "n_frames", "src_n_frames"}
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_COMMENTS = ("# ", "```")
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
    wanted = [name.removesuffix(".sum") for name in wanted]
    layout = known_header(tables, {normal(name) for name in wanted if not name.isdigit()}, surely)
    numbered = any(name.isdigit() for name in wanted)
    layout = layout or (any_header(tables, numbered) if surely else None)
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
    fields = names[:needed]

    free = _first_free_column(layout, tables[delimiter])
    if free is not None and delimiter == " ":
        literal = not any(line.startswith('"') for _, line in head)

    def with_rest_joined(cells: list[str]) -> list[str]:
        has_numbers = delimiter != " " and any(map(is_number, cells[free:needed]))
        if has_numbers or len(cells) < needed - 1:
            return cells
        return [*cells[: needed - 1], delimiter.join(cells[needed - 1 :]).rstrip(delimiter)]

    def rows() -> Rows:
        lines = islice(file.lines(blank=True), top, None)
        for number, cells in _split(lines, delimiter, width, literal, exact):
            if isinstance(cells, BadRow):
                yield number, cells
                continue
            if free is not None:
                if cells[0] == "#" or cells[0].startswith(_COMMENTS):
                    continue
                cells = with_rest_joined(cells)
            if len(cells) == needed or (len(cells) > needed and not any(cells[needed:])):
                if cells != names or not headed:  # files joined with `cat` repeat the header
                    yield number, dict(zip(fields, cells, strict=False))
            elif not cells[0].startswith(_COMMENTS):
                yield number, BadRow(f"the table has {needed} columns, but this row {len(cells)}")

    kind = {"\t": "TSV", ",": "CSV", ";": "CSV"}.get(delimiter, "text")
    above = [line for number, line in head if number <= top - headed]
    title = above[-1].strip(f' "{delimiter}') if above else ""
    return Records(kind, rows, delimiter, headed, fields, title)


def _cells(head: Lines, delimiter: str) -> Table:
    rows = list(_split(head, delimiter))
    if delimiter == " " and any(isinstance(cells, BadRow) for _, cells in rows):
        rows = list(_split(head, delimiter, literal=True))  # the quotes are part of a text
    return [(number, cells) for number, cells in rows if isinstance(cells, list)]


def _first_free_column(layout: Layout, table: Table) -> int | None:
    """Where the texts begin, if the last column takes the rest of the line; else None."""
    free = rest_column([cells for number, cells in table if number > layout.top], layout.delimiter)
    if free is None or not any(layout.names[free:]):
        return None
    # Numbers under the name of a text may be decimals that a comma has split off.
    last_typed = layout.names[free - 1]
    is_safe = layout.delimiter != "," or last_typed.isdigit() or is_known(normal(last_typed))
    return free if is_safe else None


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
                cells = [unquoted(cell.strip()) for cell in cells]
            else:
                try:
                    cells = _quoted_row(line, source, delimiter)
                except BadRow as error:
                    yield number, error
                    continue
        stripped = list(map(str.strip, cells))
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


def unquoted(cell: str) -> str:
    """A cell without the quotes that enclose it."""
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
