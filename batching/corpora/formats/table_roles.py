"""Which of a table's columns hold its ids, texts, audio and times."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import columns, contents
from ..errors import CorpusError, listed
from ..numbers import decimal_mark, is_number, to_length
from ..options import UNSTATED
from ..part import Part
from ..source import Source

Row = dict[str, Any]
_DOUBTFUL = re.compile(r"\d{1,3}[.,]\d{3}")


class Span(NamedTuple):
    """The columns of a start and an end."""

    start: str
    end: str
    unit: str


class Roles:
    """Which column of a file holds what."""

    def __init__(
        self, source: Source, part: Part, *, length: tuple[str, ...] = (), unit: str = UNSTATED
    ) -> None:
        self.path, self.part = source.path, part
        self.records = source.table().with_nested(source.wanted)
        self.usual_length, self.usual_unit = self.records.find(*length), unit
        self.text = self.named("text_column") or self.first(columns.TEXTS, _is_text)
        audio = (*columns.AUDIO, *self.records.names)
        self.audio = self.named("audio_column") or self.first(audio, is_audio)
        self.id = self.named("id_column") or self.records.find(*columns.IDS)
        # Audio in a struct is the clip itself, whatever it was once cut from.
        is_clip = any(isinstance(cell, dict) for cell in self.records.values(self.audio))
        self.span = span = self._named_span()
        starts = ["offset", "start", "start_time", "begin"]
        if span and span.unit == "seconds":  # an offset is the start, unless it follows an onset
            starts.insert(columns.normal(span.end) != "offset", columns.normal(span.start))
        usual_start = None if is_clip else self.records.find(*starts)
        self.start = self.named("start_column") or usual_start
        self.start_in_milliseconds = False
        if self.records.delimiter == " " and not self.records.headed and self.audio:
            last = self.records.fields[-1]
            self.text = self.text or (last if contents.holds_prose(self.records, last) else None)

    def _named_span(self) -> Span | None:
        """The start and the end that the user or the header names."""
        if end := self.named("end_column"):
            return self.span_of(self.named("start_column") or "", end)
        names = self.records.names
        found = columns.span_columns(names)
        return Span(names[found[0]], names[found[1]], found[2]) if found else None

    def span_of(self, start: str, end: str) -> Span:
        """Columns of any name as a span."""
        names = [columns.normal(start), columns.normal(end)]
        familiar = columns.span_columns(names)
        unit = familiar[2] if familiar else columns.unit_in(names[1])
        by_values = "seconds" if contents.holds_fractions(self.records, end) else UNSTATED
        return Span(start, end, unit or by_values)

    def named(self, option: str) -> str | None:
        """The file's name for the column that an option names."""
        name = self.part.option(option)
        if name is None:
            return None
        names = self.records.names
        if name in names.values():
            return name
        if found := names.get(columns.normal(name)):
            return found
        raise CorpusError(f"{self.path}: no column {name!r}; it has {listed(names.values())}")

    def first(self, names: tuple[str, ...], test: Callable[[Any], bool]) -> str | None:
        """The first of these columns in which any value passes the test."""
        found = (self.records.find(name) for name in names)
        return next((name for name in found if any(map(test, self.records.values(name)))), None)

    def numbers(self, name: str, unit: str = "seconds") -> Callable[[Row], float]:
        """What reads a column's numbers, under the decimal mark that its values show."""
        if contents.holds_milliseconds(self.records, name):
            decimal = self.part.options.decimal
            return lambda row: to_length(str(row[name]).removesuffix("ms").strip(), decimal)
        values = self.records.values(name)
        mark = self.part.options.decimal or decimal_mark(values)
        if mark is None and self.records.delimiter is not None:
            doubtful = next((value for value in values if _DOUBTFUL.fullmatch(value)), None)
            mark = doubtful and self._mark_by_custom(name, unit, doubtful)
        return lambda row: to_length(row[name], mark)

    def _mark_by_custom(self, name: str, unit: str, value: str) -> str:
        """For a column in which every mark is followed by three digits, as in 1.234."""
        european = self.records.delimiter == ";"
        counts = unit not in ("seconds", UNSTATED) or "frames" in name.lower()
        if "," in value and european and not counts:
            return ","
        if "," in value and counts and not european:
            return "."
        is_fraction = unit == "seconds" or not (counts or european)
        if "." in value and is_fraction and not _look_like_thousands(self.records.values(name)):
            if european:
                self.part.note(f"{value!r} was read as a fraction; --decimal , reads thousands")
            return "."
        raise CorpusError(
            f"{self.path}: in the column {name!r}, {value!r} may be a fraction or thousands; "
            "--decimal , or --decimal . names the decimal mark"
        )


def locate(value: Any) -> tuple[str | None, tuple[Any, ...] | None]:
    """The name and the place of the audio in a cell."""
    if isinstance(value, list) and value:  # a file a channel
        value = value[0]
    if isinstance(value, dict):
        if "place" in value:  # inside a Parquet file
            return value["name"], value["place"]
        value = value.get("path") or value.get("file")
    return (value, (value,)) if value else (None, None)


def _look_like_thousands(values: list[str]) -> bool:
    """Whether the only numbers of three digits have no point, as in 3.120, 960 and 1.733."""
    hundreds = [value for value in values if re.fullmatch(r"\d{3}(\.\d+)?", value)]
    return bool(hundreds) and not any("." in value for value in hundreds)


def _is_text(value: object) -> bool:
    return isinstance(value, str | list) and not is_number(value)


def is_audio(value: object) -> bool:
    """Whether a cell names or holds audio."""
    embedded = isinstance(value, dict) and "place" in value
    return embedded or columns.is_audio_name(locate(value)[0])
