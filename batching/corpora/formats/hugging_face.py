"""Hugging Face datasets: audio folders with a metadata file, and Parquet."""

import posixpath
import re
from functools import partial

from ..._text import PACKED
from ..errors import CorpusError
from ..part import NAMELESS, Item, Part
from ..source import Source
from .table import Table
from .table_roles import Row

_METADATA = re.compile(rf"(?i)(^|/)metadata\.(csv|jsonl|parquet){PACKED}$")
_SHARD = re.compile(rf"([-_]?\d+(-of-\d+.*)?)?\.parquet{PACKED}$")


def detect(source: Source) -> bool:
    """Metadata with ``file_name``, or Parquet, alone or anywhere in a folder."""
    if source.is_folder:
        return bool(_files(source))
    return _is_metadata(source) or source.magic.startswith(b"PAR1")


def _is_metadata(file: Source) -> bool:
    if not _METADATA.search(file.name) or file.records is None:
        return False
    return any(name.endswith("file_name") for name in file.records.names)


def _files(source: Source) -> dict[str, str]:
    """The split of each file to read."""
    names = [name for name in source.files if _METADATA.search(name)]
    if names := [name for name in names if _is_metadata(source.at(source.path / name))]:
        return {name: posixpath.basename(posixpath.dirname(name)) for name in names}
    stems = {name: _SHARD.sub("", name) for name in source.files if _SHARD.search(name)}
    return {name: stem.rstrip("/").rpartition("/")[2] for name, stem in stems.items()}


def read(source: Source, part: Part) -> None:
    """Without an id column, the id is the audio's path from the top folder."""
    files = _files(source) if source.is_folder else {source.path.name: ""}
    if not files:
        raise CorpusError(f"{source.path}: no Parquet files, and no metadata with 'file_name'")
    top = source.path if source.is_folder else source.path.parent
    splits = part.choose_splits(files.values()) if source.is_folder else [""]
    layouts = set()
    for name, split in files.items():
        if split in splits:
            file = source.at(top / name) if source.is_folder else source
            part.format = "Hugging Face audio folder" if _is_metadata(file) else "Parquet"
            part.split = split
            table = Table(file, part)
            table.start = None if _is_metadata(file) else table.start  # its files are the clips
            ids_are_paths = _is_metadata(file) and table.id is None and table.audio
            table.collect(partial(_from_top, posixpath.dirname(name)) if ids_are_paths else None)
            if table.records.sample:
                layouts.add((part.column, table.id, table.audio is None))
            if len(layouts) > 1:
                raise CorpusError(f"{file.path}: its columns differ from those of the files before")
    if part.ids_start_at is not None:
        part.ids_start_at = str(top)
    if part.format != "Parquet" and source.is_folder and len(splits) == len({*files.values()}):
        unlisted = len(source.audio_files) - part.count - part.skipped
        if unlisted > 0:
            part.note(f"audio files that no row of the metadata names: {unlisted:,}")


def _from_top(folder: str, row: Row, item: Item) -> Item:
    key = item[0]
    return (posixpath.join(folder, key) if key and key is not NAMELESS else key), *item[1:]
