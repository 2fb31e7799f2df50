"""A list of numbers: one a line, or all on one line."""

from __future__ import annotations

import re

from ..errors import CorpusError
from ..numbers import decimal_mark, is_number, to_length
from ..options import UNSTATED
from ..part import POSITION, Part
from ..source import Source


def detect(source: Source) -> bool:
    """Mostly numbers, and no header: a header makes it a table."""
    if len(source.head) == 1:
        return all(map(is_number, _in_line(source.head[0])[:100]))
    if not source.mostly(_is_value):
        return False
    return _is_value(source.head[0]) or not source.has_header


def read(source: Source, part: Part) -> None:
    """The ids are the positions, from 0."""
    part.format, part.column, part.unit = "list of numbers", "its values", UNSTATED
    rows = ((number, line.strip().strip('"')) for number, line in source.text.lines())
    values = [line.strip('"') for line in source.head]
    if len(source.head) == 1:
        rows = ((number, value) for number, line in rows for value in _in_line(line))
        values = _in_line(source.head[0])
    mark = part.options.decimal or decimal_mark(values)
    pairs = [line.split(",")[0] for line in source.head if re.fullmatch(r"\d+,\d+", line)]
    if source.suffix == ".csv" and len(set(pairs)) == len(values) and not part.options.decimal:
        raise CorpusError(
            f"{source.path}: {values[0]!r} may be one number, or an id and a length; "
            "--decimal , or --format table settles it"
        )
    rows = (row for row in rows if not row[1].startswith("# "))
    part.collect(
        source.path, rows, lambda value: (POSITION, to_length(value, mark), None, None, None)
    )


def _is_value(line: str) -> bool:
    # "17 250" is an id and a length sooner than seventeen thousand.
    return is_number(line.strip('"')) and not re.search(r"\d \d", line)


def _in_line(line: str) -> list[str]:
    if is_number(line) and " " not in line:
        return [line]
    return re.split(r"\s*;\s*|,?\s+" if re.search(r"[;\s]", line) else ",", line.strip(" ,;"))
