"""fairseq's manifests: wav2vec's, and those for speech to text and speech to speech."""

import os
import posixpath
import re
from statistics import median
from typing import Any

from ..columns import is_audio_name
from ..errors import CorpusError
from ..options import UNSTATED
from ..part import Item, Part
from ..source import Source
from .table import Table
from .table_roles import Row


def detect(source: Source) -> bool:
    """A root above paths and sample counts, or the header of speech to text."""
    is_table = bool(source.head) and (source.has("audio", "n_frames") or source.has("src_n_frames"))
    return is_table or _is_wav2vec(source)


def _is_wav2vec(source: Source) -> bool:
    records = source.records if source.head else None
    if records is None or records.headed or len(records.names) != 2:
        return False
    paths = (path.partition(":")[0] for path in records.values("1"))
    root = records.title
    rooted = re.search(r"[/\\]", root) or (root and os.path.isdir(source.path.parent / root))
    return bool(rooted) and any(is_audio_name(path) or path.endswith(".zip") for path in paths)


def read(source: Source, part: Part) -> None:
    """Neither kind states a rate, so the lengths stay counts."""
    if source.has("n_frames") or source.has("src_n_frames"):
        _read_table(source, part)
    else:
        _read_wav2vec(source, part)


def _audio(path: str) -> tuple[Any, ...] | None:
    if inside := re.fullmatch(r"(.+):(\d+):(\d+)", path):
        return inside[1], 0.0, None, None, "bytes", (int(inside[2]), int(inside[3]))
    return None if path.endswith(".npy") else (path,)


def _read_wav2vec(source: Source, part: Part) -> None:
    table = Table(source, part, length=("2",), unit="samples")
    part.format, table.id, table.text = "fairseq wav2vec", "1", None
    root, texts = table.records.title, _transcripts(source)

    def adjust(row: Row, item: Item) -> Item:
        audio = _audio(posixpath.join(root, row["1"]))
        return item[0], item[1], texts.get(row["1"]), audio, None

    table.collect(adjust)
    part.ids_start_at = root


def _transcripts(source: Source) -> dict[str, str]:
    """By path. The file has a line for each row, and no root."""
    file = source.child(f"{source.stem}.wrd", f"{source.stem}.ltr")
    if file is None:
        return {}
    texts = [line.strip() for _, line in file.text.lines(blank=True)]
    paths = [row["1"] if isinstance(row, dict) else "" for _, row in source.table().rows()]
    if len(texts) < len(paths) or any(texts[len(paths) :]):
        counts = f"{len(texts):,}, but {len(paths):,} in {source.path.name}"
        raise CorpusError(f"{file.path}: the count of lines is {counts}")
    if file.suffix == ".ltr":
        texts = [text.replace(" ", "").replace("|", " ").strip() for text in texts]
    return dict(zip(paths, texts, strict=False))


def _read_table(source: Source, part: Part) -> None:
    table = Table(source, part, length=("n_frames", "src_n_frames"))
    audio = part.options.audio_column or table.records.find("audio", "src_audio")
    table.audio, part.format = None, "fairseq speech table"

    def adjust(row: Row, item: Item) -> Item:
        return *item[:3], _audio(row[audio]) if audio and row[audio] else None, None

    table.collect(adjust)
    paths = [str(path) for path in table.records.values(audio)]
    if part.unit == UNSTATED and not part.options.unit and paths:
        counts = table.records.numbers(table.usual_length)
        if paths[0].endswith(".npy"):
            part.unit = "frames"
        elif is_audio_name(paths[0]) and median(counts or [0]) > 8000:
            part.unit = "samples"
