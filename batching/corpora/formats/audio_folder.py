"""Any folder of audio files, a list of their paths, or a single one."""

import re

from .. import contents
from ..columns import is_media_name
from ..errors import listed
from ..part import Item, Part
from ..source import Source


def detect(source: Source) -> bool:
    """By the files' suffixes, or a single file's first bytes."""
    if source.is_folder:
        return bool(source.audio_files)
    if not source.is_text:
        return source.is_media
    if source.wanted:
        return False
    paths = source.mostly(lambda line: is_media_name(line) and not re.search("[\t,;|]", line))
    return paths and is_media_name(source.head[0])


def read(source: Source, part: Part) -> None:
    """The id is the whole relative path, since names repeat across folders."""
    part.ids_start_at = str(source.path if source.is_folder else source.path.parent)
    if source.is_text:
        part.format = "list of audio files"
        table = source.forced_table  # as of `1.5 a.wav`, which may also be a file's name
        if table and (numeric := contents.numeric_columns(table)):
            part.length_advice = f"; without it, {contents.ways_to_read(table, numeric)}"
        part.collect(source.path, source.text.lines(), lambda line: _item(line.strip(), ""))
        return
    part.format = "audio folder" if source.is_folder else "audio file"
    folder = source.path if source.is_folder else source.path.parent
    names = (source.audio_files or source.videos) if source.is_folder else [source.path.name]
    if others := sorted(set(source.files) - set(names)):
        part.note(f"other files, not read: {listed(others, 3)}")
    if part.options.split is not None:
        chosen = part.choose_splits(name.split("/")[0] for name in names if "/" in name)
        names = [name for name in names if name.split("/")[0] in chosen]
    top = f"{folder.absolute()}/"
    part.collect(source.path, ((0, name) for name in names), lambda name: _item(name, top))


def _item(name: str, top: str) -> Item:
    return name, None, None, (top + name,), None
