"""Lhotse's cuts, supervisions and recordings, as JSON Lines, JSON or YAML."""

import os
import re
from functools import partial
from typing import Any

from ..._text import PACKED, unpacked_name
from ..errors import CorpusError, listed
from ..json_files import typed_rows
from ..part import Part
from ..source import Source

KINDS = ("cuts", "supervisions", "recordings")
_NAME = re.compile(rf"(.*?)[_.-]?(cuts|supervisions|recordings)[_.-]?(.*?)\.(jsonl?|ya?ml){PACKED}")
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
    from .lhotse_entries import Cut, Recording, Supervision

    found = _manifests(source) if source.is_folder else [(_kind(source) or "", "", source)]
    if not found or not found[0][0]:
        raise CorpusError(f"{source.path}: no Lhotse cuts, supervisions or recordings")
    kind = found[0][0]
    part.format, part.column = f"Lhotse {kind}", "'duration'"
    part.absent_text = "" if kind == "cuts" else None  # a cut may hold no speech
    splits = part.choose_splits(split for _, split, _ in found) if source.is_folder else [""]
    files = [(split, file) for _, split, file in found if split in splits]
    if source.is_folder:
        part.note(f"read only {listed((file.path.name for _, file in files), 4)}")
    for split, file in files:
        part.split = split
        if kind == "supervisions":
            convert = partial(Supervision.item, recordings=_recordings_beside(file, Recording))
            part.collect(file.path, typed_rows(file.table(), file.text, Supervision), convert)
        else:
            entry = Cut if kind == "cuts" else Recording
            part.collect(file.path, typed_rows(file.table(), file.text, entry), entry.item)


def _recordings_beside(file: Source, entry: Any) -> dict[str, Any]:
    other = file.child(unpacked_name(file.path.name).replace("supervisions", "recordings"))
    if other is None or _kind(other) != "recordings":
        return {}
    rows = typed_rows(other.table(), other.text, entry)
    return {str(row.id): row for _, row in rows if isinstance(row, entry)}
