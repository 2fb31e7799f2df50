"""A list of numbers: one a line, or all on one line."""

import re
from collections.abc import Iterable
from itertools import islice, takewhile

from ..errors import CorpusError, shown
from ..numbers import decimal_mark, is_number, to_length
from ..options import UNSTATED
from ..part import POSITION, Part
from ..source import Source

_WORD = re.compile(r"[^\W\d]{3}")


def detect(source: Source) -> bool:
    """Mostly numbers, and no header: a header makes it a table."""
    if len(source.head) == 1:
        return all(map(is_number, islice(_in_line(source.head[0]), 100)))
    if not source.mostly(_is_value):
        return False
    return _is_value(source.head[0]) or not source.has_header


def read(source: Source, part: Part) -> None:
    """The ids are the positions, from 0."""
    part.format, part.column, part.unit = "list of numbers", "its values", UNSTATED
    rows = ((number, _bare(line)) for number, line in source.text.lines())
    values = [_bare(line) for line in source.head]
    if len(source.head) == 1:
        rows = ((number, value) for number, line in rows for value in _in_line(line))
        values = list(_in_line(source.head[0]))
    mark = part.options.decimal or decimal_mark(values)
    pairs = [line.split(",")[0] for line in source.head if re.fullmatch(r"\d+,\d+", line)]
    if source.suffix == ".csv" and len(set(pairs)) == len(values) and not part.options.decimal:
        raise CorpusError(
            f"{source.path}: {values[0]!r} may be one number, or an id and a length; "
            "--decimal , or --format table settles it"
        )
    for title in takewhile(lambda line: _WORD.search(line) and not _is_value(line), values[:-1]):
        part.note(f"taken for a title: {shown(title)}")
        next(rows)
    rows = (row for row in rows if row[1] and not row[1].startswith("# "))
    part.collect(
        source.path, rows, lambda value: (POSITION, to_length(value, mark), None, None, None)
    )


def _bare(line: str) -> str:
    return line.strip().rstrip(",;").strip('"')


def _is_value(line: str) -> bool:
    if _bare(line).lower() in ("nan", "inf", "-inf", "n/a", "na", "none", "null"):
        return True  # a bad one
    # "17 250" is an id and a length sooner than seventeen thousand.
    return is_number(_bare(line)) and not re.search(r"\d \d", line)


def _in_line(line: str) -> Iterable[str]:
    if is_number(line) and " " not in line:
        return [line]
    gap = r"\s*;\s*|,?\s+" if re.search(r"[;\s]", line) else ","
    # One at a time: a list of them all would take many times the line's memory.
    return (found[1] for found in re.finditer(rf"(?!$)(.*?)(?:{gap}|$)", line.strip(" ,;")))
