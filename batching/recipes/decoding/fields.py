"""The lines of a lexicon or a language model, cut into fields."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..._text import numbered_lines

MAX_LINE = 1 << 16  # characters


def numbered_fields(path: Path, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """Each line that is not blank. Only spaces and tabs part fields, so a word may hold others."""
    for number, line in numbered_lines(path, encoding=encoding, max_line=MAX_LINE):
        fields = line.replace("\t", " ").split(" ")
        yield number, list(filter(None, fields))
