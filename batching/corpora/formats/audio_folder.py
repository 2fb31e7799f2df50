"""Any folder of audio files, or a single one."""

from __future__ import annotations

from ..errors import listed
from ..part import Part
from ..source import AUDIO_SUFFIXES, Source


def detect(source: Source) -> bool:
    """By the files' suffixes."""
    return bool(source.audio_files) if source.is_folder else source.suffix in AUDIO_SUFFIXES


def read(source: Source, part: Part) -> None:
    """The id is the whole relative path, since names repeat across folders."""
    part.format = "audio folder" if source.is_folder else "audio file"
    folder = source.path if source.is_folder else source.path.parent
    names = source.audio_files if source.is_folder else [source.path.name]
    if others := sorted(set(source.files) - set(source.audio_files)):
        part.note(f"other files, not read: {listed(others, 3)}")
    if part.options.split is not None:
        chosen = part.choose_splits(name.split("/")[0] for name in names if "/" in name)
        names = [name for name in names if name.split("/")[0] in chosen]
    part.ids_start_at, top = str(folder), folder.absolute()
    rows = ((0, name) for name in names)
    part.collect(folder, rows, lambda name: (name, None, None, (f"{top}/{name}",), None))
