"""Every kind of table and manifest as one thing: numbered dicts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from .columns import normal

Rows = Iterator[tuple[int, Any]]  # a line number, and a record or the BadRow in its place


@dataclass
class Records:
    """The records of a file. ``rows()`` starts from the top each time."""

    kind: str
    rows: Callable[[], Rows]
    delimiter: str | None = None
    headed: bool = True
    fields: Sequence[str] = ()  # where the file declares them; else the first records tell
    title: str = ""  # the line above a table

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
