"""A Kaldi data directory or one of its files. ESPnet's data folders are the same."""

import re
from typing import Any

from ..errors import BadRow, CorpusError, listed, shown
from ..numbers import between, decimal_mark, to_length
from ..part import Item, Part, place
from ..source import Source
from .plain_text import counter

# The files that can give lengths, best first.
UNITS = {
    "utt2dur": "seconds",
    "segments": "seconds",
    "utt2num_samples": "samples",
    "utt2num_frames": "frames",
    "feats.len": "frames",
    "reco2dur": "seconds",
    "wav.scp": "seconds",
    "text": "words",
}
_SHAPES = {"segments": r"\S+\s+\S+\s+[\d.,]+\s+[-\d.,]+(\s+\S+)?$", "utt2dur": r"\S+\s+[\d.,]+$"}


def detect(source: Source) -> bool:
    """By the files' names, which may have additions, as in ``utt2dur.train``."""
    if source.is_folder:
        return source.child(*list(UNITS)[:-1], "feats.scp") is not None
    kind = _kind(source)
    if kind == "text":
        has_neighbours = source.child("utt2spk", "wav.scp", "utt2dur") is not None
        return has_neighbours or source.mostly(re.compile(r"\S+\d\S*(\s|$)").match)
    if kind == "segments" and not source.mostly(re.compile(r"\S+\s+\S+\s+[\d.]+").match):
        return source.name == kind
    if kind is None or source.is_json or source.suffix in (".csv", ".tsv"):
        return False
    return kind in (source.name, "wav.scp") or not source.has_header


def _kind(source: Source) -> str | None:
    if source.name == "text" or not source.is_text:
        return "text" if source.is_text else None
    named = (name for name in list(UNITS)[:-1] if name in source.name)
    return next(named, "wav.scp" if source.suffix == ".scp" else None)


def read(source: Source, part: Part) -> None:
    """Lengths come from one file. The others are joined to it by key."""
    part.format = "Kaldi"
    kind, main = _main_file(source, part)
    part.column, part.unit = main.path.name, UNITS[kind]
    # A file that was renamed need not belong with its neighbours.
    home = source if main.name == kind else None
    data = _Directory(home, part, kind)
    count = counter(main.path, part) if kind == "text" else None
    mark = part.options.decimal or decimal_mark(line.split()[-1] for line in main.head)
    has_texts = source.is_folder and source.child("text") is not None

    def convert(line: str) -> Item:
        key, rest = key_and_rest(line)
        if kind in data.tables:
            data.tables[kind][key] = rest
        if kind == "wav.scp" and re.search(r"\.ark:\d+$", rest):
            raise CorpusError(
                f"{main.path}: its numbers are byte offsets into archives, not lengths; "
                "name utt2dur or utt2num_frames, which feat-to-len writes"
            )
        if has_texts and key not in data.tables["text"]:
            raise BadRow(f"the file text has no line for {shown(key)}")
        speaker = data.tables["utt2spk"].get(key)
        labels = {"speaker": speaker} if speaker else None
        if kind in ("segments", "wav.scp"):
            length = data.duration(key)
        else:
            length = count(rest) if count else to_length(rest, mark)
        return key, length, data.tables["text"].get(key), data.audio(key), labels

    part.collect(main.path, main.text.lines(), convert)
    if part.unit == "frames" and not part.options.per_second:
        shift = source.child("frame_shift")
        step = shift.head[0] if shift and shift.head else "0.01"
        part.note(f"frames are {step} s apart; --per-second gives seconds")
    if source.is_folder:
        _reject_unlisted(main, data.tables, part)


def _reject_unlisted(main: Source, tables: dict[str, dict[str, str]], part: Part) -> None:
    """Count the utterances that the other files have, as after an update that missed ``main``."""
    keys = {key_and_rest(line)[0] for _, line in main.text.lines()}
    for name in ("segments" if tables["segments"] else "wav.scp", "text"):
        way = "" if name == "text" else f"; --column {name} takes all lengths from that file"
        for key in [key for key in tables[name] if key not in keys]:
            part.reject(str(main.path), f"it lacks {shown(key)}, which {name} has{way}")
            keys.add(key)


def _main_file(source: Source, part: Part) -> tuple[str, Source]:
    segments = source.child("segments")
    if not source.is_folder:
        shapes = (kind for kind, shape in _SHAPES.items() if source.mostly(re.compile(shape).match))
        kind = _kind(source) or next(shapes, "text")
        if source.name in ("wav.scp", "reco2dur") and segments:
            part.note(f"{source.name} lists recordings, so the utterances are those of segments")
            return "segments", segments
        return kind, source
    names = [name for name in UNITS if source.child(name)]
    names = [name for name in names if not (segments and name in ("wav.scp", "reco2dur"))]
    column, unit = part.option("column"), part.options.unit
    fitting = [n for n in names if UNITS[n] == ("words" if unit == "characters" else unit)]
    for name in [column] if column else fitting or [name for name in names if name != "text"]:
        if name in names and (file := source.child(name)):
            return name, file
    if column:
        raise CorpusError(f"{source.path}: --column takes one of the files {listed(names)}")
    raise CorpusError(
        f"{source.path}: no file of lengths, such as utt2dur, utt2num_frames (which feat-to-len "
        "writes), segments or wav.scp"
    )


def key_and_rest(line: str) -> tuple[str, str]:
    """The two parts of a line that is not blank."""
    key, *rest = line.split(None, 1)
    return key, rest[0].rstrip() if rest else ""


class _Directory:
    """The files that say more about an utterance than its length."""

    def __init__(self, home: Source | None, part: Part, main: str) -> None:
        self.mark = part.options.decimal
        self.tables: dict[str, dict[str, str]] = {}
        for name in ("segments", "wav.scp", "reco2dur", "text", "utt2spk"):
            table = self.tables[name] = {}
            if name != main and home and (file := home.child(name)):
                for number, line in file.text.lines():
                    key, rest = key_and_rest(line)
                    if key in table:
                        part.reject(place(file.path, number), f"duplicate id {shown(key)}")
                    table.setdefault(key, rest)

    def _segment(self, key: str) -> tuple[str, float, float | None, int | None]:
        if key not in self.tables["segments"]:
            return key, 0.0, None, None
        fields = self.tables["segments"][key].split()
        if len(fields) not in (3, 4):
            raise BadRow(f"the segment {shown(key)} is not: recording, start, end")
        start = to_length(fields[1], self.mark)
        channel = int({"A": 0, "B": 1}.get(fields[3], fields[3])) if fields[3:] else None
        if re.fullmatch(r"-1([.,]0*)?", fields[2]):
            return fields[0], start, None, channel
        return fields[0], start, between(start, to_length(fields[2], self.mark)), channel

    def duration(self, key: str) -> float | None:
        recording, start, duration, _ = self._segment(key)
        if duration is None and recording in self.tables["reco2dur"]:
            return between(start, to_length(self.tables["reco2dur"][recording], self.mark))
        if duration is None and recording not in self.tables["wav.scp"]:
            raise BadRow(f"it lasts to the end of {shown(recording)}, which no wav.scp names")
        return duration

    def audio(self, key: str) -> Any:
        recording, *span = self._segment(key)
        value = self.tables["wav.scp"].get(recording)
        if value and value.endswith("|"):
            return value[:-1].strip(), *span, "command"
        return (value, *span) if value else None
