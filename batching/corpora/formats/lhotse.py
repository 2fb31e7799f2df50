"""Lhotse's cuts, supervisions and recordings, as JSON Lines, JSON or YAML."""

from __future__ import annotations

import os
import re
from functools import partial
from typing import Any

from ..errors import BadRow, CorpusError, listed
from ..numbers import to_length
from ..part import Item, Part
from ..source import Source

Entry = dict[str, Any]
KINDS = ("cuts", "supervisions", "recordings")
_NAME = re.compile(r"(.*?)[_.-]?(cuts|supervisions|recordings)[_.-]?(.*?)\.(jsonl?|ya?ml)(\.gz)?")
_CUTS = ("MonoCut", "MultiCut", "PaddingCut", "MixedCut", "Cut")


def detect(source: Source) -> bool:
    """A manifest by its fields, or a folder that holds some under their usual names."""
    if source.is_folder:
        return bool(_manifests(source))
    return not source.wanted and _kind(source) is not None


def _kind(file: Source) -> str | None:
    if not file.has("id") or file.table().kind not in ("JSON Lines", "JSON", "YAML"):
        return None
    if any(kind in _CUTS for kind in file.table().values("type")):
        return "cuts"
    if file.has("recording_id", "start", "duration"):
        return "supervisions"
    return "recordings" if file.has("sources", "duration") else None


def _manifests(source: Source) -> list[tuple[str, str, Source]]:
    """The kind, the split and the file of each manifest of the best kind in a folder."""
    names = list(filter(None, map(_NAME.fullmatch, sorted(os.listdir(source.path)))))
    for kind in KINDS:
        found = [(kind, n[3] or n[1], source.at(source.path / n[0])) for n in names if n[2] == kind]
        if found and _kind(found[0][2]) == kind:
            return found
    return []


def read(source: Source, part: Part) -> None:
    """A folder often describes the same speech three times, so only one kind is read."""
    found = _manifests(source) if source.is_folder else [(_kind(source) or "", "", source)]
    if not found or not found[0][0]:
        raise CorpusError(f"{source.path}: no Lhotse cuts, supervisions or recordings")
    kind = found[0][0]
    part.format, part.column = f"Lhotse {kind}", "'duration'"
    splits = part.choose_splits(split for _, split, _ in found) if source.is_folder else [""]
    files = [file for _, split, file in found if split in splits]
    if source.is_folder:
        part.note(f"read only {listed((file.path.name for file in files), 4)}")
    for file in files:
        convert = _cut if kind == "cuts" else _recording
        if kind == "supervisions":
            convert = partial(_supervision, _recordings_beside(file))
        part.collect(file.path, file.table().rows(), convert)


def _recordings_beside(file: Source) -> dict[str, Entry]:
    other = file.child(file.path.name.removesuffix(".gz").replace("supervisions", "recordings"))
    if other is None or _kind(other) != "recordings":
        return {}
    return {str(row.get("id")): row for _, row in other.table().rows() if isinstance(row, dict)}


def _recording(entry: Entry) -> Item:
    return entry["id"], entry["duration"], None, _audio(entry, 0.0, None, None), None


def _supervision(recordings: dict[str, Entry], entry: Entry) -> Item:
    audio, duration = None, to_length(entry["duration"])
    if recording := recordings.get(str(entry["recording_id"])):
        audio = _audio(recording, float(entry["start"]), duration, entry.get("channel"))
    return entry["id"], duration, entry.get("text"), audio, None


def _cut(cut: Entry) -> Item:
    if "tracks" in cut:
        audio = ("only Lhotse mixes the tracks of a mixed cut", 0.0, None, None, "unavailable")
        return cut["id"], _mixed_length(cut), _text(cut), audio, None
    duration, recording = to_length(cut["duration"]), cut.get("recording")
    place = recording and _audio(recording, float(cut["start"]), duration, cut.get("channel"))
    return cut["id"], duration, _text(cut), place or None, None


def _heard(cut: Entry) -> list[Entry]:
    if not cut["tracks"]:
        raise BadRow("a mixed cut without tracks")
    return [track for track in cut["tracks"] if not track.get("mute")] or cut["tracks"]


def _mixed_length(cut: Entry) -> float:
    if "tracks" not in cut:
        return to_length(cut["duration"])
    ends = (to_length(t.get("offset", 0)) + _mixed_length(t["cut"]) for t in _heard(cut))
    return round(max(ends), 8)


def _text(cut: Entry) -> str | None:
    if "tracks" in cut:
        tracks = sorted(_heard(cut), key=lambda track: track.get("offset", 0))
        texts = [_text(track["cut"]) for track in tracks]
    else:
        supervisions = cut.get("supervisions") or []
        if len(supervisions) == 1:
            return supervisions[0].get("text")
        texts = [one.get("text") for one in sorted(supervisions, key=lambda one: one["start"])]
    return " ".join(filter(None, texts)) or None


def _audio(recording: Entry, start: float, duration: float | None, channel: Any) -> tuple[Any, ...]:
    """Of several channels, the first."""
    sources = recording["sources"]
    channel = channel[0] if type(channel) is list else channel
    for source in sources:
        if channel in source["channels"]:
            index = source["channels"].index(channel)
            break
    else:
        source, index = sources[0], 0
    kind, speed = source["type"], 1.0
    for transform in recording.get("transforms") or ():
        if transform["name"] == "Speed":
            speed *= to_length(transform["kwargs"]["factor"]) or 1
        elif transform["name"] != "Resample":
            kind = transform["name"]
    if kind not in ("file", "command"):
        return f"only Lhotse loads a recording with {kind!r}", 0.0, None, None, "unavailable"
    return source["source"], start, duration, index, kind, (), speed
