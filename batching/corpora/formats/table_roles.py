"""Which of a table's columns hold its ids, texts, audio and times."""

import re
from collections.abc import Callable
from itertools import combinations
from shlex import quote
from typing import Any, NamedTuple

from .. import columns
from ..errors import CorpusError, listed
from ..numbers import decimal_mark, is_number, to_length
from ..options import UNSTATED
from ..part import Part
from ..records import Records, leaves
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
        self.audio = self.named("audio_column")
        self.audio_question = ""  # where the rows name several files
        if self.audio is None:
            self.choose_audio(columns.is_audio_name)
        self.id = self.named("id_column") or self.records.find(*columns.IDS)
        # Audio in a struct is the clip itself, whatever it was once cut from.
        is_clip = any(isinstance(cell, dict) for cell in self.records.values(self.audio))
        self.span = span = self._named_span()
        starts = ["offset", "start", "start_time", "begin"]
        if span and span.unit == "seconds":  # an offset is the start, unless it follows an onset
            starts.insert(columns.normal(span.end) != "offset", columns.normal(span.start))
        self.start = self.named("start_column") or (None if is_clip else self.records.find(*starts))
        if self.audio and not self.records.headed:  # the text comes last, as in wav2letter's lists
            last = self.records.fields[-1]
            if self.text is None and last != self.audio and self.records.holds_prose(last):
                self.text = last

    def choose_audio(self, is_name: Callable[[Any], bool]) -> None:
        """Take the field with such files. Of several, the one with the best known name."""
        found = _audio_fields(self.records, is_name)
        self.audio = next(iter(found), None)
        self.records = self.records.with_nested(list(found)[:1])
        if len(found) > 1:
            ways = "; ".join(f"--audio-column {quote(n)} ({found[n][0][1:]})" for n in [*found][:6])
            several = "two" if len(found) == 2 else "several"
            self.audio_question = f"{self.path}: a row names {several} audio files; {ways}"

    def _named_span(self) -> Span | None:
        """The start and the end that the user or the header names."""
        names = self.records.names
        if not (end := self.named("end_column")):
            found = columns.span_columns(names)
            return Span(names[found[0]], names[found[1]], found[2]) if found else None
        start = self.named("start_column") or ""
        familiar = columns.span_columns([columns.normal(start), columns.normal(end)])
        unit = familiar[2] if familiar else columns.unit_in(columns.normal(end))
        by_values = "seconds" if self.records.holds_fractions(end) else UNSTATED
        return Span(start, end, unit or by_values)

    def named(self, option: str) -> str | None:
        """The file's name for the column that an option names."""
        name = self.part.option(option)
        names = self.records.names
        if name is None or name in names.values():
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
        if self.records.holds_milliseconds(name):
            decimal = self.part.options.decimal
            return lambda row: to_length(str(row[name]).removesuffix("ms").strip(), decimal)
        values = self.records.values(name)
        mark = self.part.options.decimal or decimal_mark(values)
        if mark is None and self.records.delimiter is not None:
            doubtful = next((v for v in values if type(v) is str and _DOUBTFUL.fullmatch(v)), None)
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
        # Points group thousands if no number of three digits has one, as in 3.120, 960 and 1.733.
        hundreds = [v for v in self.records.values(name) if re.fullmatch(r"\d{3}(\.\d+)?", v)]
        if "." in value and is_fraction and (not hundreds or "." in "".join(hundreds)):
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


def _audio_fields(records: Records, is_name: Callable[[Any], bool]) -> dict[str, list[str]]:
    """The first files of each field that names any, nested or not, with known names first."""
    known = filter(None, map(records.find, columns.AUDIO))
    found: dict[str, list[str]] = {}
    for column in dict.fromkeys([*known, *records.names.values()]):
        for cell in records.values(column):
            if isinstance(cell, dict) and "place" in cell:  # inside a Parquet file
                return {column: []}
            is_one_file = isinstance(cell, dict) and locate(cell)[0]
            for field, value in leaves(locate(cell)[0] if is_one_file else cell, column):
                if is_name(value):
                    found.setdefault(field, []).append("/" + value.replace("\\", "/"))

    # A file's name may stand beside its path.
    for (_, firsts), (second, seconds) in combinations([*found.items()][:20], 2):
        if all(a.endswith(b) or b.endswith(a) for a, b in zip(firsts, seconds, strict=False)):
            found.pop(second, None)
    return found


def _is_text(value: object) -> bool:
    return isinstance(value, str | list) and not is_number(value)
