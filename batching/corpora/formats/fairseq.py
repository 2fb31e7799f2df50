"""fairseq's manifests: wav2vec's, and those for speech to text and speech to speech."""

from __future__ import annotations

import re
from statistics import median
from typing import Any

from ..errors import BadRow, CorpusError
from ..numbers import to_length
from ..options import UNSTATED
from ..part import Item, Part
from ..source import AUDIO_SUFFIXES, Source
from .table import Row, Table

_PATH_AND_SAMPLES = re.compile(r"[^\t]+\.\w+(:\d+:\d+)?\t *\d+")


def detect(source: Source) -> bool:
    """A root above paths and sample counts, or the header of speech to text."""
    return _is_wav2vec(source) or (
        bool(source.head) and (source.has("audio", "n_frames") or source.has("src_n_frames"))
    )


def _is_wav2vec(source: Source) -> bool:
    head = source.head
    fitting = sum(bool(_PATH_AND_SAMPLES.fullmatch(line)) for line in head[1:])
    if len(head) < 2 or "\t" in head[0] or 2 * fitting < len(head) - 1:
        return False
    return _PATH_AND_SAMPLES.fullmatch(head[1]) is not None or not source.has_header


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
    part.format, part.column, part.unit = "fairseq wav2vec", "the second column", "samples"
    lines = source.text.lines()
    root = part.ids_start_at = next(lines, (0, ""))[1].strip().rstrip("/")
    texts = _transcripts(source)

    def convert(row: tuple[int, str]) -> Item:
        path, tab, samples = row[1].strip().rpartition("\t")
        if not tab:
            raise BadRow("not a path, a tab and a number of samples")
        audio = _audio(path if path.startswith("/") else f"{root}/{path}")
        return path, to_length(samples), texts[row[0]] if texts else None, audio, None

    rows = ((number, (i, line)) for i, (number, line) in enumerate(lines))
    part.collect(source.path, rows, convert)


def _transcripts(source: Source) -> list[str]:
    stem = source.path.name.removesuffix(".gz").rpartition(".")[0]
    file = source.child(f"{stem}.wrd", f"{stem}.ltr")
    if file is None:
        return []
    texts = [line.strip() for _, line in file.text.lines(blank=True)]
    count = sum(1 for _ in source.text.lines()) - 1
    if len(texts) < count or any(texts[count:]):
        raise CorpusError(f"{file.path}: {len(texts):,} lines for {count:,} in {source.path.name}")
    if file.suffix == ".ltr":
        return [text.replace(" ", "").replace("|", " ").strip() for text in texts]
    return texts


def _read_table(source: Source, part: Part) -> None:
    table = Table(source, part, length=("n_frames", "src_n_frames"))
    audio = part.options.audio_column or table.records.find("audio", "src_audio")
    table.audio, part.format = None, "fairseq speech table"

    def adjust(row: Row, item: Item) -> Item:
        return *item[:3], _audio(row[audio]) if audio and row[audio] else None, None

    table.collect(adjust)
    paths = [str(path) for path in table.records.values(audio)]
    if part.unit == UNSTATED and not part.options.unit and paths:
        counts = table.records.values(table.records.find("n_frames"))
        counts = [int(count) for count in counts if re.fullmatch(r"\d{1,15}", str(count))]
        if paths[0].endswith(".npy"):
            part.unit = "frames"
        elif paths[0].lower().endswith(AUDIO_SUFFIXES) and median(counts or [0]) > 8000:
            part.unit = "samples"
