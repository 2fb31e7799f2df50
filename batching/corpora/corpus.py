"""A corpus: ids and lengths, with texts and audio where the format has them."""

from __future__ import annotations

import operator
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .audio import Audio
from .channels import channel_notes
from .errors import BadRow, CorpusError, printable
from .options import UNSTATED
from .part import Part


class Corpus:
    """The items that ``read_corpus`` found. It serves as a data loader's dataset as it is.

    Attributes:
        lengths: A NumPy array with one length per item.
        unit: Their unit, such as ``"seconds"``; ``"units"`` where the source names none.
        sample_rate: The rate at which audio is loaded; None for each file's own.
    """

    def __init__(
        self, parts: Sequence[Part], rows: NDArray[np.intp] | None = None, notes: Sequence[str] = ()
    ) -> None:
        self._parts, self._rows, self._notes = list(parts), rows, list(notes)
        self._starts = list(accumulate((len(part.lengths) for part in parts), initial=0))
        lengths = np.concatenate([p.lengths for p in parts]) if parts[1:] else parts[0].lengths
        self.lengths: NDArray[Any] = lengths if rows is None else lengths[rows]
        self.unit: str = parts[0].unit
        self.sample_rate: int | None = parts[0].options.sample_rate

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"<Corpus of {self._size()}>"

    def __getitem__(self, index: int) -> dict[str, Any]:
        """The ``id``, with ``audio`` (float32, one channel) and ``text`` where there are any."""
        item: dict[str, Any] = {"id": self._id(index)}
        if self.has_audio:
            item["audio"] = self.load_audio(index)
        if any(part.has_text for part in self._parts):
            item["text"] = self._details(index)[0] or ""
        return item

    @cached_property
    def ids(self) -> Sequence[str]:
        """One distinct id per item. Ids that are mere positions are made only when asked for."""
        first = self._parts[0]
        if any(part.ids is None for part in self._parts):
            return _LazyIds(self)
        if len(self._parts) == 1 and self._rows is None and first.ids is not None:
            return first.ids
        return [self._id(i) for i in range(len(self))]

    @cached_property
    def texts(self) -> list[str] | None:
        """The transcripts, empty for an item without one; None if the corpus has none."""
        if not any(part.has_text for part in self._parts):
            return None
        return [self._details(i)[0] or "" for i in range(len(self))]

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """What else the format says of each item, such as ``labels["split"][i]``."""
        if not any(part.has_audio or part.ids for part in self._parts):
            return {}
        rows = [self._details(i)[2] or {} for i in range(len(self))]
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name, "") for row in rows] for name in names}

    @property
    def has_audio(self) -> bool:
        """Whether the sources say where the audio is. The files may still be absent."""
        return any(part.has_audio for part in self._parts)

    def locate_audio(self, index: int) -> Audio | None:
        """An item's ``path``, ``start``, ``duration`` (None: to the end) and ``channel``."""
        part, row = self._find(index)
        return part.audio(row)

    def load_audio(
        self,
        index: int,
        sample_rate: int | None = None,
        *,
        start: float = 0,
        stop: float | None = None,
    ) -> NDArray[np.float32]:
        """An item's samples: the right segment, one channel, resampled if a rate is given.

        With ``start`` or ``stop``, in seconds, only that part of the item is read. Several
        channels are averaged, unless the manifest or ``read_corpus(channels=...)`` names one.

        Raises:
            CorpusError: The file is missing, damaged, or much shorter than the item's length.
        """
        part, row = self._find(index)
        audio = part.audio(row)
        try:
            if audio is None:
                raise BadRow(f"the item {self._id(index)!r} has no audio")
            stated = float(part.lengths[row]) if part.unit == "seconds" else 0
            rate = sample_rate or self.sample_rate
            return part.finder(row).load(audio, rate, start, stop, stated)
        except BadRow as error:
            raise CorpusError(f"{part.place(row)}: {error}") from None

    def select(self, items: ArrayLike) -> Corpus:
        """The corpus of some items, given as indices or as one boolean per item."""
        index = np.asarray(items)
        rows = np.arange(len(self)) if self._rows is None else self._rows
        rows = rows[index if index.size else []]
        note = f"selected {len(rows):,} of {len(self):,} items"
        chosen = Corpus(self._parts, rows, [*self._notes, note])
        chosen.sample_rate = self.sample_rate
        return chosen

    def describe(self) -> str:
        """What was read: format, column and unit, and all that was skipped or filtered."""
        lines = []
        for part in self._parts:
            unstated = part.unit == UNSTATED
            unit = "unit not stated (--unit names it)" if unstated else f"in {part.unit}"
            lines.append(f"{part.name}: {part.format}, lengths from {part.column}, {unit}")
            lines += [f"  {note}" for note in [*part.notes, *channel_notes(part)]]
            if part.skipped:
                count = f"{part.skipped:,} bad item{'s' * (part.skipped > 1)}"
                lines.append(f"  skipped {count}, first {part.first_skipped}")
        return "\n".join(map(printable, [*lines, *self._notes, self._size()]))

    def _size(self) -> str:
        total = amount(float(self.lengths.sum(dtype=np.float64)), self.unit)
        return f"{len(self):,} item{'s' * (len(self) != 1)}, {total}"

    def _find(self, index: int) -> tuple[Part, int]:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"no item {index} in a corpus of {len(self):,}")
        row = index % len(self) if self._rows is None else int(self._rows[index])
        number = bisect_right(self._starts, row) - 1
        return self._parts[number], row - self._starts[number]

    def _details(self, index: int) -> tuple[Any, ...]:
        part, row = self._find(index)
        return part.details(row)

    def _id(self, index: int) -> str:
        part, row = self._find(index)
        return full_id(part, row) if len(self._parts) > 1 else part.id(row)


def full_id(part: Part, row: int) -> str:
    """An id among several sources, whose positions and relative paths would collide."""
    if part.ids is None:
        return f"{part.name}:{part.id(row)}"
    return os.path.join(part.ids_start_at or "", part.ids[row])


def amount(total: float, unit: str) -> str:
    """A sum of lengths, for people."""
    if unit != "seconds":
        return f"{total:,.{0 if total >= 1000 or total % 1 == 0 else 2}f} {unit}"
    return f"{total / 3600:,.1f} hours" if total >= 3600 else f"{total:,.1f} seconds"


class _LazyIds(Sequence[str]):
    """Ids that behave like a list without being one: 100 million strings would take 6 GB."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus

    def __len__(self) -> int:
        return len(self._corpus)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._corpus._id(i) for i in range(len(self))[index]]
        return self._corpus._id(index)

    def __iter__(self) -> Iterator[str]:
        corpus = self._corpus
        if len(corpus._parts) > 1:
            return map(corpus._id, range(len(self)))
        return map(corpus._parts[0].id, range(len(self)) if corpus._rows is None else corpus._rows)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | _LazyIds):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return repr(self[:5])[:-1] + (", ...]" if len(self) > 5 else "]")
