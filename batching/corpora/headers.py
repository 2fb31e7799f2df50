"""Durations from audio headers: in parallel, with a progress bar, and cached."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

from more_itertools import chunked, flatten

from .._files import atomic_path
from ..migrations.header_cache import upgraded
from .audio import MIN_RATE, Audio
from .errors import BadRow
from .options import Options
from .part import Part

CACHE_VERSION = 2
_PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700
Header = tuple[int, int, int]  # frames, sample rate and channels


class Extent(NamedTuple):
    """An item's place in its audio file, in seconds."""

    path: str
    rate: int
    file_end: float
    start: float
    duration: float  # infinite for the rest of the file

    def seconds(self, per_second: float = 1) -> float:
        """The length of the audio that is there, if the times count so many steps a second."""
        return min(self.duration / per_second, self.file_end - self.start / per_second)


def extents(part: Part, rows: list[int], options: Options) -> Iterator[tuple[int, Extent | BadRow]]:
    """Each row's extent, or what is wrong with its file."""
    audios = [part.audio(row) or Audio("it names none", kind="unavailable") for row in rows]
    wholes = [Audio(audio.path, kind=audio.kind, detail=audio.detail) for audio in audios]
    wanted = list(dict.fromkeys(wholes))  # segments share their recordings
    headers = dict(zip(wanted, _read_headers(wanted, part, options), strict=True))
    part.rates |= {header[1] for header in headers.values() if not isinstance(header, BadRow)}
    for row, audio, whole in zip(rows, audios, wholes, strict=True):
        if isinstance(header := headers[whole], BadRow):
            yield row, header
            continue
        frames, rate, _ = header
        scale = rate if audio.kind == "samples" else 1
        duration = math.inf if audio.duration is None else audio.duration / scale
        file_end = frames / rate / audio.speed
        yield row, Extent(audio.path, rate, file_end, audio.start / scale, duration)


def _read_headers(wanted: list[Audio], part: Part, options: Options) -> list[Header | BadRow]:
    from tqdm.contrib.concurrent import thread_map

    finder, note = part.finder(0), part.note
    name = hashlib.sha256(os.fsencode(Path(part.name).resolve())).hexdigest()[:32]
    cache = Path(os.environ.get("BATCHING_CACHE_DIR") or _usual_folder(), f"headers-{name}.json")
    known = _load(cache, note) if options.cache else {}
    fresh: dict[str, list[int]] = {}

    def header(audio: Audio) -> Header | BadRow:
        key = f"{audio.path}{audio.detail or ''}"
        if audio.detail or audio.path.lower().endswith(".mp3"):
            key += " counted"  # an entry without this may hold an MP3's estimated length
        stamp = None if audio.kind == "command" else _stamp(audio.path)
        match known.get(key):
            case [int(frames), int(rate), int(channels), *saved] if saved == stamp:
                if frames > 0 and rate >= MIN_RATE:  # else the header is in doubt
                    return frames, rate, channels
        try:
            with finder.open(audio) as sound:
                found = sound.frames(), sound.rate, sound.channels
        except BadRow as error:
            return error
        if stamp is not None:
            fresh[key] = [*found, *stamp]
        return found

    workers = options.workers or min(8, os.cpu_count() or 1)
    if any(audio.kind == "parquet" for audio in wanted):
        workers = 1  # rows are read a group at a time, and Arrow has its own threads
    chunks = list(chunked(wanted, max(1, min(64, len(wanted) // (4 * workers)))))
    hidden = None if options.progress is None else not options.progress
    bar: Any = {"desc": "Reading headers", "unit": "group", "disable": hidden, "leave": False}
    try:
        found = thread_map(lambda some: list(map(header, some)), chunks, max_workers=workers, **bar)
    finally:
        if options.cache and fresh:  # also after an error or Ctrl-C, so that a rerun goes on
            _save(cache, known | fresh, note)
    return list(flatten(found))


def _usual_folder() -> Path:
    """Never in the corpus, which may be read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "batching")


def _make_private(folder: Path) -> None:
    """Close the caches of all corpora to other users, since a cache lists a corpus's file names.

    A folder that the user chose may hold other things, and keeps its mode.
    """
    with suppress(OSError):  # the folder is absent, another user's, or on a read-only disk
        if folder == _usual_folder():
            folder.chmod(_PRIVATE_FOLDER)
        for cache in filterfalse(Path.is_symlink, folder.glob("headers-*.json")):
            with suppress(PermissionError):
                cache.chmod(_PRIVATE_FILE)


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _load(cache: Path, note: Callable[[str], None]) -> dict[str, Any]:
    _make_private(cache.parent)
    try:
        content = upgraded(json.loads(cache.read_bytes()))
        if content["version"] == CACHE_VERSION:
            return dict(content["files"])
        note(f"the cache {cache} has the unknown version {content['version']!r} and was not used")
    except OSError:
        pass
    except (ValueError, LookupError, TypeError):
        note(f"the cache {cache} is damaged and was not used")
    return {}


def _save(cache: Path, files: dict[str, Any], note: Callable[[str], None]) -> None:
    try:
        for folder in reversed(cache.parents):
            if not folder.is_dir():
                folder.mkdir(_PRIVATE_FOLDER, exist_ok=True)
        with atomic_path(cache) as scratch:
            scratch.touch(_PRIVATE_FILE)
            scratch.write_text(json.dumps({"version": CACHE_VERSION, "files": files}))
    except OSError as error:
        note(f"nothing cached in {cache.parent}: {error.strerror}; BATCHING_CACHE_DIR moves it")
