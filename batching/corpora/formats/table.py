"""Any table or manifest with a length column, or with audio to measure."""

import math
import re
import shlex
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

from .. import columns, contents
from ..cells import count_tokens, texts_in
from ..errors import BadRow, CorpusError, listed
from ..json_items import collections_in
from ..numbers import between, decimal_mark, is_number, to_length
from ..options import UNSTATED
from ..parquet import read_parquet
from ..part import NAMELESS, POSITION, Item, Part
from ..source import Source
from .plain_text import COUNTERS, counter

Row = dict[str, Any]
_DOUBTFUL = re.compile(r"\d{1,3}[.,]\d{3}")
_UNPLACED = ("a segment needs its times in seconds", 0.0, None, None, "unavailable")
_TOTALS = {"Total", "TOTAL", "total", "Sum", "SUM", "sum", "Grand Total", "Total:"}
_TIMELESS = re.compile(r"(audio_)?(durations?|dur)")  # seconds by custom, not by name
_VERY_LONG = 1000  # seconds
_CALENDAR = 1e9  # a start beyond this is a date, in seconds since 1970


class Span(NamedTuple):
    """The columns of a start and an end."""

    start: str
    end: str
    unit: str


def detect(source: Source) -> bool:
    """Whatever has records."""
    return source.records is not None


def read(source: Source, part: Part) -> None:
    """Without an id column, the id is the audio's path, the first column, or the position."""
    table = Table(source, part)
    part.format = table.records.kind + " table" * (table.records.delimiter is not None)
    part.ids_may_be_counters = not part.options.id_column
    table.collect()


class Table:
    """Which column of a file holds what. Formats that are tables adjust it, then ``collect``."""

    def __init__(
        self, source: Source, part: Part, *, length: tuple[str, ...] = (), unit: str = UNSTATED
    ) -> None:
        self.path, self.part = source.path, part
        self.records = source.table().with_nested(source.wanted)
        self._usual_length, self._usual_unit = self.records.find(*length), unit
        self.text = self._named("text_column") or self._first(columns.TEXTS, _is_text)
        audio = (*columns.AUDIO, *self.records.names)
        self.audio = self._named("audio_column") or self._first(audio, is_audio)
        self.id = self._named("id_column") or self.records.find(*columns.IDS)
        # Audio in a struct is the clip itself, whatever it was once cut from.
        self._audio_is_clip = is_clip = any(
            isinstance(cell, dict) for cell in self.records.values(self.audio)
        )
        self.span = span = self._named_span()
        starts = ["offset", "start", "start_time", "begin"]
        if span and span.unit == "seconds":  # an offset is the start, unless it follows an onset
            starts.insert(columns.normal(span.end) != "offset", columns.normal(span.start))
        self.start = self._named("start_column") or (
            None if is_clip else self.records.find(*starts)
        )
        self._start_in_milliseconds = False
        if self.records.delimiter == " " and not self.records.headed and self.audio:
            last = self.records.fields[-1]
            self.text = self.text or (last if contents.holds_prose(self.records, last) else None)

    def _named_span(self) -> Span | None:
        """The start and the end that the user or the header names."""
        if end := self._named("end_column"):
            return self._span(self._named("start_column") or "", end)
        names = self.records.names
        found = columns.span_columns(names)
        return Span(names[found[0]], names[found[1]], found[2]) if found else None

    def _span(self, start: str, end: str) -> Span:
        """Columns of any name as a span."""
        names = [columns.normal(start), columns.normal(end)]
        familiar = columns.span_columns(names)
        unit = familiar[2] if familiar else columns.unit_in(names[1])
        by_values = "seconds" if contents.holds_fractions(self.records, end) else UNSTATED
        return Span(start, end, unit or by_values)

    def _named(self, option: str) -> str | None:
        name = self.part.option(option)
        if name is None:
            return None
        names = self.records.names
        if name in names.values():
            return name
        if found := names.get(columns.normal(name)):
            return found
        raise CorpusError(f"{self.path}: no column {name!r}; it has {listed(names.values())}")

    def _first(self, names: tuple[str, ...], test: Callable[[Any], bool]) -> str | None:
        found = (self.records.find(name) for name in names)
        return next((name for name in found if any(map(test, self.records.values(name)))), None)

    def numbers(self, name: str, unit: str = "seconds") -> Callable[[Row], float]:
        """What reads a column's numbers, under the decimal mark that its values show."""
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
        if "." in value and (unit == "seconds" or not (counts or european)):
            return "."
        raise CorpusError(
            f"{self.path}: in the column {name!r}, {value!r} may be a fraction or thousands; "
            "--decimal , or --decimal . names the decimal mark"
        )

    def lengths(self) -> Callable[[Row], float | None]:
        """What gives a row's length. It also tells the part the column and the unit."""
        part, records = self.part, self.records
        named, unit = self._named("column"), part.options.unit
        if part.options.end_column is not None and self.span:
            return self._span_lengths(self.span)
        name = named or self._usual_length or self._length_column()
        if unit in COUNTERS and (text := self._counted(name, named)):
            return self._text_lengths([text])
        if name is not None and not (named and contents.holds_lists(records, name)):
            stated = (columns.length_kind(columns.normal(name)) or (0, UNSTATED))[1]
            if stated == UNSTATED and name == self._usual_length:
                stated = self._usual_unit
            return self._column_lengths(name, stated)
        if name is None and self.span:
            return self._span_lengths(self.span)
        loose = self._loosely_named()
        if name is None and self.audio is not None:
            if ways := contents.ways_to_read(records, list(loose)):
                part.length_advice = f"; without it, {ways}"
            return lambda row: None
        if tokens := name or self._token_column():
            part.column, part.unit = f"the lists in {tokens!r}", part.option("unit") or "tokens"
            return lambda row: count_tokens(row[tokens])
        if turns := self._first(columns.TURNS, lambda cell: isinstance(cell, list)):
            return self._text_lengths([*filter(None, [records.find("system")]), turns])
        fields = [records.names[field] for field in columns.EXAMPLE if field in records.names]
        if records.find(*columns.PROMPTS) and records.find(*columns.EXAMPLE[-4:]):
            return self._text_lengths(fields)
        if not records.sample:
            return lambda row: 0.0  # no rows, or only bad ones: `collect` will say which

        # No name is familiar.
        if len(loose) == 1:
            return self._column_lengths(*loose.popitem())
        if not loose and (span := self._span_in_order()):
            return self._span_lengths(span)
        if videos := self._first(tuple(records.names), columns.is_media_name):
            self.audio = videos
            return lambda row: None
        raise CorpusError(
            f"{self.path}: cannot tell which column holds the lengths; {self._ways()}"
        )

    def _column_lengths(self, name: str, stated: str) -> Callable[[Row], float]:
        unit = self.part.option("unit")
        if not unit and name != self._usual_length and _TIMELESS.fullmatch(columns.normal(name)):
            lengths = [length for (length,) in contents.sample_numbers(self.records, name)]
            unit = self._milliseconds_by_text(lengths)
        if not unit and stated == UNSTATED and self._are_spoken_seconds(name):
            unit = "seconds"
        self.part.column, self.part.unit = f"column {name!r}", unit or stated
        return self.numbers(name, self.part.unit)

    def _span_lengths(self, span: Span) -> Callable[[Row], float]:
        part = self.part
        part.column = f"{span.end!r} minus {span.start!r}"
        part.unit = part.option("unit") or self._unit_of(span)
        if span.unit != "seconds" or not (self.start or self._audio_is_clip):
            self.start = span.start
        self._start_in_milliseconds = part.unit == "milliseconds" and self.start == span.start
        first, last = self.numbers(span.start, span.unit), self.numbers(span.end, span.unit)
        return lambda row: between(first(row), last(row))

    def _unit_of(self, span: Span) -> str:
        """Times are seconds by custom, but whole numbers often count something shorter."""
        is_open = span.unit in ("seconds", UNSTATED) and not columns.unit_in(
            columns.normal(span.end)
        )
        spans = contents.sample_numbers(self.records, span.start, span.end)
        on_clock = any(":" in str(value) for value in self.records.values(span.end))
        if not is_open or not spans or on_clock or any(t % 1 for times in spans for t in times):
            return span.unit
        lengths = [end - start for start, end in spans]
        if unit := self._milliseconds_by_text(lengths):
            return unit
        if span.unit == "seconds" and median(lengths) >= _VERY_LONG and spans[0][0] < _CALENDAR:
            raise CorpusError(
                f"{self.path}: {span.start!r} and {span.end!r} are whole numbers, and too far "
                "apart to be sure of seconds; --unit takes one of milliseconds, samples, seconds"
            )
        return span.unit

    def _milliseconds_by_text(self, lengths: list[float]) -> str | None:
        text = self.text or self.records.find("word", "token")
        if any(length % 1 for length in lengths) or self.part.options.per_second:
            return None
        if not contents.fits_speech(self.records, text, [length / 1000 for length in lengths]):
            return None
        self.part.note("the times fit the texts as milliseconds; --unit names another unit")
        return "milliseconds"

    def _are_spoken_seconds(self, name: str) -> bool:
        """Whether a column without a header has fractions that fit a text beside them."""
        records = self.records
        if records.headed or self.part.options.per_second:
            return False
        lengths = [length for (length,) in contents.sample_numbers(records, name)]
        texts = (text for text in records.names if contents.holds_prose(records, text))
        fits = any(contents.fits_speech(records, text, lengths) for text in texts)
        return fits and any(length % 1 for length in lengths)

    def _span_in_order(self) -> Span | None:
        """The only two columns whose values run along a time line."""
        pairs = [pair for pair in contents.time_pairs(self.records) if pair.in_order]
        return self._span(pairs[0].start, pairs[0].end) if len(pairs) == 1 else None

    def _loosely_named(self) -> dict[str, str]:
        """The columns of numbers whose names mention a length, with their units."""
        names = self.records.names
        units = {names[normal]: columns.loose_length_unit(normal) for normal in names}
        return {name: unit for name, unit in units.items() if unit and self._is_numeric(name)}

    def _text_lengths(self, names: list[str]) -> Callable[[Row], float]:
        self.part.column = "the text in " + ", ".join(map(repr, names))
        count = counter(self.path, self.part)
        if not self.part.options.unit:
            self.part.note("words are not tokens; a column input_ids gives a model's true lengths")

        def length(row: Row) -> float:
            if all(row.get(name) is None for name in names):
                raise BadRow(f"it has no text in {listed(names)}")
            return sum(map(count, texts_in([row.get(name) for name in names])))

        return length

    def _token_column(self) -> str | None:
        names = self.records.names
        familiar = filter(columns.TOKEN_LISTS.fullmatch, names)
        lists = [name for name in familiar if contents.holds_lists(self.records, names[name])]
        lists = ["input_ids"] if "input_ids" in lists else lists
        return names[lists[0]] if len(lists) == 1 else None

    def _ways(self) -> str:
        """The options that would give lengths, going by what the columns hold."""
        records = self.records
        names = list(records.names.values())
        if records.kind == "Parquet":  # only familiar columns were read so far
            records = read_parquet(self.path, names)
        ways = contents.ways_to_read(records.with_nested(records.nested_fields()))
        if records.kind.startswith("JSON") and not records.under_key:
            keys = [".".join(path) for path in collections_in(records.sample[:1])]
            ways = f"--records takes one of {listed(keys)}" if keys else ways
        return ways or f"none of {listed(names)} can be measured"

    def _counted(self, name: str | None, named: str | None) -> str | None:
        """The column whose words or characters to count, unless one holds that count."""
        if named is not None:
            return None if all(map(is_number, self.records.values(named)[:5])) else named
        kind = columns.length_kind(columns.normal(name))
        return None if kind and kind[1] in (self.part.options.unit, UNSTATED) else self.text

    def _length_column(self) -> str | None:
        records, ranked = self.records, {}
        for normal, name in records.names.items():
            kind = columns.length_kind(normal)
            if kind and name != self.text and (kind[0] == 0 or self._is_numeric(name)):
                ranked[name] = -1 if kind[1] == self.part.options.unit else kind[0]
        if len(records.names) == 1:
            ranked = dict.fromkeys(filter(self._is_numeric, records.names.values()), 0) or ranked
        elif not records.headed:
            self.span = self._span_in_order()
            if self.span:
                return None
            # The first column holds ids, unless it has fractions, as a start would.
            timed = any(re.fullmatch(r"\d+[.,]\d+", value) for value in records.values("1"))
            timed = timed or any(p.start == "1" and p.likely for p in contents.time_pairs(records))
            ranked = dict.fromkeys(filter(self._is_numeric, list(records.names)[not timed :]), 0)
            if ranked and self._are_classes(list(ranked)):
                return None
            if self._is_vocabulary():
                seems = "this seems to be words with their counts or numbers"
                raise CorpusError(f"{self.path}: {seems}; --column 2 takes those as lengths")
            self.id = self.id or (None if self._is_numeric("1") and not ranked else "1")
        best = [name for name, rank in ranked.items() if rank == min(ranked.values())]
        if len(best) > 1:
            which = f"columns {listed(best[:-1])} and {best[-1]}"
            ways = f"--column takes one of {listed(ranked)}"
            if not records.headed:
                ways = contents.ways_to_read(records, best)
            raise CorpusError(
                f"{self.path}: several columns may hold the lengths ({which}); {ways}"
            )
        if len(ranked) > 1:
            self.part.note(f"--column also takes {listed(n for n in ranked if n not in best)}")
        return best[0] if best else None

    def _are_classes(self, names: list[str]) -> bool:
        """Whether the numbers are a few labels of sentences or sounds, as for classification."""
        has_prose = any(contents.holds_prose(self.records, name) for name in self.records.names)
        return contents.are_classes(self.records, names) and (self.audio is not None or has_prose)

    def _is_vocabulary(self) -> bool:
        """Whether these are words with their counts or numbers. Ids have digits, or one size."""
        words = [key for key in self.records.values("1") if key.lstrip("\u2581").isalpha()]
        many = len(words) > max(9, len(self.records.sample) / 2) and len(set(map(len, words))) > 3
        return many and "".join(self.records.values("2")).isdigit()

    def _is_numeric(self, name: str) -> bool:
        return contents.holds_numbers(self.records, name)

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
                if self._start_in_milliseconds:
                    place = (place[0], start(row) / 1000, (size or 0) / 1000)
                elif part.unit != "seconds":
                    place = _UNPLACED
            item = name_of(row, name), size, row.get(text) if text else None, place, None
            return item if adjust is None else adjust(row, item)

        before = part.count
        part.collect(self.path, self.records.rows(), convert)
        very_long = total > _VERY_LONG * (part.count - before)
        if very_long and part.unit == "seconds" and not part.options.unit:
            part.note("these are very long for seconds; --unit names another unit")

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
        if name is None or not self._is_numeric(name):
            return None
        start = self.numbers(name)
        return lambda row: 0.0 if row.get(name) in (None, "") else start(row)


def locate(value: Any) -> tuple[str | None, tuple[Any, ...] | None]:
    """The name and the place of the audio in a cell."""
    if isinstance(value, list) and value:  # a file a channel
        value = value[0]
    if isinstance(value, dict):
        if "place" in value:  # inside a Parquet file
            return value["name"], value["place"]
        value = value.get("path") or value.get("file")
    return (value, (value,)) if value else (None, None)


def _is_text(value: object) -> bool:
    return isinstance(value, str | list) and not is_number(value)


def is_audio(value: object) -> bool:
    """Whether a cell names or holds audio."""
    embedded = isinstance(value, dict) and "place" in value
    return embedded or columns.is_audio_name(locate(value)[0])


def _is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) < 200 and not is_number(value)
