"""WeNet's ``data.list``: JSON Lines, or the paths of tar shards."""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._text import MAX_LINE, PACKED_SUFFIXES, unpacked_name
from ..audio import Audio, finder_for
from ..columns import is_audio_name
from ..errors import BadRow, CorpusError
from ..numbers import between, to_length
from ..part import Item, Part
from ..source import Source


def detect(source: Source) -> bool:
    """By its fields or its tar files; a folder by its ``data.list``."""
    if source.is_folder:
        return (file := source.child("data.list")) is not None and detect(file)
    if source.is_json:
        is_table = source.wanted or source.options.unit not in (None, "seconds")
        return not is_table and any({"key", "wav"} <= set(r) for r in source.table().sample)
    return source.mostly(lambda line: unpacked_name(line).endswith(".tar"))


def read(source: Source, part: Part) -> None:
    """Only segments state their length."""
    file = (source.child("data.list") if source.is_folder else None) or source
    part.format, part.column = "WeNet", "the stated times"
    if file.is_json:
        part.seconds_by_custom = not source.is_folder
        part.collect(file.path, file.table().rows(), _item)
        return
    part.format, finder = "WeNet shards", finder_for(file.path, part.options)
    encoding = part.options.encoding or "utf-8-sig"
    shards = ((n, Path(finder.resolve(Audio(line.strip())).path)) for n, line in file.text.lines())
    rows = ((number, item) for number, path in shards for item in _shard(path, encoding))
    part.collect(file.path, rows, lambda item: item)


def _item(row: dict[str, Any]) -> Item:
    start, duration = to_length(row.get("start", 0)), None
    if "end" in row:
        duration = between(start, to_length(row["end"]))
    length = row.get("duration") if duration is None else duration
    return row["key"], length, row.get("txt"), (row["wav"], start, duration), None


def _shard(path: Path, encoding: str) -> Iterator[Item | BadRow]:
    """A shard holds ``KEY.txt`` and ``KEY.wav``. They are read in place, never extracted."""
    if path.suffix in PACKED_SUFFIXES:
        raise CorpusError(f"{path}: audio cannot be read in place from a packed shard; unpack it")
    if not path.is_file():
        yield BadRow(f"no shard {path}; --audio-root says where the shards are")
        return
    try:
        with tarfile.open(path, "r:") as shard:
            members = {member.name: member for member in shard if member.isfile()}
            for name, member in members.items():
                if is_audio_name(name):
                    key = name.rpartition(".")[0]
                    file = shard.extractfile(said) if (said := members.get(f"{key}.txt")) else None
                    text = file.read(MAX_LINE).decode(encoding).strip() if file else None
                    inside = (member.offset_data, member.size)
                    yield key, None, text, (str(path), 0.0, None, None, "bytes", inside), None
    except UnicodeError:
        yield BadRow(f"a text in {path} is not valid {encoding}; --encoding names another")
    except tarfile.TarError as error:
        yield BadRow(f"unreadable shard {path}: {error}")
