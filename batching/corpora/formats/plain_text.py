"""Plain text: a line is an item, measured in words or characters."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from more_itertools import ilen, rstrip

from ..errors import CorpusError
from ..part import POSITION, Item, Part
from ..source import Source
from .unread import why_not_prose


def _words(text: str) -> int:
    # Split at once, a huge line would take 25 times its size.
    return len(text.split()) if len(text) < 1 << 20 else ilen(re.finditer(r"\S+", text))


COUNTERS: dict[str, Callable[[str], int]] = {"words": _words, "characters": len}


def detect(source: Source) -> bool:
    """Prose, or any text whose words or characters the user asks for."""
    return bool(source.head) and (source.options.unit in COUNTERS or not why_not_prose(source))


def read(source: Source, part: Part) -> None:
    """The id is the line's number. Inner empty lines stay, to keep parallel files in step."""
    part.format, part.column, part.first_number = "plain text", "its lines", 1
    count = counter(source.path, part)

    def convert(line: str) -> Item:
        text = line.rstrip("\r")
        return POSITION, float(count(text)), text, None, None

    # A stray carriage return inside a line must not put parallel files out of step either.
    is_one_line = ilen(islice(source.text.lines(universal=False), 2)) < 2
    lines = source.text.lines(blank=True, universal=is_one_line)
    part.collect(source.path, rstrip(lines, lambda row: not row[1].strip()), convert)


def counter(path: Path, part: Part) -> Callable[[str], int]:
    """What measures a text in the unit that the user chose."""
    part.unit = part.option("unit") or "words"
    if part.unit not in COUNTERS:
        raise CorpusError(f"{path}: a text is measured with --unit words or --unit characters")
    return COUNTERS[part.unit]
