"""What one source contributes to a corpus. Formats fill it; checks and counting are here."""

import marshal
import math
import os
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .audio import Audio, Finder, ambiguous_ends
from .errors import BadRow, CorpusError, listed, shown
from .numbers import to_length
from .options import UNSTATED, Options

VERY_LONG = 1000  # seconds
NAMELESS = "\0"  # in place of a missing id, where the ids are a guess
POSITION = object()  # in place of an id, for formats whose items are just numbered
# The id, the length (None: ask the audio), the text, the audio (the leading
# fields of an Audio) and the labels. Plain tuples, since there may be millions.
Item = tuple[Any, Any, Any, tuple[Any, ...] | None, dict[str, str] | None]
_MALFORMED = (TypeError, ValueError, AttributeError, IndexError, ArithmeticError, RecursionError)


class Part:
    """The items of one source, with the place that each came from."""

    channel: int | None = None  # the one that the user chose, from 0
    most_channels = 0  # of the audio files whose headers were read

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = name, options
        self.pipe_copy: Path | None = None  # what is read in place of a pipe
        self.format = self.column = ""
        self.unit = "seconds"
        self.notes: list[str] = []
        self.used: set[str] = set()  # the options that had an effect
        self.ids: list[str] | None = None  # None: numbered
        self.first_number = 0
        self.ids_are_a_guess = False  # if so, positions replace them where they repeat or lack
        self.ids_may_be_counters = False  # if so, positions replace them where many items share one
        self.id_advice = ""  # for the error about a duplicate id
        self.length_advice = ""  # for the error about audio that cannot be measured
        self.ids_start_at: str | None = None  # the folder, if the ids are relative paths
        self.lengths: NDArray[Any] = np.empty(0)
        self.has_text = self.has_audio = False
        self.dropped: list[int] = []
        self.skipped, self.first_skipped = 0, ""
        self._stated = array("d")
        self._lines = array("q")
        self._files: list[tuple[int, str, Finder]] = []
        # Texts, audio and labels as one block of bytes. As objects they would take twice the
        # memory, and each forked loader worker would end up with a copy of its own.
        self._details, self._ends = bytearray(), array("q", [0])

    @property
    def count(self) -> int:
        """How many items were collected so far."""
        return len(self._lines)

    def note(self, text: str) -> None:
        """Tell the user something that ``describe()`` should say."""
        if text not in self.notes:
            self.notes.append(text)

    def option(self, name: str) -> Any:
        """An option that only some formats have. It is an error if no source asks for it."""
        self.used.add(name)
        return getattr(self.options, name)

    def choose_splits(self, present: Iterable[str], default: str | None = None) -> list[str]:
        """Those of the splits present that ``split`` names; else the default, or all."""
        names = list(dict.fromkeys(present))
        self.used.add("split")
        patterns = self.options.splits or [default or "*"]
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise CorpusError(
                    f"{self.name}: no split {pattern!r}; --split takes {listed(names)}"
                )
        chosen = [name for name in names if any(fnmatchcase(name, one) for one in patterns)]
        if len(names) > 1:
            others = [name for name in names if name not in chosen]
            rest = f" (not {listed(others)})" if others else ""
            self.note(f"splits: {listed(chosen)}{rest}; --split chooses")
        return chosen

    def reject(self, place: str, cause: object) -> None:
        """Count a bad row. Reading goes on, so that the error can say how many there are."""
        self.skipped += 1
        self.first_skipped = self.first_skipped or f"{place}: {cause}"

    def collect(
        self, path: Path, rows: Iterable[tuple[int, Any]], convert: Callable[[Any], Item | None]
    ) -> None:
        """Add the item that ``convert`` makes of each row of a file, unless it makes none."""
        name = self.name if path == self.pipe_copy else str(path)
        self._files.append((self.count, name, self.finder_for(path)))
        ids = self.ids or []
        details, pack, inf = self._details, marshal.dumps, math.inf
        add_length, add_line, add_end = self._stated.append, self._lines.append, self._ends.append
        for line, row in rows:
            try:
                if type(row) is BadRow:
                    raise row
                item = convert(row)
                if item is None:
                    continue
                key, length, text, audio, labels = item
                if type(length) is not float or not 0 <= length < inf:
                    length = math.nan if length is None and audio else to_length(length)
                if (type(key) is not str or not key) and key is not POSITION:
                    key = _as_id(key)
                if text is not None:
                    text = text if type(text) is str else _as_text(text)
                    self.has_text = True
                if audio is not None:
                    if type(audio[0]) is not str or not audio[0]:
                        raise BadRow(f"{shown(audio[0])} is not the path of an audio file")
                    self.has_audio = True
                details += pack((text, audio, labels), 2)  # later versions look for repeats
            except BadRow as error:
                self.reject(place(name, line), error)
            except KeyError as error:
                self.reject(place(name, line), f"the field {error} is missing")
            except CorpusError:
                raise
            except _MALFORMED as error:
                self.reject(place(name, line), f"not an item of this format ({error})")
            else:
                if key is not POSITION:
                    ids.append(key)
                add_length(length)
                add_line(line)
                add_end(len(details))
        self.ids = ids or None

    def doubt_seconds(self) -> None:
        """Say so if the lengths of the file just collected are rather milliseconds or samples."""
        lengths = np.array(self._stated[self._files[-1][0] :])
        is_very_long = np.nansum(lengths) > VERY_LONG * len(lengths)
        if is_very_long and self.unit == "seconds" and not self.options.unit:
            self.note("these are very long for seconds; --unit names another unit")

    def finder_for(self, path: Path) -> Finder:
        """What finds the audio that a file names."""
        folder = Path(os.path.abspath(path if path.is_dir() else path.parent))
        # Kaldi, Lhotse and WeNet start at the recipe's folder, which is above the manifest's.
        folders = (str(folder), os.getcwd(), *map(str, folder.parents[:3]))
        root = self.options.audio_root
        root = None if root is None else os.path.abspath(root)
        return Finder(folders, root, self.options.allow_commands)

    def finish(self) -> None:
        """Measure what has no stated length, and settle the unit."""
        options = self.options
        if self._stated:
            self.lengths, self._stated = np.array(self._stated), array("d")
        if options.audio_root is not None and self.has_audio:
            self._keep_namesakes_apart()
        if options.from_audio:
            if not self.has_audio:
                raise CorpusError(f"{self.name}: --from-audio needs audio, and this names none")
            self.lengths[:] = math.nan
        if self.has_audio and (missing := np.flatnonzero(np.isnan(self.lengths)).tolist()):
            self._measure(missing)
        if self.ids and self._are_no_ids(self.ids):
            self.ids = self.ids_start_at = None
            self.note("names repeat or are missing, so the ids are positions; --id-column chooses")
        if self.unit == UNSTATED and options.unit:
            self.unit = self.option("unit")
        elif options.unit == self.unit:
            self.used.add("unit")
        if self.unit == "milliseconds" or (self.unit != "seconds" and options.per_second):
            per_second = 1000 if self.unit == "milliseconds" else self.option("per_second")
            self.column += f" ({per_second:g} {self.unit} a second)"
            self.lengths, self.unit = self.lengths / np.float64(per_second), "seconds"
        elif self.unit != "seconds" and self._files:
            whole = not np.any(self.lengths % 1) and self.lengths.max(initial=0) < 2**53
            self.lengths = self.lengths.astype(np.int64) if whole else self.lengths
        stated = len(self.lengths) > 1 and self.column != "audio headers"
        if stated and self.lengths.min() == self.lengths.max():
            way = "; --from-audio measures the audio" * self.has_audio
            self.note(f"every length is {self.lengths[0]:g}, which may be a placeholder{way}")

    def _keep_namesakes_apart(self) -> None:
        """Under ``audio_root`` paths are shortened, which must not make two of them one."""
        places = (self.details(i)[1] for i in range(self.count))
        ambiguous = ambiguous_ends(place[0] for place in places if place)
        self._files = [
            (first, name, replace(finder, ambiguous=ambiguous))
            for first, name, finder in self._files
        ]

    def _are_no_ids(self, names: list[str]) -> bool:
        if self.ids_are_a_guess:
            return len({NAMELESS, *names}) <= len(names)
        if not self.ids_may_be_counters or (distinct := len(set(names))) == len(names):
            return False
        # A row that was copied has the same length too, and stays a duplicate.
        clashes = len(set(zip(names, self.lengths.tolist(), strict=True))) - distinct
        return clashes > max(1, len(names) / 100)

    def _measure(self, missing: list[int]) -> None:
        from .headers import read_headers

        if len(missing) == len(self.lengths):
            self.column, self.unit = "audio headers", "seconds"
        else:
            self.note(f"{len(missing):,} of the lengths are not stated, and come from the audio")
        spans = {i: self.audio(i) or Audio("it names none", kind="unavailable") for i in missing}
        wholes = {i: Audio(a.path, kind=a.kind, detail=a.detail) for i, a in spans.items()}
        wanted = list(dict.fromkeys(wholes.values()))  # segments share their recordings
        found = read_headers(wanted, self.finder(0), Path(self.name), self.options, self.note)
        headers = dict(zip(wanted, found, strict=True))
        for i, audio in spans.items():
            header = headers[wholes[i]]
            if not isinstance(header, BadRow):
                frames, rate, channels = header
                self.most_channels = max(self.most_channels, channels)
                scale = rate if audio.kind == "samples" else 1
                rest = frames / rate / audio.speed - audio.start / scale
                stated = math.inf if audio.duration is None else audio.duration / scale
                self.lengths[i] = min(stated, rest)
                if rest >= 0:
                    continue
                header = BadRow(f"it starts after the end of {audio.path}")
            self.reject(self.place(i), f"{header}{self.length_advice}")
            self.lengths[i] = 0
            self.dropped.append(i)

    def id(self, i: int) -> str:
        """The id of an item, within this source."""
        return str(i + self.first_number) if self.ids is None else self.ids[i]

    def details(self, i: int) -> tuple[str | None, tuple[Any, ...] | None, dict[str, str] | None]:
        """The text, the audio as stated and the labels of an item."""
        if not self._details:
            return None, None, None
        return marshal.loads(self._details[self._ends[i] : self._ends[i + 1]])

    def audio(self, i: int) -> Audio | None:
        """Where an item's audio is on this machine."""
        stated = self.details(i)[1]
        if stated is None:
            return None
        audio = self.finder(i).resolve(Audio(*stated))
        return audio if self.channel is None else audio._replace(channel=self.channel)

    def finder(self, i: int) -> Finder:
        """What finds an item's audio."""
        return self._file(i)[2]

    def place(self, i: int) -> str:
        """The file and line that an item came from."""
        return place(self._file(i)[1], self._lines[i]) if self._files else f"{self.name}, item {i}"

    def _file(self, i: int) -> tuple[int, str, Finder]:
        return self._files[bisect_right(self._files, i, key=lambda file: file[0]) - 1]


def place(path: str | Path, line: int) -> str:
    """A place for a message. Line 0 is the file as a whole."""
    word = "row" if ".parquet" in os.path.basename(path) else "line"
    return f"{path}, {word} {line}" if line else str(path)


def _as_id(value: object) -> str:
    if type(value) not in (int, float):
        raise BadRow("the id is missing" if value in ("", None) else f"{shown(value)} is not an id")
    return str(value)


def _as_text(value: object) -> str:
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return " ".join(value)
    if not isinstance(value, int | float):
        raise BadRow(f"{shown(value)} is not a text")
    return str(value)
