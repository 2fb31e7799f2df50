"""Every kind of table and manifest as one thing: numbered dicts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from .columns import TOKEN_LISTS, normal

Rows = Iterator[tuple[int, Any]]  # a line number, and a record or the BadRow in its place
_DEEPEST = 5
_LONGEST_TUPLE = 4  # a longer list holds items, not fields


@dataclass
class Records:
    """The records of a file. ``rows()`` starts from the top each time."""

    kind: str
    rows: Callable[[], Rows]
    delimiter: str | None = None
    headed: bool = True
    fields: Sequence[str] = ()  # where the file declares them; else the first records tell
    title: str = ""  # the line above a table
    under_key: bool = False  # whether they lie below the top of a JSON document
    path_inside: Callable[[], list[str]] = list  # the keys that lead into each of them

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

    def nested_fields(self) -> list[str]:
        """The paths to values inside the first record's fields, such as ``input.0.shape.0``."""
        first = self.sample[0] if self.sample else {}
        outer = (name for name in first if not TOKEN_LISTS.fullmatch(normal(name)))
        paths = (path for name in outer for path in _leaves(first[name], [str(name)]))
        return [".".join(path) for path in islice(paths, 50) if len(path) > 1]

    def with_nested(self, names: Sequence[str]) -> "Records":
        """The same records, with a field for each of these paths that leads to a value."""
        names = [name for name in names if "." in name and name not in self.names.values()]
        names = [n for n in names if any(_follow(row, n) is not None for row in self.sample)]
        if not names:
            return self

        def rows() -> Rows:
            for number, row in self.rows():
                if isinstance(row, dict):
                    row = row | {name: _follow(row, name) for name in names}
                yield number, row

        return replace(self, rows=rows, fields=[*self.names.values(), *names])


def _leaves(value: Any, path: list[str]) -> Iterator[list[str]]:
    if isinstance(value, list):
        longest = 1 if value and isinstance(value[0], dict) else _LONGEST_TUPLE
        value = dict(enumerate(value)) if len(value) <= longest else {}
    if not isinstance(value, dict):
        yield path
    elif len(path) < _DEEPEST:
        for key, inner in value.items():
            yield from _leaves(inner, [*path, str(key)])


def _follow(value: Any, path: str) -> Any:
    for key in path.split("."):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict):
            value = value.get(key)
        else:
            return None
    return value
