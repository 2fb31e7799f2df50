"""What one source contributes to a corpus. Formats fill it, and bad rows are counted here."""

import marshal
import math
import os
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .audio import Audio, Finder, ambiguous_ends, finder_for
from .errors import BadRow, CorpusError, listed, shown
from .numbers import to_length
from .options import Options

NAMELESS = "\0"  # in place of a missing id, where the ids are a guess
POSITION = object()  # in place of an id, for formats whose items are just numbered
# The id, the length (None: ask the audio), the text, the audio (the leading
# fields of an Audio) and the labels. Plain tuples, since there may be millions.
Item = tuple[Any, Any, Any, tuple[Any, ...] | None, dict[str, str] | None]
_MALFORMED = (TypeError, ValueError, AttributeError, IndexError, ArithmeticError, RecursionError)


class Part:
    """The items of one source, with the place that each came from."""

    channel: int | None = None  # the one that the user chose, from 0
    rates: frozenset[int] = frozenset()  # of the audio files whose headers were read
    is_trusted = False  # whether the user, or the format, vouches for the stated lengths
    seconds_by_custom = False  # whether the unit is only the usual one, and nothing states it
    clips_are_cut = False  # whether the rows' times are those of recordings that were since cut
    audio_question = ""  # the error for measuring, where rows name several audio files
    likeliest_audio = ""  # the first of their columns; loading asks too, unless its name is known
    unchosen_splits: Sequence[str] = ()  # those read, if the user named none
    absent_text: str | None = None  # what stands for the text of an item without one

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.options = name, options
        self.pipe_copy: Path | None = None  # what is read in place of a pipe
        self.format = self.column = ""
        self.unit = "seconds"
        self.notes: list[str] = []
        self.used: set[str] = set()  # the options that had an effect
        self.ids: list[str] | None = None  # None: numbered
        self.split = ""  # the label for the items that are collected next
        self.first_number = 0
        self.ids_are_a_guess = False  # if so, positions replace them where they repeat or lack
        self.ids_may_be_counters = False  # if so, positions replace them where many items share one
        self.other_ways: list[str] = []  # to lengths, for the error about audio that is absent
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
        if self.options.split is None:
            self.unchosen_splits = names
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in names):
                way = f"--split takes {listed(names)}"
                raise CorpusError(f"{self.name}: no split {pattern!r}; {way}")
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
        self._files.append((self.count, name, finder_for(path, self.options)))
        ids = self.ids or []
        split = {"split": self.split} if self.split else None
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
                if split:
                    labels = labels | split if labels else split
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

    def finish(self) -> None:
        """End the collecting. A length that the audio has to give is NaN."""
        if self._stated:
            self.lengths, self._stated = np.array(self._stated), array("d")
        if self.options.audio_root is not None and self.has_audio:
            # Under the root paths are shortened, which must not make two of them one.
            ends = ambiguous_ends(place[0] for place in self.places())
            self._files = [(i, name, replace(f, ambiguous=ends)) for i, name, f in self._files]

    def places(self) -> Iterator[tuple[Any, ...]]:
        """The audio of all items that have any, as stated."""
        return filter(None, (self.details(i)[1] for i in range(self.count)))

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
        if (stated := self.details(i)[1]) is None:
            return None
        audio = self.finder(i).resolve(Audio(*stated))
        if self.clips_are_cut or self.options.whole_files:
            audio = audio._replace(start=0.0, duration=None)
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
