"""Plain text: a line is an item, measured in words or characters."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..errors import CorpusError
from ..part import POSITION, Part
from ..source import Source

COUNTERS: dict[str, Callable[[str], int]] = {
    "words": lambda text: len(text.split()),
    "characters": len,
}


def detect(source: Source) -> bool:
    """Any text that is nothing else."""
    return bool(source.head)


def read(source: Source, part: Part) -> None:
    """The id is the line's number. Inner empty lines stay, to keep parallel files in step."""
    part.format, part.column, part.first_number = "plain text", "its lines", 1
    count = counter(source, part)
    lines = _up_to_the_last_word(source.text.lines(blank=True))
    part.collect(source.path, lines, lambda line: (POSITION, float(count(line)), line, None, None))


def _up_to_the_last_word(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    held = []
    for row in lines:
        held.append(row)
        if row[1].strip():
            yield from held
            held.clear()


def counter(source: Source, part: Part) -> Callable[[str], int]:
    """What measures a text in the unit that the user chose."""
    part.unit = part.option("unit") or "words"
    if part.unit not in COUNTERS:
        raise CorpusError(
            f"{source.path}: read as {part.format}, for which --unit is words or characters; "
            "--format names another format"
        )
    return COUNTERS[part.unit]
