"""FASTA, and the ``.fai`` index that samtools writes for FASTA and FASTQ."""

import re
from collections.abc import Iterator

from ..errors import BadRow, shown
from ..part import Item, Part
from ..source import Source

_RESIDUES = re.compile(r"[A-Za-z*.-]+")
_INDEXED = re.compile(r"([^\t]+)\t(\d+)(\t\d+){3,4}")


def detect(source: Source) -> bool:
    """Headers with letters below them, or an index by its name."""
    lines = [line for line in source.head if not line.startswith((";", "#"))]
    body = [bool(_RESIDUES.fullmatch(line)) for line in lines if not line.startswith(">")]
    return source.suffix == ".fai" or (2 * sum(body) > len(body) and lines[0].startswith(">"))


def read(source: Source, part: Part) -> None:
    """The id is the header's first word. An index beside the file is used unless it is older."""
    part.format, part.column, part.unit = "FASTA", "its sequences", "characters"
    index = source if source.suffix == ".fai" else source.child(f"{source.path.name}.fai")
    if index and index.path.stat().st_mtime >= source.path.stat().st_mtime:
        part.column = f"the index {index.path.name}"
        part.collect(index.path, index.text.lines(), _indexed)
    else:
        part.collect(source.path, _sequences(source), lambda item: item)


def _indexed(line: str) -> Item:
    if not (match := _INDEXED.fullmatch(line.strip())):
        raise BadRow(f"{shown(line)} is not a name followed by a length and offsets")
    return match[1], match[2], None, None, None


def _sequences(source: Source) -> Iterator[tuple[int, Item | BadRow]]:
    first, name, length, flaw = 0, "", 0, None
    for number, line in source.text.lines():
        line = line.strip()
        if line.startswith(">"):
            if first:
                yield first, flaw or (name, length, None, None, None)
            first, name, length, flaw = number, (line[1:].split() or [""])[0], 0, None
        elif not line.startswith((";", "#")):
            first, length = first or number, length + len(line) - line.count(" ")
            if not _RESIDUES.fullmatch(line.replace(" ", "")):
                flaw = flaw or BadRow(f"line {number} of this sequence holds more than letters")
    if first:
        yield first, flaw or (name, length, None, None, None)
