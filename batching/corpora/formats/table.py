"""Any table or manifest with a length column, or with audio to measure."""

import math
import re
import shlex
from collections.abc import Callable
from typing import Any

from .. import columns
from ..cells import count_tokens, is_token_list, texts_in
from ..errors import BadRow, CorpusError, listed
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
        self.path, self.part, self.records = source.path, part, source.table()
        self._usual_length, self._usual_unit = self.records.find(*length), unit
        self.text = self._named("text_column") or self._first(columns.TEXTS, _is_text)
        audio = (*columns.AUDIO, *self.records.names)
        self.audio = self._named("audio_column") or self._first(audio, is_audio)
        self.id = self._named("id_column") or self.records.find(*columns.IDS)
        # Audio in a struct is the clip itself, whatever it was once cut from.
        is_clip = any(isinstance(cell, dict) for cell in self.records.values(self.audio))
        self.span = span = columns.span_columns(self.records.names)
        starts = ["offset", "start", "start_time", "begin"]
        if span and span[2] == "seconds":  # an offset is the start, unless it follows an onset
            starts.insert(span[1] != "offset", span[0])
        self.start = None if is_clip else self.records.find(*starts)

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
        name = named or self._usual_length or self._length_column()
        if unit in COUNTERS and (text := self._counted(name, named)):
            return self._text_lengths([text])
        if name is not None and not (named and self._holds_lists(name)):
            stated = (columns.length_kind(columns.normal(name)) or (0, UNSTATED))[1]
            if stated == UNSTATED and name == self._usual_length:
                stated = self._usual_unit
            part.column, part.unit = f"column {name!r}", part.option("unit") or stated
            return self.numbers(name, part.unit)
        if name is None and self.span:
            start, end = (records.names[bound] for bound in self.span[:2])
            steps = self.span[2]
            part.column, part.unit = f"{end!r} minus {start!r}", part.option("unit") or steps
            self.start = self.start if steps == "seconds" else start
            first, last = self.numbers(start, steps), self.numbers(end, steps)
            return lambda row: between(first(row), last(row))
        if name is None and self.audio is not None:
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
        ways = self._ways() or f"none of {listed(records.names.values())} can be measured"
        raise CorpusError(f"{self.path}: cannot tell which column holds the lengths; {ways}")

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

    def _holds_lists(self, name: str) -> bool:
        values = self.records.values(name)
        return 2 * sum(map(is_token_list, values)) > len(values)

    def _holds_prose(self, name: str) -> bool:
        try:
            return any(" " in text for text in texts_in(self.records.values(name)))
        except BadRow:
            return False

    def _token_column(self) -> str | None:
        names = self.records.names
        familiar = filter(columns.TOKEN_LISTS.fullmatch, names)
        lists = [name for name in familiar if self._holds_lists(names[name])]
        lists = ["input_ids"] if "input_ids" in lists else lists
        return names[lists[0]] if len(lists) == 1 else None

    def _ways(self) -> str:
        """The options that would give lengths, going by what the columns hold."""
        names = list(self.records.names.values())
        if self.records.kind == "Parquet":  # only familiar columns were read so far
            self.records = read_parquet(self.path, names)
        direct = [name for name in names if self._is_numeric(name) or self._holds_lists(name)]
        texts = [name for name in names if name not in direct and self._holds_prose(name)]
        ways = [f"--column takes one of {listed(direct)}"] if direct else []
        ways += [f"--column {shlex.quote(name)} --unit words counts a text" for name in texts[:3]]
        return "; ".join(ways)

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
            # The first column holds ids, unless it has fractions, as a start would.
            timed = any(re.fullmatch(r"\d+[.,]\d+", value) for value in records.values("1"))
            ranked = dict.fromkeys(filter(self._is_numeric, list(records.names)[not timed :]), 0)
            if ranked and self._are_classes(list(ranked)):
                return None
            if self._is_vocabulary():
                seems = "this seems to be words with their counts or numbers"
                raise CorpusError(f"{self.path}: {seems}; --column 2 takes those as lengths")
            self.id = self.id or (None if self._is_numeric("1") and not ranked else "1")
        best = [name for name, rank in ranked.items() if rank == min(ranked.values())]
        if len(best) > 1:
            way = f"--column takes one of {listed(ranked)}"
            raise CorpusError(f"{self.path}: several columns may hold the lengths; {way}")
        if len(ranked) > 1:
            self.part.note(f"--column also takes {listed(n for n in ranked if n not in best)}")
        return best[0] if best else None

    def _are_classes(self, names: list[str]) -> bool:
        """Whether the numbers are a few labels of sentences or sounds, as for classification."""
        values = [value for name in names for value in self.records.values(name)]
        few = 3 * len(set(values)) <= len(values) and all(len(value) < 3 for value in values)
        return few and (self.audio is not None or any(map(self._holds_prose, self.records.names)))

    def _is_vocabulary(self) -> bool:
        """Whether these are words with their counts or numbers. Ids have digits, or one size."""
        words = [key for key in self.records.values("1") if key.lstrip("\u2581").isalpha()]
        many = len(words) > max(9, len(self.records.sample) / 2) and len(set(map(len, words))) > 3
        return many and "".join(self.records.values("2")).isdigit()

    def _is_numeric(self, name: str) -> bool:
        values = self.records.values(name)
        return 2 * sum(map(is_number, values)) >= len(values) > 0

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
                place = place if part.unit == "seconds" else _UNPLACED
            item = name_of(row, name), size, row.get(text) if text else None, place, None
            return item if adjust is None else adjust(row, item)

        before = part.count
        part.collect(self.path, self.records.rows(), convert)
        very_long = total > 1000 * (part.count - before)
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
