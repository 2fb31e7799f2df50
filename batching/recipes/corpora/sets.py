"""A run's sets: all its corpora joined, with no dev or test audio left in the training set."""

from __future__ import annotations

import filecmp
import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...corpora.audio import Audio
from .custom import Custom
from .source import Source, Utterances, joined

_TOUCHING = 0.01  # seconds; neighbouring segments overlap by their rounding


def read_sets(source: Source, corpora: Sequence[Path]) -> tuple[dict[str, Utterances], int]:
    """The sets, and the number of training utterances that were left out as dev or test audio.

    The first corpus is the recipe's own. The others add to the training set.
    """
    sets = source.read(corpora[0] if corpora else None)
    reader = source if isinstance(source, Custom) else Custom()
    normalise = getattr(source, "normalise", str)
    parts = [sets["train"]]
    for path in corpora[1:]:
        added = reader.read_training_set(path)
        parts.append(replace(added, texts=list(map(normalise, added.texts))))

    held = _HeldAudio(audio for name in sets if name != "train" for audio in sets[name].audio)
    kept = [[row for row in range(len(part.ids)) if not held.has(part, row)] for part in parts]
    if not any(kept):
        raise ValueError(f"all the training audio of {corpora[0]} is in the dev or test set too")
    left_out = sum(len(part.ids) for part in parts) - sum(map(len, kept))
    if left_out or parts[1:]:
        sets["train"] = joined(parts, kept)
    return sets, left_out


def fingerprint(sets: Mapping[str, Utterances]) -> str:
    """Changes with any id, transcript or span, and with any audio file's size or time."""
    digest = hashlib.sha256()
    for name, each in sets.items():
        stamps = [(audio[1:], _stamps(audio)) for audio in each.audio]
        digest.update(
            repr((name, each.ids, each.texts, each.groups, each.lexicon, stamps)).encode()
        )
    return digest.hexdigest()[:16]


def last_change(sets: Mapping[str, Utterances]) -> float:
    """The time at which any of the sets' audio was last written."""
    stamps = (stamp for each in sets.values() for audio in each.audio for stamp in _stamps(audio))
    return max((nanoseconds / 1e9 for *_, nanoseconds in stamps), default=0)


def _stamps(audio: Audio) -> list[tuple[str, int, int]]:
    """The name, size and time of an utterance's file, or of each file that its command names."""
    paths = audio.path.split() if audio.kind == "command" else [audio.path]
    found = [(path, os.stat(path)) for path in filter(os.path.isfile, paths)]
    return [(os.path.basename(path), each.st_size, each.st_mtime_ns) for path, each in found]


class _HeldAudio:
    """The audio of dev and test. A link to one of its files, or a copy of that name, counts too."""

    def __init__(self, held: Iterable[Audio]) -> None:
        self._by_key: dict[Any, list[Audio]] = defaultdict(list)
        for audio in held:
            for key in _keys(audio):
                self._by_key[key].append(audio)

    def has(self, utterances: Utterances, row: int) -> bool:
        """Whether any part of an utterance is held out."""
        if not utterances.has_own_audio:
            return False
        audio = utterances.audio[row]
        candidates = (other for key in _keys(audio) for other in self._by_key.get(key, ()))
        return any(_overlap(audio, other) and _same_file(audio, other) for other in candidates)


def _keys(audio: Audio) -> list[Any]:
    if not os.path.isfile(audio.path):
        return [(audio.path, audio.detail)]
    status = os.stat(audio.path)
    namesake = os.path.basename(audio.path), status.st_size, audio.detail
    return [(status.st_dev, status.st_ino, audio.detail), namesake]


def _same_file(first: Audio, second: Audio) -> bool:
    if first.path == second.path or os.path.samefile(first.path, second.path):
        return True
    return filecmp.cmp(first.path, second.path, shallow=False)


def _overlap(first: Audio, second: Audio) -> bool:
    if None not in (first.channel, second.channel) and first.channel != second.channel:
        return False
    if first.kind != second.kind:  # their spans have different units
        return True
    ends = [each.start + (each.duration or math.inf) for each in (first, second)]
    return min(ends) - max(first.start, second.start) > _TOUCHING
