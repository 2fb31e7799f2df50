"""ESPnet's shape files, and its older ``data.json``. A shape's first number is the length."""

import re
from statistics import median
from typing import Any

from ..errors import BadRow, CorpusError, shown
from ..part import Item, Part
from ..source import Source
from .kaldi import key_and_rest

_SHAPE = re.compile(r"(\d{1,15})((?:,\d{1,15})*)")
_INPUT_LENGTH = "input.0.shape.0"


def detect(source: Source) -> bool:
    """By name, or by shapes that all end alike, as decimal fractions would not."""
    if source.is_folder:
        return bool(_shape_files(source))
    if source.is_json:
        shapes = source.table().with_nested([_INPUT_LENGTH])
        lengths = shapes.numbers(_INPUT_LENGTH)
        counts_frames = bool(lengths) and not any(length % 1 for length in lengths)
        return counts_frames and source.has("id") and not source.wanted
    if source.suffix in (".csv", ".tsv") or not source.head:
        return False
    ends = {shape[2] if shape else "" for shape in _shapes(source)}
    return "_shape" in source.name or (len(source.head) > 2 and len(ends) == 1 and "" not in ends)


def _shapes(file: Source) -> list[re.Match[str] | None]:
    return [_SHAPE.fullmatch(key_and_rest(line)[1]) for line in file.head]


def _shape_files(source: Source) -> dict[str, Source]:
    """By split. ``logdir`` repeats them in pieces, and is not looked at."""
    if file := source.child("speech_shape"):
        return {source.path.name: file}
    splits = [source.at(source.path / name) for name in ("train", "valid")]
    return {s.path.name: file for s in splits if s.is_folder and (file := s.child("speech_shape"))}


def read(source: Source, part: Part) -> None:
    """The shape says what is counted."""
    if source.is_json:
        part.format, part.column = "ESPnet", "the shape of the first input"
        part.unit = part.option("unit") or "frames"
        part.collect(source.path, source.table().rows(), _json_item)
        return
    files = _shape_files(source) if source.is_folder else {"": source}
    if not files:
        raise CorpusError(f"{source.path}: no speech_shape in it; name the shape file")
    for split in part.choose_splits(files):
        file = files[split]
        part.format, part.column = "ESPnet", file.path.name
        part.unit = part.option("unit") or _unit(file)
        part.collect(file.path, file.text.lines(), _item)


def _unit(file: Source) -> str:
    shapes = [[int(size) for size in shape[0].split(",")] for shape in _shapes(file) if shape]
    if "text" in file.name or not shapes:
        return "tokens"
    # The second number counts channels or features; only samples run to such lengths.
    width = shapes[0][1] if shapes[0][1:] else 1
    return "samples" if width <= 8 or median(shape[0] for shape in shapes) > 16000 else "frames"


def _item(line: str) -> Item:
    key, rest = key_and_rest(line)
    if not (shape := _SHAPE.fullmatch(rest)):
        raise BadRow(f"{shown(rest)} is not a shape such as 48000 or 298,80")
    return key, float(shape[1]), None, None, None


def _json_item(row: dict[str, Any]) -> Item:
    text = (row.get("output") or [{}])[0].get("text")
    labels = {"speaker": str(row["utt2spk"])} if "utt2spk" in row else None
    return row["id"], row["input"][0]["shape"][0], text, None, labels
