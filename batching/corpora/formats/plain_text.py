"""Plain text: a line is an item, measured in words or characters."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from more_itertools import ilen, rstrip

from ..errors import CorpusError
from ..part import POSITION, Part
from ..source import Source

_NO_WORD = re.compile(r"[\d_=/\\{}]|[a-z][.,;:(][a-z]")


def _words(text: str) -> int:
    # Split at once, a huge line would take 25 times its size.
    return len(text.split()) if len(text) < 1 << 20 else ilen(re.finditer(r"\S+", text))


COUNTERS: dict[str, Callable[[str], int]] = {"words": _words, "characters": len}


def detect(source: Source) -> bool:
    """Prose, or any text whose words or characters the user asks for."""
    return bool(source.head) and (source.options.unit in COUNTERS or not why_not_prose(source))


def why_not_prose(source: Source) -> str | None:
    """What the text seems to be instead, and the options that read it as that."""
    rows = [line.split() for line in source.head]
    if source.mostly(lambda line: "\t" in line or line.count("|") > line.count(" | ")):
        cells = re.split(r"[\t|]", max(source.head, key=len))
        column = 1 + cells.index(max(cells, key=lambda cell: cell.count(" ")))
        return f"a table without a header; --column {column} --unit words counts its text"
    if source.mostly(lambda line: len(line.split()) == 1):
        return "names, or text without spaces; --unit characters measures each line"
    if source.mostly(re.compile(r"\d+\s+\d+\s+\D").match):
        return "labels with times; --format htk takes those in 100 ns, --format timit in samples"
    # In prose no place in the line always holds a number or a path, and lines differ in length.
    places = Counter(i for row in rows for i, word in enumerate(row[:6]) if _NO_WORD.search(word))
    fixed = [i for i, count in places.items() if count > max(1, 0.8 * len(rows))]
    if fixed == [0] and len({row[0] for row in rows}) == len(rows):
        return "ids, each followed by a text; --format kaldi counts the words after the id"
    widths = Counter(map(len, rows))
    if fixed or max(widths.values()) > max(8, 0.9 * len(rows)):
        return "columns of an unknown format; a header that names one `duration` makes it a table"
    words = [word for row in rows for word in row if re.search(r"\w", word)]
    if 3 * sum(bool(_NO_WORD.search(word)) for word in words) >= len(words):
        return "numbers, markup or code"
    return None


def read(source: Source, part: Part) -> None:
    """The id is the line's number. Inner empty lines stay, to keep parallel files in step."""
    part.format, part.column, part.first_number = "plain text", "its lines", 1
    count = counter(source.path, part)
    lines = rstrip(source.text.lines(blank=True), lambda row: not row[1].strip())
    part.collect(source.path, lines, lambda line: (POSITION, float(count(line)), line, None, None))


def counter(path: Path, part: Part) -> Callable[[str], int]:
    """What measures a text in the unit that the user chose."""
    part.unit = part.option("unit") or "words"
    if part.unit not in COUNTERS:
        raise CorpusError(
            f"{path}: read as {part.format}, which takes --unit words or --unit characters"
        )
    return COUNTERS[part.unit]
