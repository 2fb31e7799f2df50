"""LJSpeech and its imitators: a ``metadata.csv`` without a header, split by ``|``."""

from __future__ import annotations

from ..columns import is_audio_name
from ..errors import BadRow
from ..numbers import is_number
from ..part import Item, Part
from ..source import Source


def detect(source: Source) -> bool:
    """A name and texts on each line, and no header."""
    file = source.child("metadata.csv") if source.is_folder else source
    if file is None or file.name != "metadata.csv" or file.has_header:
        return False
    return file.mostly(lambda line: "|" in line and not is_number(line.rpartition("|")[2]))


def read(source: Source, part: Part) -> None:
    """The last text of a line is the normalised one."""
    file = (source.child("metadata.csv") if source.is_folder else None) or source
    part.format = "LJSpeech"
    part.collect(file.path, file.text.lines(), _item)


def _item(line: str) -> Item:
    key, *texts = (cell.strip() for cell in line.split("|"))
    if not texts:
        raise BadRow("not a name, a | and a text")
    path = key if is_audio_name(key) else f"{key}.wav"
    return key, None, texts[-1] or texts[0], (path if "/" in path else f"wavs/{path}",), None
