"""Any folder of audio files, a list of their paths, or a single one."""

import os
import re

from ..audio import Audio, finder_for
from ..columns import AUDIO_SUFFIXES, is_media_name
from ..errors import listed
from ..part import Item, Part
from ..source import Source

_OTHER_CELLS = re.compile(rf"(?i)[\t,;|]|({'|'.join(map(re.escape, AUDIO_SUFFIXES))}) ")


def detect(source: Source) -> bool:
    """By the files' suffixes, or a single file's first bytes."""
    if source.is_folder:
        return bool(source.audio_files)
    if not source.is_text:
        return source.is_media
    paths = source.mostly(lambda line: is_media_name(line) and not _OTHER_CELLS.search(line))
    if source.wanted or not paths or not is_media_name(source.head[0]):
        return False
    # `spk1 a.wav` is a row of a table, unless a file has that name.
    if not source.mostly(re.compile(r"[^ /\\]+ ").match):
        return True
    finder = finder_for(source.path, source.options)
    return source.mostly(lambda line: os.path.isfile(finder.resolve(Audio(line)).path))


def read(source: Source, part: Part) -> None:
    """The id is the whole relative path, since names repeat across folders."""
    part.ids_start_at = str(source.path if source.is_folder else source.path.parent)
    if source.is_text:
        part.format = "list of audio files"
        part.collect(source.path, source.text.lines(), lambda line: _item(line.strip(), ""))
        return
    part.format = "audio folder" if source.is_folder else "audio file"
    folder = source.path if source.is_folder else source.path.parent
    names = (source.audio_files or source.media_files) if source.is_folder else [source.path.name]
    if others := sorted(set(source.files) - set(names)):
        part.note(f"other files, not read: {listed(others, 3)}")
    splits = list(dict.fromkeys(name.partition("/")[0] for name in names if "/" in name))
    if part.options.splits:
        chosen = part.choose_splits(splits)
        names = [name for name in names if name.partition("/")[0] in chosen]
    elif part.options.split is None:
        part.unchosen_splits = splits
    top = f"{folder.absolute()}/"
    part.collect(source.path, ((0, name) for name in names), lambda name: _item(name, top))


def _item(name: str, top: str) -> Item:
    return name, None, None, (top + name,), None
