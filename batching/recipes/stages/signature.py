"""A short name for the state of a corpus's files, so that an edit redoes the stages."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".wv1", ".wv2")


def signature(paths: Sequence[Path], skip: Sequence[Path]) -> str:
    """Changes when a file comes or goes, or one that is not audio is rewritten.

    Audio counts by name alone, since asking a network disk about each file takes minutes.
    """
    digest = hashlib.sha256()
    for path in paths:
        if not path.exists():
            raise ValueError(f"{path} does not exist")
        for file in _files(path.resolve(), {str(each.resolve()) for each in skip}):
            digest.update(os.fsencode(file))
            if not file.lower().endswith(AUDIO_SUFFIXES) and os.path.exists(file):
                status = os.stat(file)
                digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()[:16]


def _files(path: Path, skip: set[str]) -> Iterator[str]:
    if path.is_file():
        yield str(path)
    for folder, children, names in os.walk(path, followlinks=True):
        skip.add(os.path.realpath(folder))  # links may form a loop
        children[:] = sorted(
            child
            for child in children
            if not child.startswith(".") and os.path.realpath(f"{folder}/{child}") not in skip
        )
        yield from (os.path.join(folder, name) for name in sorted(names))
