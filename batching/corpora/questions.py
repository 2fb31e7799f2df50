"""The question for a table that names no length: its candidate columns, each with its option."""

import re
import shlex
from itertools import pairwise

from . import columns
from .cells import is_token_list, numbers_in
from .columns import loose_length_unit
from .errors import listed, shown
from .options import UNSTATED
from .records import Records

MOST_OFFERED = 6  # columns of each kind
_MOST_SPEAKERS = 10_000


def ask(records: Records) -> str:
    """All the options that would give lengths, counting lists and texts included."""
    ways = ways_to_read(records)
    for name in _candidates(records):
        option = f"--column {shlex.quote(name)}"
        if records.mostly(name, is_token_list) and f"--column {name}." not in "".join(ways):
            ways.append(f"{option} counts the elements of its lists")
        elif records.holds_prose(name) and not records.mostly(name, numbers_in):
            ways.append(f"{option} --unit words counts a text ({shown(records.values(name)[0])})")
    last_resort = "no column seems to hold lengths or audio files; name one with --column"
    return "; ".join(ways[: 2 * MOST_OFFERED]) or last_resort


def ways_to_read(records: Records) -> list[str]:
    """The options that would take lengths from a table's numbers, also from those inside lists."""
    records = records.with_nested(records.nested_fields())
    pairs = time_pairs(records)[:MOST_OFFERED]
    ways = [
        f"--start-column {shlex.quote(start)} --end-column {shlex.quote(end)} "
        f"({_sample(records, start)} to {_sample(records, end)})"
        for start, end in pairs
    ]
    starts = [start for start, _ in pairs if loose_length_unit(start) is None]
    names = [name for name in _candidates(records) if name not in starts]
    names = [name for name in names if not columns.is_time_name(name)]
    sums = [f"{name}.sum" for name in names if _lists_durations(records, name)]
    numeric = [name for name in names if _may_hold_lengths(records, name)]
    numeric.sort(key=lambda name: loose_length_unit(name) is None)
    return ways + column_ways(records.with_nested(sums), numeric + sums)


def column_ways(records: Records, names: list[str]) -> list[str]:
    """The option that takes each column's numbers, with the first of them."""
    ways = [f"look at columns {listed(names[:-1])} and {names[-1]}"] if names[1:] else []
    for name in names[:MOST_OFFERED]:
        way = f"--column {shlex.quote(name)}"
        if loose_length_unit(name) in (None, UNSTATED) and records.holds_fractions(name):
            way += " --unit seconds"
        adds = "the sum of each row's numbers: " if name.endswith(".sum") else ""
        ways.append(f"{way} ({adds}{_sample(records, name)})")
    return ways


def time_pairs(records: Records) -> list[tuple[str, str]]:
    """The neighbouring columns of numbers that could be a start and an end."""
    pairs = []
    for start, end in pairwise(_candidates(records)):
        if _may_hold_lengths(records, start) and _may_hold_lengths(records, end):
            starts = records.numbers(start)
            lengths = [b - a for a, b in zip(starts, records.numbers(end), strict=False)]
            is_ordered = any(lengths) and 10 * sum(x < 0 for x in lengths) <= len(lengths)
            are_alike = sum(lengths) < sum(starts) or records.holds_fractions(start)
            if is_ordered and (are_alike or 0 in starts or columns.is_time_name(start)):
                pairs.append((start, end))
    return pairs


def _candidates(records: Records) -> list[str]:
    return [name for name in records.names.values() if not columns.is_label_name(name)][:100]


def _sample(records: Records, name: str) -> str:
    return ", ".join(str(value)[:20] for value in records.values(name)[:3])


def _lists_durations(records: Records, name: str) -> bool:
    """Whether the cells list a number for each part of an item, and no shape or span."""
    if records.holds_numbers(name) or not records.mostly(name, numbers_in):
        return False
    lists = list(map(numbers_in, records.values(name)))
    has_fractions = any(number % 1 for numbers in lists for number in numbers)
    is_tuple = records.delimiter is None and len(set(map(len, lists))) == 1
    return loose_length_unit(name) is not None or (has_fractions and not is_tuple)


def _may_hold_lengths(records: Records, name: str) -> bool:
    """Not if a column's whole numbers behave as those of rows, speakers or classes do."""
    numbers = records.numbers(name) if records.holds_numbers(name) else []
    is_named = loose_length_unit(name) is not None or columns.is_time_name(name)
    if is_named or len(numbers) < 2 or records.holds_fractions(name):
        return bool(numbers)
    steps = [after - before for before, after in pairwise(numbers)]
    counts_rows = len(steps) > 1 and set(steps) == {1}
    comes_in_runs = 3 * steps.count(0) > len(steps)
    # Lists for speech synthesis number their speakers.
    is_synthesis = records.delimiter == "|" and not records.headed and max(numbers) < _MOST_SPEAKERS
    if counts_rows or comes_in_runs or is_synthesis or max(numbers) <= 1:
        return False

    # The ids and paths of each row. A speaker's number is often a part of them.
    names = [re.findall(r"'(\S*[^\d\s.,']\S*)'", str([*row.values()])) for row in records.sample]
    if any(map(columns.is_media_name, names[0])) and 2 * len(set(numbers)) <= len(numbers):
        return False
    inside = [map(float, re.findall(r"\d+", " ".join(row))) for row in names]
    return not all(number in row for number, row in zip(numbers, inside, strict=False))
