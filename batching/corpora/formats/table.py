"""Any table or manifest with a length column, or with audio to measure."""

import math
import shlex
from collections.abc import Callable
from typing import Any

from .. import contents
from ..errors import shown
from ..numbers import is_number
from ..part import NAMELESS, POSITION, Item, Part
from ..source import Source
from .table_lengths import Lengths
from .table_roles import Roles, Row, locate

_UNPLACED = ("a segment needs its times in seconds", 0.0, None, None, "unavailable")
_TOTALS = {"Total", "TOTAL", "total", "Sum", "SUM", "sum", "Grand Total", "Total:"}


def detect(source: Source) -> bool:
    """Whatever has records."""
    return source.records is not None


def read(source: Source, part: Part) -> None:
    """Without an id column, the id is the audio's path, the first column, or the position."""
    table = Table(source, part)
    part.format = table.records.kind + " table" * (table.records.delimiter is not None)
    part.ids_may_be_counters = not part.options.id_column
    if table.records.title and not table.records.headed:
        part.note(f"taken for a title: {shown(table.records.title)}")
    table.collect()


class Table(Roles):
    """A file's rows as items. Formats that are tables adjust the roles, then ``collect``."""

    def lengths(self) -> Callable[[Row], float | None]:
        """What gives a row's length. It also tells the part the column and the unit."""
        return Lengths(self).choose()

    def collect(self, adjust: Callable[[Row, Item], Item | None] | None = None) -> None:
        """Add every row. A format's ``adjust`` has the last word on each."""
        part, length, start = self.part, self.lengths(), self._starts()
        text, audio, name_of = self.text, self.audio, self._names()
        measured = part.options.from_audio and audio and not start
        first, total = self.records.fields[0] if self.records.delimiter else None, 0.0

        def convert(row: Row) -> Item | None:
            nonlocal total
            size = None if measured else length(row)
            if first and row[first] in _TOTALS and math.isclose(size or -1, total, rel_tol=1e-3):
                part.note(f"the row {row[first]!r} is the sum of those above it, and no item")
                return None
            total += size or 0
            name, place = locate(row.get(audio)) if audio else (None, None)
            if place and start:
                name, place = f"{name}@{start(row):.10g}", (place[0], start(row), size)
                if self.start_in_milliseconds:
                    place = (place[0], start(row) / 1000, (size or 0) / 1000)
                elif part.unit != "seconds":
                    place = _UNPLACED
            item = name_of(row, name), size, row.get(text) if text else None, place, None
            return item if adjust is None else adjust(row, item)

        part.collect(self.path, self.records.rows(), convert)
        part.doubt_seconds()

    def _names(self) -> Callable[[Row, str | None], Any]:
        """What gives the id, from a row and the name of its audio."""
        if key := self.id:
            others = (name for name in self.records.names.values() if name != key)
            if other := next(filter(self._holds_distinct_names, others), None):
                self.part.id_advice = f"; --id-column {shlex.quote(other)} may tell them apart"
            return lambda row, audio: row[key]
        if self.audio is not None:
            self.part.ids_start_at = str(self.path.parent)
            if self.records.kind != "Parquet":
                return lambda row, audio: audio
            self.part.ids_are_a_guess = True  # embedded audio has a base name at best
            return lambda row, audio: audio or NAMELESS
        first = next(iter(self.records.names.values()), "")
        values = self.records.values(first)
        if first == self.text or not values or not all(map(_is_name, values)):
            return lambda row, audio: POSITION
        self.part.ids_are_a_guess = True
        return lambda row, audio: row.get(first) or NAMELESS

    def _holds_distinct_names(self, name: str) -> bool:
        return len(set(filter(_is_name, self.records.values(name)))) == len(self.records.sample)

    def _starts(self) -> Callable[[Row], float] | None:
        name = self.start
        if name is None or not contents.holds_numbers(self.records, name):
            return None
        start = self.numbers(name)
        return lambda row: 0.0 if row.get(name) in (None, "") else start(row)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) < 200 and not is_number(value)
