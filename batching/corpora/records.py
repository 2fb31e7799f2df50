"""Every kind of table and manifest as one thing: numbered dicts."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from .cells import numbers_in, texts_in
from .columns import TOKEN_LISTS, normal
from .errors import BadRow
from .numbers import decimal_mark, is_number, to_length

Rows = Iterator[tuple[int, Any]]  # a line number, and a record or the BadRow in its place
_DEEPEST = 5
_LONGEST_TUPLE = 4


@dataclass
class Records:
    """The records of a file. ``rows()`` starts from the top each time."""

    kind: str
    rows: Callable[[], Rows]
    delimiter: str | None = None
    headed: bool = True
    fields: Sequence[str] = ()  # where the file declares them; else the first records tell
    title: str = ""  # the line above a table
    keys: Callable[[], list[str]] = list  # what `records` could name in a JSON file

    @cached_property
    def sample(self) -> list[dict[str, Any]]:
        """The first records."""
        return [record for _, record in islice(self.rows(), 200) if isinstance(record, dict)]

    @cached_property
    def names(self) -> dict[str, str]:
        """The fields' names as the file has them, by their normal form."""
        names = self.fields or dict.fromkeys(name for record in self.sample for name in record)
        return {normal(name): name for name in names}

    def find(self, *names: str) -> str | None:
        """The file's name for the first of these fields that it has."""
        return next((self.names[name] for name in names if name in self.names), None)

    def values(self, name: str | None) -> list[Any]:
        """A field's first values, without the empty ones."""
        values = (record.get(name) for record in self.sample if name is not None)
        return [value for value in values if value is not None and value != ""]

    def numbers(self, name: str | None) -> list[float]:
        """A field's first numbers; none if any of them could be no length."""
        values = [str(value).removesuffix("ms") for value in self.values(name)]
        mark = decimal_mark(values) or "."
        with suppress(BadRow):
            return [to_length(value, mark) for value in values if is_number(value)]
        return []

    def mostly(self, name: str, test: Callable[[Any], object]) -> bool:
        """Whether more than half of a field's values pass the test."""
        values = self.values(name)
        return 2 * sum(bool(test(value)) for value in values) > len(values)

    def holds_numbers(self, name: str) -> bool:
        """Whether at least half of a field's values are numbers."""
        values = self.values(name)
        return 2 * sum(map(is_number, values)) >= len(values) > 0 or self.holds_milliseconds(name)

    def holds_milliseconds(self, name: str) -> bool:
        """Whether a field's cells name their unit, as in ``1500 ms``."""
        return self.mostly(name, lambda cell: str(cell)[-2:] == "ms" and is_number(cell[:-2]))

    def holds_fractions(self, name: str) -> bool:
        """Whether a field has numbers that are written as only seconds are."""
        return any(re.search("[.,:\uff0e]", str(v)) for v in filter(is_number, self.values(name)))

    def holds_prose(self, name: str) -> bool:
        """Whether a field has texts of several words."""
        with suppress(BadRow):
            return any(" " in text for text in texts_in(self.values(name)))
        return False

    def nested_fields(self) -> list[str]:
        """The paths to values inside the first record's fields, such as ``input.0.shape.0``."""
        first = self.sample[0] if self.sample else {}
        outer = (name for name in first if not TOKEN_LISTS.fullmatch(normal(name)))
        paths = [path for name in outer for path, _ in leaves(first[name], name) if path != name]
        # A long list, or one of several objects, holds items and not fields.
        of_items = rf"(.*?\.)({_LONGEST_TUPLE}$|1\.)"
        lists = tuple({found[1] for path in paths if (found := re.match(of_items, path))})
        return [path for path in paths if not path.startswith(lists)][:50]

    def with_nested(self, names: Sequence[str]) -> "Records":
        """The same records, with a field for each of these paths that leads to a value."""
        paths = {n: n.split(".") for n in names if "." in n and n not in self.names.values()}
        for path in paths.values():
            path[0] = self.find(normal(path[0])) or path[0]
        names = [n for n in paths if any(_follow(row, paths[n]) is not None for row in self.sample)]
        if not names:
            return self

        def rows() -> Rows:
            for number, row in self.rows():
                if isinstance(row, dict):
                    row = row | {name: _follow(row, paths[name]) for name in names}
                yield number, row

        return replace(self, rows=rows, fields=[*self.names.values(), *names])


def leaves(value: Any, path: str, depth: int = 1) -> Iterator[tuple[str, Any]]:
    """The plain values within a value, with their paths. Of a list, only the first few."""
    if isinstance(value, list):
        value = dict(enumerate(value[: _LONGEST_TUPLE + 1]))
    if not isinstance(value, dict):
        yield path, value
    elif depth < _DEEPEST:
        for key in islice(value, 50):
            yield from leaves(value[key], f"{path}.{key}", depth + 1)


def _follow(value: Any, path: list[str]) -> Any:
    for key in path:
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict):
            value = value.get(key)
        elif key == "sum" and (numbers := numbers_in(value)):
            value = round(sum(numbers), 9 if any(number % 1 for number in numbers) else None)
        else:
            return None
    return value
