"""The CHiME-4 distribution: six sets, six channels, and the 1-channel track."""

import os
import re
from pathlib import Path
from typing import Any

from ..errors import BadRow, CorpusError, shown
from ..numbers import between, to_length
from ..part import Item, Part
from ..source import Source

SETS = tuple(f"{stage}05_{kind}" for stage in ("tr", "dt", "et") for kind in ("real", "simu"))
ENVIRONMENTS = ["bus", "caf", "ped", "str"]
USUAL_CHANNEL = 5  # as in the CHiME-3 baseline
_FOLDER = re.compile(r"((?:tr|dt|et)05)_(bus|caf|ped|str)_(real|simu)")
_TRACK = "isolated_1ch_track"
_OVERLAP_OR_PAUSE = re.compile(r"[.~]|\[<\w+\]|\[\w+>\]|.*\[\w+/\]|.*\[/\w+\]")
_NOISE = re.compile(r"\[\w+\]")
_DELETED = re.compile(r"<[\w']+>")  # said, and then corrected
_SPOKEN_PUNCTUATION = {"%PERCENT": "PERCENT", ".POINT": "POINT", "--DASH": "-DASH"}


def detect(source: Source) -> bool:
    """The top folder, ``data``, ``annotations`` or one file of it, or a folder of its audio."""
    if not source.is_folder:
        return source.is_json and source.has("wsj_name", "environment", "speaker")
    return _data_folder(source) is not None


def _data_folder(source: Source) -> Path | None:
    path = Path(os.path.abspath(source.path))
    candidates = [path, path / "data", path / "CHiME4/data", path / "CHiME3/data"]
    if path.name == "annotations":
        candidates.append(path.parent)
    elif {"isolated", _TRACK} & {path.name, path.parent.name} or path.name in ("audio", "16kHz"):
        candidates += path.parents[:4]
    return next((data for data in candidates if _sets_in(source, data)), None)


def _sets_in(source: Source, data: Path) -> dict[str, Source]:
    return {n: file for n in SETS if (file := _file(source, data / "annotations", f"{n}.json"))}


def _file(source: Source, folder: Path, name: str) -> Source | None:
    return source.at(folder / name).child(name)


def read(source: Source, part: Part) -> None:
    """One item an utterance and channel. The annotations give the lengths."""
    part.format, part.column = "CHiME-4", "the annotations' times"
    part.is_trusted = True  # enhanced audio need not be as long as the annotations say
    path = Path(os.path.abspath(source.path))
    on_track = source.is_folder and _TRACK in (path.name, path.parent.name)
    channels = _channels(part.option("channels"), on_track or _is_enhanced(part.options.audio_root))
    if not source.is_folder:
        name = source.name.partition(".")[0]
        _Set(source, part, path.parent.parent, name, channels).read(source, ENVIRONMENTS)
        return
    data = _data_folder(source)
    if data is None:
        raise CorpusError(f"{source.path}: not CHiME-4: no data/annotations/dt05_real.json or such")
    sets, places = _sets_in(source, data), ENVIRONMENTS
    if path.parent.name in ("isolated", _TRACK):
        if not (folder := _FOLDER.fullmatch(path.name)):
            raise CorpusError(f"{source.path}: not among the six sets; --format audio reads it")
        sets = {name: sets[name] for name in sets if name == f"{folder[1]}_{folder[3]}"}
        places = [folder[2]]
    for name in part.choose_splits(s for s in sets if not (on_track and s.startswith("tr"))):
        _Set(source, part, data, name, channels).read(sets[name], places)


def _is_enhanced(root: Any) -> bool:
    """Whether a folder has one file an utterance, as in ``dt05_bus_real/F01_050C0101_BUS.wav``."""
    return root is not None and any(Path(root).glob("??05_???_????/*_???.wav"))


def _channels(given: Any, one_file: bool) -> list[int] | None:
    """The channels' numbers, or None for one file an utterance, as on the 1-channel track."""
    if given == "1ch" or (given is None and one_file):
        return None
    if given is None or given == "all":
        return [USUAL_CHANNEL] if given is None else [1, 2, 3, 4, 5, 6]
    words = given if isinstance(given, list | tuple | range) else str(given).split(",")
    numbers = [str(word).strip().upper().removeprefix("CH") for word in words]
    if not numbers or not set(numbers) <= set("123456"):
        raise CorpusError(f"--channels takes numbers from 1 to 6, 'all' or '1ch', got {given!r}")
    return sorted(set(map(int, numbers)))


def clean_dot(text: str) -> str:
    """A WSJ ``.dot`` transcript without its markup, as Kaldi cleans it."""
    words = []
    for word in text.upper().replace("\\", "").split():
        if _OVERLAP_OR_PAUSE.fullmatch(word):
            continue
        if _NOISE.search(word):
            words.append("<NOISE>")
        elif _DELETED.fullmatch(word) and word != "<NOISE>":
            words.append(word[1:-1])
        else:
            words.append(_SPOKEN_PUNCTUATION.get(word, word))
    return " ".join(words)


class _Set:
    """One of the six sets."""

    def __init__(
        self, source: Source, part: Part, data: Path, name: str, channels: list[int] | None
    ) -> None:
        self.source, self.part, self.data, self.name = source, part, data, name
        if name not in SETS:
            raise CorpusError(f"{source.path}: not among CHiME-4's six sets, {', '.join(SETS)}")
        self.stage, self.kind = name.split("_")
        self.audio_root = part.options.audio_root
        if not channels and self.stage == "tr05" and not _is_enhanced(self.audio_root):
            channels = [USUAL_CHANNEL]
        self.channels = channels
        names = ", ".join(f"CH{number}" for number in channels or ())
        audio = names or f"one file each, from {self.audio_root or 'the 1-channel track'}"
        part.note(f"audio of {self.stage}: {audio}; --channels chooses")
        self.texts = self._transcripts()
        self.track = self._track_lists() if self.channels is None else {}

    def _transcripts(self) -> dict[str, str]:
        """By utterance, or for the simulated training set by WSJ name."""
        folder, texts = self.data / "transcriptions", {}
        if plain := _file(self.source, folder, f"{self.name}.trn_all"):
            for _, line in plain.text.lines():
                key, *words = line.split()
                texts[key.upper()] = " ".join(words)
        marked = [_file(self.source, folder, f"{self.name}.dot_all")]
        if self.name == "tr05_simu":
            wsj = self.source.at(self.data / "WSJ0")
            marked += [wsj.at(wsj.path / n) for n in wsj.files if n.lower().endswith(".dot")]
        for file in filter(None, marked):
            for _, line in file.text.lines():
                text, _, key = line.rpartition("(")
                texts[key.strip().rstrip(")").upper()] = text
        return texts

    def _track_lists(self) -> dict[str, str]:
        """The channel that the 1-channel track has for each utterance."""
        file = _file(self.source, self.data / "annotations", f"{self.name}_1ch_track.list")
        found = re.findall(r"([^/\\\s]+)\.CH(\d)\.wav", file.text.whole()) if file else []
        return {name.upper(): channel for name, channel in found}

    def read(self, annotations: Source, places: list[str]) -> None:
        rows = (
            (line, row if isinstance(row, BadRow) else (row, channel))
            for line, row in annotations.table().rows()
            for channel in self.channels or [0]  # 0: whichever the 1-channel track has
        )
        self.part.split = self.name
        self.part.collect(annotations.path, rows, lambda pair: self._item(places, *pair))

    def _item(self, places: list[str], row: dict[str, Any], channel: int) -> Item | None:
        place, wsj_name = str(row["environment"]).upper(), row["wsj_name"].upper()
        if place.lower() not in ENVIRONMENTS:
            raise BadRow(f"{shown(place)} is not one of the four environments")
        if place.lower() not in places:
            return None
        name = f"{row['speaker']}_{wsj_name}_{place}".upper()
        times = ("start", "end") if self.name != "tr05_simu" else ("noise_start", "noise_end")
        length = between(to_length(row[times[0]]), to_length(row[times[1]]))
        text = self.texts.get(wsj_name, self.texts.get(name, row.get("dot")))
        if self.name == "tr05_simu" and wsj_name not in self.texts and name not in self.texts:
            self.part.note(
                "tr05_simu: texts come from the annotations, which fuse a spoken full stop to the "
                "word before; data/WSJ0 has the right ones"
            )
        folder = f"{self.stage}_{place.lower()}_{self.kind}"
        number = str(channel or ("" if self.audio_root else self.track.get(name, "")))
        if self.audio_root is None:
            path = self._distributed_audio(folder, name, number, on_track=not channel)
        else:
            path = self._other_audio(folder, name, number)
        tag = f".CH{number}" if self.channels and len(self.channels) > 1 else ""
        labels = {"environment": place, "speaker": str(row["speaker"]), "channel": number}
        key = f"{name}{tag}_{self.kind.upper()}"
        return key, length, None if text is None else clean_dot(text), (path,), labels

    def _distributed_audio(self, folder: str, name: str, channel: str, on_track: bool) -> str:
        audio = f"{self.data}/audio/16kHz"
        copy = f"{audio}/{_TRACK}/{folder}/{name}.wav"
        if on_track and os.path.isfile(copy):
            return copy
        if not channel:
            raise BadRow(f"{name} is neither in {_TRACK} nor in a *_1ch_track.list")
        return f"{audio}/isolated/{folder}/{name}.CH{channel}.wav"

    def _other_audio(self, folder: str, name: str, channel: str) -> str:
        """The file under ``audio_root``. The distribution's own never stands in for it."""
        root = Path(os.path.abspath(self.audio_root or ""))
        file = f"{name}.CH{channel}.wav" if channel else f"{name}.wav"
        # The root is the folder above the sets' own, or any above that in the distribution.
        last = "isolated" if channel else _TRACK
        between = (self.data.parent.name, "data", "audio", "16kHz", last)
        for first in reversed(range(len(between) + 1)):
            path = root.joinpath(*between[first:], folder, file)
            if path.is_file():
                return str(path)
        raise BadRow(
            f"--audio-root has no {folder}/{file}; --split chooses the sets, and "
            "--channels the files that end in .CH5.wav or such"
        )
