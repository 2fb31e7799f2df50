"""How a table's rows give their lengths, and in which unit."""

import re
from collections.abc import Callable
from statistics import median

from .. import columns, contents
from ..cells import count_tokens, texts_in
from ..errors import BadRow, CorpusError, listed
from ..json_items import keys_to_offer
from ..numbers import between, is_number
from ..options import UNSTATED
from ..parquet import read_parquet
from ..part import VERY_LONG
from .plain_text import COUNTERS, counter
from .table_roles import Roles, Row, Span

_BARE_DURATION = re.compile(r"(audio_)?(durations?|dur)")  # seconds by custom, not by name
_CALENDAR = 1e9  # a start beyond this is a date, in seconds since 1970


class Lengths:
    """Chooses among the ways to a length: what the user names, familiar names, then the values."""

    def __init__(self, roles: Roles) -> None:
        self.roles = roles
        self.path = roles.path
        self.part = roles.part
        self.records = roles.records

    def choose(self) -> Callable[[Row], float | None]:
        """What gives a row's length. It also tells the part the column and the unit."""
        part, records = self.part, self.records
        named, unit = self.roles.named("column"), part.options.unit
        if part.options.end_column is not None and self.roles.span:
            return self._span_lengths(self.roles.span)
        name = named or self.roles.usual_length or self._length_column()
        if unit in COUNTERS and (text := self._counted(name, named)):
            return self._text_lengths([text])
        if name is not None and not (named and contents.holds_lists(records, name)):
            stated = (columns.length_kind(columns.normal(name)) or (0, UNSTATED))[1]
            if stated == UNSTATED and name == self.roles.usual_length:
                stated = self.roles.usual_unit
            return self._column_lengths(name, stated)
        if name is None and self.roles.span:
            return self._span_lengths(self.roles.span)
        loose = self._loosely_named()
        if name is None and self.roles.audio is not None:
            if ways := contents.ways_to_read(records, list(loose)):
                part.length_advice = f"; without it, {ways}"
            return lambda row: None
        if tokens := name or self._token_column():
            part.column, part.unit = f"the lists in {tokens!r}", part.option("unit") or "tokens"
            return lambda row: count_tokens(row[tokens])
        if turns := self.roles.first(columns.TURNS, lambda cell: isinstance(cell, list)):
            return self._text_lengths([*filter(None, [records.find("system")]), turns])
        fields = [records.names[field] for field in columns.EXAMPLE if field in records.names]
        if records.find(*columns.PROMPTS) and records.find(*columns.EXAMPLE[-4:]):
            return self._text_lengths(fields)
        if not records.sample:
            return lambda row: 0.0  # no rows, or only bad ones: `collect` will say which

        # No name is familiar.
        if len(loose) == 1 and UNSTATED not in loose.values():
            return self._column_lengths(*loose.popitem())
        if not loose and (span := self._span_in_order()):
            return self._span_lengths(span)
        if videos := self.roles.first(tuple(records.names), columns.is_media_name):
            self.roles.audio = videos
            return lambda row: None
        raise CorpusError(
            f"{self.path}: cannot tell which column holds the lengths; {self._ways()}"
        )

    def _column_lengths(self, name: str, stated: str) -> Callable[[Row], float]:
        unit = self.part.option("unit")
        if contents.holds_milliseconds(self.records, name):
            unit = unit or "milliseconds"
        if (
            not unit
            and name != self.roles.usual_length
            and _BARE_DURATION.fullmatch(columns.normal(name))
        ):
            lengths = [length for (length,) in contents.sample_numbers(self.records, name)]
            unit = self._milliseconds_by_text(lengths)
        if not unit and stated == UNSTATED and self._are_spoken_seconds(name):
            unit = "seconds"
        self.part.column, self.part.unit = f"column {name!r}", unit or stated
        return self.roles.numbers(name, self.part.unit)

    def _span_lengths(self, span: Span) -> Callable[[Row], float]:
        part = self.part
        part.column = f"{span.end!r} minus {span.start!r}"
        part.unit = part.option("unit") or self._unit_of(span)
        if span.unit != "seconds":
            self.roles.start = span.start
        self.roles.start_in_milliseconds = (
            part.unit == "milliseconds" and self.roles.start == span.start
        )
        first, last = (
            self.roles.numbers(span.start, span.unit),
            self.roles.numbers(span.end, span.unit),
        )
        return lambda row: between(first(row), last(row))

    def _unit_of(self, span: Span) -> str:
        """Times are seconds by custom, but whole numbers often count something shorter."""
        if contents.holds_milliseconds(self.records, span.end):
            return "milliseconds"
        named = columns.unit_in(columns.normal(span.end))
        is_open = span.unit in ("seconds", UNSTATED) and not named
        spans = contents.sample_numbers(self.records, span.start, span.end)
        on_clock = any(":" in str(value) for value in self.records.values(span.end))
        if not is_open or not spans or on_clock or any(t % 1 for times in spans for t in times):
            return span.unit
        lengths = [end - start for start, end in spans]
        if unit := self._milliseconds_by_text(lengths):
            return unit
        if span.unit == "seconds" and median(lengths) >= VERY_LONG and spans[0][0] < _CALENDAR:
            raise CorpusError(
                f"{self.path}: {span.start!r} and {span.end!r} are whole numbers, and too far "
                "apart to be sure of seconds; --unit takes one of milliseconds, samples, seconds"
            )
        if span.unit == "seconds" and median(lengths) >= VERY_LONG / 10:
            self.part.note("whole numbers were taken for seconds; --unit names another unit")
        return span.unit

    def _milliseconds_by_text(self, lengths: list[float]) -> str | None:
        text = self.roles.text or self.records.find("word", "token")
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
        if len(pairs) != 1:
            return None
        self.roles.start = pairs[0].start
        return self.roles.span_of(pairs[0].start, pairs[0].end)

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
        if records.kind.startswith("JSON"):
            keys = keys_to_offer(records.sample[:1], records.path_inside())
            ways = f"--records takes one of {listed(keys)}; {ways}".rstrip("; ") if keys else ways
        return ways or f"none of {listed(names)} can be measured"

    def _counted(self, name: str | None, named: str | None) -> str | None:
        """The column whose words or characters to count, unless one holds that count."""
        if named is not None:
            return None if all(map(is_number, self.records.values(named)[:5])) else named
        kind = columns.length_kind(columns.normal(name))
        return None if kind and kind[1] in (self.part.options.unit, UNSTATED) else self.roles.text

    def _length_column(self) -> str | None:
        records, ranked = self.records, {}
        for normal, name in records.names.items():
            kind = columns.length_kind(normal)
            if kind and name != self.roles.text and (kind[0] == 0 or self._is_numeric(name)):
                ranked[name] = -1 if kind[1] == self.part.options.unit else kind[0]
        if len(records.names) == 1:
            ranked = dict.fromkeys(filter(self._is_numeric, records.names.values()), 0) or ranked
        elif not records.headed:
            self.roles.span = self._span_in_order()
            if self.roles.span:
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
            self.roles.id = self.roles.id or (None if self._is_numeric("1") and not ranked else "1")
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
        return contents.are_classes(self.records, names) and (
            self.roles.audio is not None or has_prose
        )

    def _is_vocabulary(self) -> bool:
        """Whether these are words with their counts or numbers. Ids have digits, or one size."""
        words = [key for key in self.records.values("1") if key.lstrip("\u2581").isalpha()]
        many = len(words) > max(9, len(self.records.sample) / 2) and len(set(map(len, words))) > 3
        return many and "".join(self.records.values("2")).isdigit()

    def _is_numeric(self, name: str) -> bool:
        records = self.records
        return contents.holds_numbers(records, name) or contents.holds_milliseconds(records, name)
