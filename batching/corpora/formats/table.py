"""Any table or manifest with a length column, or with audio to measure."""

import math
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from .. import columns
from ..errors import shown
from ..numbers import is_number
from ..options import STEPS_A_SECOND
from ..part import NAMELESS, POSITION, Item, Part
from ..source import Source
from .table_lengths import Lengths
from .table_roles import Row, locate

_UNPLACED = ("a segment needs seconds, which --per-second gives", 0.0, None, None, "unavailable")
_TOTALS = {"Total", "TOTAL", "total", "Sum", "SUM", "sum", "Grand Total", "Total:"}


def detect(source: Source) -> bool:
    """Whatever has records."""
    return source.records is not None


def read(source: Source, part: Part) -> None:
    """Without an id column, the id is the audio's path, the first column, or the position."""
    table = Table(source, part)
    kind = table.records.kind
    part.format = kind if table.records.delimiter is None else f"{kind} table"
    part.ids_may_be_counters = not part.options.id_column
    if table.records.title and not table.records.headed:
        part.note(f"taken for a title: {shown(table.records.title)}")
    column, patterns = table.records.find("split"), part.options.splits or ["*"]
    is_chosen: dict[str, bool] = {}

    def if_chosen(row: Row, item: Item) -> Item | None:
        split = str(row.get(column or ""))
        if split not in is_chosen:
            is_chosen[split] = any(fnmatchcase(split, pattern) for pattern in patterns)
        return item if is_chosen[split] else None

    table.collect(if_chosen if column else None)
    if is_chosen:
        part.choose_splits(is_chosen)


class Table(Lengths):
    """A file's rows as items. Formats that are tables adjust the roles, then ``collect``."""

    def collect(self, adjust: Callable[[Row, Item], Item | None] | None = None) -> None:
        """Add every row. A format's ``adjust`` has the last word on each."""
        part, length, start = self.part, self.lengths(), self._starts()
        text, audio, name_of = self.text, self.audio, self._names()
        measured = part.options.from_audio and audio and not start
        steps = self._steps_a_second()
        first, total = self.records.fields[0] if self.records.delimiter else None, 0.0
        speaker, split = self.records.find(*columns.SPEAKERS), self.records.find("split")
        if audio and self.audio_question:
            part.audio_question, part.likeliest_audio = self.audio_question, audio

        def convert(row: Row) -> Item | None:
            nonlocal total
            size = None if measured else length(row)
            if first and row[first] in _TOTALS and math.isclose(size or -1, total, rel_tol=1e-3):
                part.note(f"the row {row[first]!r} is the sum of those above it, and no item")
                return None
            total += size or 0
            labels = None
            if speaker and (who := row.get(speaker)) is not None:
                labels = {"speaker": str(who)}
            if split:
                labels = (labels or {}) | {"split": str(row.get(split))}
            name, place = locate(row.get(audio)) if audio else (None, None)
            if place and start:
                at = start(row)
                name = f"{name}@{at:.10g}"
                place = (place[0], at / steps, (size or 0) / steps) if steps else _UNPLACED
            item: Item = name_of(row, name), size, row.get(text) if text else None, place, labels
            return item if adjust is None else adjust(row, item)

        part.collect(self.path, self.records.rows(), convert)

    def _steps_a_second(self) -> float | None:
        """For placing a segment, whose start and length must then have one unit."""
        unit, options = self.part.unit, self.part.options
        is_shared = unit == "seconds" or options.unit or " minus " in self.part.column
        return STEPS_A_SECOND.get(unit, options.per_second) if is_shared else None

    def _names(self) -> Callable[[Row, str | None], Any]:
        """What gives the id, from a row and the name of its audio."""
        if key := self.id:
            return lambda row, audio: row[key]
        first = next(iter(self.records.names.values()), "")
        values = [] if first in (self.text, self.audio) else self.records.values(first)
        are_names = all(type(v) is str and len(v) < 200 and not is_number(v) for v in values)
        if values and are_names and not (self.audio and self.records.headed):
            self.part.ids_are_a_guess = True
            return lambda row, audio: row.get(first) or NAMELESS
        if self.audio is None:
            return lambda row, audio: POSITION

        # Embedded audio has a base name at best, and one of a row's files may be in many rows.
        is_one_of_several = self.audio_question or self.part.options.audio_column
        may_repeat = is_one_of_several or self.records.kind == "Parquet" or "." in self.audio
        self.part.ids_start_at, self.part.ids_are_a_guess = str(self.path.parent), bool(may_repeat)
        return lambda row, audio: audio or (NAMELESS if may_repeat else None)

    def _starts(self) -> Callable[[Row], float] | None:
        name = self.start
        if name is None or self.part.options.whole_files or not self.records.holds_numbers(name):
            return None
        start = self.numbers(name)
        return lambda row: 0.0 if row.get(name) in (None, "") else start(row)
