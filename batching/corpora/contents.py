"""What a table's columns hold, going by its first rows, and the options that would read them."""

import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from statistics import mean, median
from typing import NamedTuple

from . import columns
from .cells import is_token_list, texts_in
from .errors import BadRow, listed
from .numbers import decimal_mark, is_number, to_length
from .records import Records

_START_NAME = re.compile(r"(?i)start|begin|onset|from|(time|span|range|segment)\w*\.0$")
_FEWEST_IN_ORDER = 4  # fewer rows follow each other by chance
_MOST_COMPARED = 50  # columns
_SPEECH_RATE = (3, 40)  # characters a second, from Chinese to fast English


class Pair(NamedTuple):
    """Two neighbouring columns, of which the second is never the smaller."""

    start: str
    end: str
    in_order: bool  # whether most rows start after the end of the row before
    likely: bool  # whether anything but their sizes says that they are times


def holds_numbers(records: Records, name: str) -> bool:
    """Whether at least half of a column's values are numbers."""
    values = records.values(name)
    return 2 * sum(map(is_number, values)) >= len(values) > 0


def holds_fractions(records: Records, name: str) -> bool:
    """Whether a column has numbers that are written as only seconds are."""
    values = filter(is_number, records.values(name))
    return any(re.search(r"[.,:]", str(value)) for value in values)


def holds_milliseconds(records: Records, name: str) -> bool:
    """Whether a column's cells name their unit, as in ``1500 ms``."""
    texts = [str(value) for value in records.values(name)]
    return 2 * sum(text.endswith("ms") and is_number(text[:-2]) for text in texts) > len(texts)


def holds_lists(records: Records, name: str) -> bool:
    """Whether most of a column's values are lists of tokens."""
    values = records.values(name)
    return 2 * sum(map(is_token_list, values)) > len(values)


def holds_prose(records: Records, name: str) -> bool:
    """Whether a column has texts of several words."""
    try:
        return any(" " in text for text in texts_in(records.values(name)))
    except BadRow:
        return False


def numeric_columns(records: Records) -> list[str]:
    """The names of the columns that hold numbers."""
    return [name for name in records.names.values() if holds_numbers(records, name)]


def are_classes(records: Records, names: list[str]) -> bool:
    """Whether the numbers in a text file's columns are a few labels, as for classification."""
    values = [value for name in names for value in records.values(name)]
    return 3 * len(set(values)) <= len(values) and all(len(value) < 3 for value in values)


def is_evident_table(records: Records) -> bool:
    """Whether a text of any name is a table: its rows have seconds, or audio and a number."""
    numeric = numeric_columns(records)
    if len(records.names) < 2 or not numeric:
        return False
    if records.delimiter != " " and any(holds_fractions(records, name) for name in numeric):
        return True
    return any(map(columns.is_audio_name, records.sample[0].values()))


def sample_numbers(records: Records, *names: str) -> list[tuple[float, ...]]:
    """These columns of the first rows, where all are numbers."""
    marks = {name: decimal_mark(records.values(name)) or "." for name in names}
    found = []
    for row in records.sample:
        try:
            found.append(tuple(to_length(row.get(name), marks[name]) for name in names))
        except BadRow:
            continue  # collecting reports it
    return found


def time_pairs(records: Records) -> Iterator[Pair]:
    """The columns that could be a start and an end, whatever their names."""
    for start, end in pairwise(numeric_columns(records)[:_MOST_COMPARED]):
        spans = sample_numbers(records, start, end)
        lengths = [last - first for first, last in spans]
        if not any(lengths) or 10 * sum(length < 0 for length in lengths) > len(lengths):
            continue
        is_counter = spans[1:] and all(b[0] - a[0] == 1 for a, b in pairwise(spans))
        if is_counter and any(length != 1 for length in lengths):
            continue
        following = sum(b[0] >= a[1] for a, b in pairwise(spans))
        in_order = len(spans) >= _FEWEST_IN_ORDER and 3 * following >= 2 * (len(spans) - 1)
        close = spans[2:] and 2 * median(lengths) < median(first for first, _ in spans)
        yield Pair(start, end, in_order, bool(in_order or close or _START_NAME.search(start)))


def fits_speech(records: Records, text: str | None, seconds: list[float]) -> bool:
    """Whether the first rows' texts would take about this long to say."""
    texts = [value for value in records.values(text) if isinstance(value, str)]
    if not texts or not any(seconds):
        return False
    characters = sum(map(len, texts)) / len(texts)
    return _SPEECH_RATE[0] <= characters / mean(seconds) <= _SPEECH_RATE[1]


def ways_to_read(records: Records, among: list[str] | None = None) -> str:
    """The options that would give lengths from these columns, or from any."""
    names = list(records.names.values()) if among is None else among
    pairs = [pair for pair in time_pairs(records) if pair.end in names]
    likely = [pair for pair in pairs if pair.likely]
    ways = [
        f"--start-column {shlex.quote(pair.start)} --end-column {shlex.quote(pair.end)} "
        "takes their difference"
        for pair in (likely or pairs)[:2]
    ]
    times = {name for pair in likely if pair.in_order for name in (pair.start, pair.end)}
    direct = [name for name in names if holds_numbers(records, name) or holds_lists(records, name)]
    texts = [name for name in names if name not in direct and holds_prose(records, name)]
    outer = {name.rpartition(".")[0] for name in direct}  # lists whose elements are offered
    direct = [name for name in direct if name not in times and name not in outer]
    if direct := [name for name in direct if columns.normal(name) not in columns.IDS]:
        ways.insert(len(ways) if likely else 0, f"--column takes one of {listed(direct)}")
    ways += [f"--column {shlex.quote(name)} --unit words counts a text" for name in texts[:3]]
    return "; ".join(ways)
