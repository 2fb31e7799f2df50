"""Lists for speech synthesis, split by ``|``: ``path|...|text``, and LJSpeech's ``name|text``."""

from ..columns import is_audio_name
from ..delimited import unquoted
from ..errors import BadRow
from ..numbers import is_number
from ..part import Item, Part
from ..questions import ways_to_read
from ..source import Source


def detect(source: Source) -> bool:
    """A name and texts on each line. With a header or a named column, it is a table."""
    file = source.child("metadata.csv") if source.is_folder else source
    if file is None or file.wanted or not file.mostly(lambda line: "|" in line):
        return False
    if file.name == "metadata.csv" and not file.mostly(lambda s: is_number(s.split("|")[-1])):
        return not file.has_header
    return _is_entry(file.head[0]) and file.mostly(_is_entry)


def _cells(line: str) -> list[str]:
    """Quotes are a part of the text, unless the name has them too."""
    cells = [cell.strip() for cell in line.split("|")]
    return list(map(unquoted, cells)) if line.startswith('"') else cells


def _is_entry(line: str) -> bool:
    path, *cells = _cells(line)
    has_text = not all(map(is_number, cells))
    return is_audio_name(path) and has_text and not any(map(is_audio_name, cells))


def read(source: Source, part: Part) -> None:
    """The lengths come from the audio."""
    file = (source.child("metadata.csv") if source.is_folder else None) or source
    is_ljspeech = file.name == "metadata.csv" or part.options.format == "ljspeech"
    part.format = "LJSpeech" if is_ljspeech else "list of audio files and texts"
    part.other_ways = ways_to_read(file.forced_table) if file.forced_table else []

    def convert(line: str) -> Item | None:
        key, *cells = _cells(line)
        if not key and not any(cells):
            return None
        if not cells:
            raise BadRow("not a name, a | and a text")
        path = key if is_audio_name(key) else f"{key}.wav"
        if is_ljspeech:  # its last text is the normalised one
            path = path if "/" in path else f"wavs/{path}"
            return key, None, cells[-1] or cells[0], (path,), None
        # A speaker's number or a length may follow the text.
        text = next((cell for cell in reversed(cells) if cell and not is_number(cell)), cells[-1])
        return key, None, text, (path,), None

    part.collect(file.path, file.text.lines(), convert)
