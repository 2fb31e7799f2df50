"""How a table's rows give their lengths: from a named field, from the audio, or not unasked."""

import re
from collections.abc import Callable

from .. import columns, questions
from ..cells import count_tokens, is_token_list, numbers_in, texts_in
from ..errors import BadRow, CorpusError, listed
from ..numbers import between, is_number
from ..options import UNSTATED
from ..parquet import read_parquet
from .plain_text import COUNTERS, counter
from .table_roles import Roles, Row, Span

Length = Callable[[Row], float | None]  # None: ask the audio


class Lengths(Roles):
    """Finds the source of a table's lengths, and tells the part the column and the unit."""

    def lengths(self) -> Length:
        """What gives a row's length."""
        named = self.named("column")
        if not self.records.sample:
            return lambda row: 0.0  # no rows, or only bad ones: `collect` will say which
        return self._named(named) or self._from_audio() or self._without_audio() or self._ask()

    def _named(self, named: str | None) -> Length | None:
        """From a field that the user, the format or a known name gives."""
        options = self.part.options
        if options.end_column is not None and self.span:
            return self._span_lengths(self.span)
        name = named or self.usual_length or self._known_column() or self._lone_number()
        if options.unit in COUNTERS and (text := self._counted(name, named)):
            return self._text_lengths([text])
        if named and self.records.mostly(named, is_token_list):
            return self._list_lengths(named)
        if name is not None:
            return self._column_lengths(name)
        return self._span_lengths(self.span) if self.span else None

    def _from_audio(self) -> Length | None:
        """From the audio, where each row is one whole file."""
        records = self.records
        if self.audio is None:
            return None
        if self.part.options.from_audio:
            return lambda row: None
        ways = questions.ways_to_read(records)
        if self.audio_question:
            raise CorpusError("; ".join([self.audio_question, *ways]))

        pairs = questions.time_pairs(records.with_nested(records.nested_fields()))
        files = list(map(str, records.values(self.audio)))
        if any(columns.is_time_name(start) or len(set(files)) < len(files) for start, _ in pairs):
            ways.append("--whole-files measures each row's whole file")
            raise CorpusError(f"{self.path}: the rows seem to be segments; {'; '.join(ways)}")
        self.part.other_ways = ways
        return lambda row: None

    def _without_audio(self) -> Length | None:
        """From the known fields of a text, or a name that only mentions a length. Else videos."""
        records, names = self.records, self.records.names
        lists = [name for name in names if columns.TOKEN_LISTS.fullmatch(name)]
        lists = [name for name in lists if records.mostly(names[name], is_token_list)]
        if "input_ids" in lists or len(lists) == 1:
            return self._list_lengths(names.get("input_ids") or names[lists[0]])
        if turns := self.first(columns.TURNS, lambda cell: isinstance(cell, list)):
            return self._text_lengths([*filter(None, [records.find("system")]), turns])
        if records.find(*columns.PROMPTS) and records.find(*columns.EXAMPLE[-4:]):
            return self._text_lengths([names[field] for field in columns.EXAMPLE if field in names])

        units = {name: columns.loose_length_unit(name) for name in names.values()}
        loose = [name for name in units if units[name] and records.holds_numbers(name)]
        if len(loose) == 1 and units[loose[0]] != UNSTATED:
            return self._column_lengths(loose[0])
        self.choose_audio(columns.is_media_name)
        return self._from_audio()

    def _ask(self) -> Length:
        records = self.records
        if records.kind == "Parquet":  # only familiar columns were read so far
            records = read_parquet(self.path, list(records.names.values()))
        question = questions.ask(records)
        if keys := records.keys():
            question = f"--records takes one of {listed(keys)}; {question}"
        raise CorpusError(f"{self.path}: cannot tell which column holds the lengths; {question}")

    def _known_column(self) -> str | None:
        records, options, ranked = self.records, self.part.options, {}
        for normal, name in records.names.items():
            kind = columns.length_kind(normal)
            if kind is None or name == self.text:
                continue
            # A `duration` without a number is a column of bad rows, unless it lists numbers.
            is_sure = kind[0] == 0 and not records.mostly(name, numbers_in)
            if is_sure or records.holds_numbers(name):
                ranked[name] = -1 if kind[1] == options.unit else kind[0]
        best = [name for name, rank in ranked.items() if rank == min(ranked.values())]
        # The length of a text is seldom the one that counts for speech.
        is_of_text = any(ranked[name] > 0 and columns.counts_text(name) for name in best)
        beside_audio = is_of_text and self.audio and not options.unit
        if (len(best) > 1 or beside_audio) and not options.from_audio:
            ways = questions.column_ways(records, sorted(best, key=columns.counts_text))
            ways += ["--from-audio measures the audio"] if self.audio else []
            raise CorpusError(f"{self.path}: cannot tell which length is meant; {'; '.join(ways)}")
        if len(ranked) > len(best):
            self.part.note(f"--column also takes {listed(n for n in ranked if n not in best)}")
        return best[0] if best else None

    def _lone_number(self) -> str | None:
        """The column of a file that has one number for each item, alone or after an id."""
        records = self.records
        *before, last = records.names.values() or [""]
        is_other = columns.is_label_name(last) or columns.is_time_name(last)
        if is_other or not records.holds_numbers(last) or before not in ([], ["1"]):
            return None
        if not before:
            return last
        has_times = len(records.sample) > 2 and questions.time_pairs(records)
        if has_times or records.holds_fractions("1"):
            return None  # the first column may be a start
        if records.mostly("1", lambda c: columns.is_media_name(c) or c.count(" ") > 1):
            return None
        # Ids have digits, or one size.
        words = [key for key in records.values("1") if key.lstrip("\u2581").isalpha()]
        are_words = len(words) > max(9, len(records.sample) / 2) and len(set(map(len, words))) > 3
        if are_words and not records.holds_fractions(last):
            seems = "this seems to be words with their counts or numbers"
            raise CorpusError(f"{self.path}: {seems}; --column 2 takes those as lengths")
        self.id = self.id or "1"
        return last

    def _counted(self, name: str | None, named: str | None) -> str | None:
        """The column whose words or characters to count, unless one holds that count."""
        if named is not None:
            return None if all(map(is_number, self.records.values(named)[:5])) else named
        kind = columns.length_kind(columns.normal(name))
        return None if kind and kind[1] in (self.part.options.unit, UNSTATED) else self.text

    def _column_lengths(self, name: str) -> Length:
        kind = columns.length_kind(columns.normal(name))
        unit = kind[1] if kind else columns.loose_length_unit(name)
        if unit in (None, UNSTATED) and name == self.usual_length:
            unit = self.usual_unit
        self.part.column = f"column {name!r}"
        self._set_unit(name, unit or UNSTATED)
        return self.numbers(name, self.part.unit)

    def _span_lengths(self, span: Span) -> Length:
        self.part.column = f"{span.end!r} minus {span.start!r}"
        self._set_unit(span.end, span.unit)
        if span.unit != "seconds":
            self.start = span.start
        first = self.numbers(span.start, self.part.unit)
        last = self.numbers(span.end, self.part.unit)
        return lambda row: between(first(row), last(row))

    def _set_unit(self, name: str, by_name: str) -> None:
        """The user's unit comes first, then one in the cells, then that of the column's name."""
        in_cells = "milliseconds" if self.records.holds_milliseconds(name) else None
        self.part.unit = self.part.option("unit") or in_cells or by_name
        in_name = re.search(r"(_s|secs?|seconds?)$", columns.normal(name))
        on_clock = self.records.mostly(name, lambda cell: re.search("[:sS]", str(cell)))
        self.part.seconds_by_custom = self.part.unit == "seconds" and not (in_name or on_clock)

    def _list_lengths(self, name: str) -> Length:
        self.part.column = f"the lists in {name!r}"
        self.part.unit = self.part.option("unit") or "tokens"
        return lambda row: count_tokens(row[name])

    def _text_lengths(self, names: list[str]) -> Length:
        self.part.column = "the text in " + ", ".join(map(repr, names))
        count = counter(self.path, self.part)
        if not self.part.options.unit:
            self.part.note("words are not tokens; a column input_ids gives a model's true lengths")

        def length(row: Row) -> float:
            if all(row.get(name) is None for name in names):
                raise BadRow(f"it has no text in {listed(names)}")
            return sum(map(count, texts_in([row.get(name) for name in names])))

        return length
