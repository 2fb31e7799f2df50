"""Plain text: a line is an item, measured in words or characters."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import CorpusError
from ..part import Part
from ..source import Source

COUNTERS: dict[str, Callable[[str], int]] = {
    "words": lambda text: len(text.split()),
    "characters": len,
}


def detect(source: Source) -> bool:
    """Any text that is nothing else."""
    return bool(source.head)


def read(source: Source, part: Part) -> None:
    """The id is the line's number. Empty lines stay, so that parallel files stay in step."""
    part.format, part.column, part.first_number = "plain text", "its lines", 1
    count = counter(source, part)
    lines = source.text.lines(blank=True)
    part.collect(source.path, lines, lambda line: (None, float(count(line)), line, None, None))


def counter(source: Source, part: Part) -> Callable[[str], int]:
    """What measures a text in the unit that the user chose."""
    part.unit = part.option("unit") or "words"
    if part.unit not in COUNTERS:
        raise CorpusError(
            f"{source.path}: read as {part.format}, for which --unit is words or characters; "
            "--format names another format"
        )
    return COUNTERS[part.unit]
