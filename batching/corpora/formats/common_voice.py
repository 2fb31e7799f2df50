"""Common Voice: a language's folder, or one of its tables."""

import ntpath  # splits at both kinds of slash
import re

from ..errors import BadRow, CorpusError
from ..numbers import to_length
from ..part import Item, Part, place
from ..source import Source
from .table import Table
from .table_roles import Row

SPLITS = ("train", "dev", "test", "validated", "invalidated", "other")
_GROUPED = re.compile(r"^(\d{1,3})[.,](\d{3})$")  # milliseconds are whole, so these are thousands


def detect(source: Source) -> bool:
    """By the columns. The spontaneous-speech sets have ``audio_file`` for ``path``."""
    if source.is_folder:
        return bool(_tables(source))
    return bool(source.head) and any(source.has("client_id", n) for n in ("path", "audio_file"))


def _tables(source: Source) -> dict[str, Source]:
    files = {name: source.child(f"{name}.tsv") for name in SPLITS}
    files |= {path.stem: source.at(path) for path in sorted(source.path.glob("ss-corpus-*.tsv"))}
    return {name: file for name, file in files.items() if file and detect(file)}


def read(source: Source, part: Part) -> None:
    """A folder stands for ``validated``, which holds train, dev and test."""
    files = _tables(source) if source.is_folder else {"": source}
    if not files:
        raise CorpusError(f"{source.path}: no Common Voice table, such as validated.tsv")
    if source.is_folder:
        chosen = part.choose_splits(files, "validated" if "validated" in files else None)
        filled = [name for name, file in files.items() if file.table().sample]
        if filled and not set(filled) & set(chosen):
            ways = "; ".join(f"--split {name} reads {name}.tsv" for name in filled)
            raise CorpusError(f"{files[chosen[0]].path}: no items; {ways}")
        files = {name: files[name] for name in chosen}
    times = source.child("clip_durations.tsv", "times.txt")
    durations = _durations(times, part) if times else {}
    for split, file in files.items():
        part.split = split
        _read_table(file, part, durations)
    part.format = "Common Voice"
    if times and not part.column:
        part.column = times.path.name


def _read_table(file: Source, part: Part, durations: dict[str, float]) -> None:
    table = Table(file, part)
    table.audio = table.audio or table.records.find("path", "audio_file")
    folder = "audios" if file.has("audio_file") else "clips"

    def adjust(row: Row, item: Item) -> Item:
        name = ntpath.basename(row[table.audio or "path"])
        key = item[0] if part.options.id_column else name.rpartition(".")[0] or name
        length = durations.get(name) if item[1] is None else item[1]
        return key, length, item[2], (f"{folder}/{name}",), item[4]

    table.collect(adjust)
    part.ids_start_at = None  # the stems are true ids, the same in every table


def _durations(file: Source, part: Part) -> dict[str, float]:
    """Seconds by clip. The file covers every split, in an order of its own."""
    records, seconds = file.table(), {}
    clip = records.find("clip") or "1"
    milliseconds = next((name for name in records.fields if records.holds_numbers(name)), "2")
    for line, row in records.rows():
        try:
            if isinstance(row, BadRow):
                raise row
            whole = _GROUPED.sub(r"\1\2", row.get(milliseconds, ""))
            seconds[ntpath.basename(row.get(clip, ""))] = to_length(whole) / 1000
        except BadRow as error:
            part.reject(place(file.path, line), error)
    return seconds
