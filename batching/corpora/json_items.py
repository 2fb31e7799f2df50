"""Where the items of a JSON document are: at its top, under a key, or in columns."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from . import columns
from .numbers import is_number

_SPACE = re.compile(r"\s*")
MOST_KEYS = 50  # an object with more is keyed by id
_DEEPEST = 4


class Member(NamedTuple):
    """An element of an array, or a key of an object with its value."""

    start: int
    key: str | None
    value_start: int
    value: Any


def members(text: str, at: int | None = None) -> Iterator[Member]:
    """The document's top level, or the array or object that starts ``at``, one member at a time.

    ``json.loads`` would hide their places, and drop repeated keys.
    """
    decode = json.JSONDecoder().raw_decode

    def skip(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    def after(mark: str, position: int) -> int:
        if not text.startswith(mark, position):
            raise json.JSONDecodeError(f"Expecting {mark!r}", text, position)
        return skip(position + 1)

    is_top = at is None
    at = skip(at or 0)
    opener, closer = "{}" if text.startswith("{", at) else "[]"
    at = after(opener, at)
    while not text.startswith(closer, at):
        start, key = at, None
        if opener == "{":
            after('"', at)
            key, at = decode(text, at)
            at = after(":", skip(at))
        value, end = decode(text, at)
        yield Member(start, key, at, value)
        at = skip(end)
        if not text.startswith(closer, at):
            at = after(",", at)
    if is_top and skip(at + 1) < len(text):
        raise json.JSONDecodeError("Extra data", text, skip(at + 1))


def members_under(text: str, path: list[str], at: int | None = None) -> Iterator[Member]:
    """The members of whatever the keys of ``path`` lead to. Arrays on the way are all entered."""
    if not path:
        yield from members(text, at)
        return
    for _, key, value_start, value in members(text, at):
        if isinstance(value, dict | list):
            del value  # it is parsed again, and may be large
            if key is None:
                yield from members_under(text, path, value_start)
            elif key == path[0] or fnmatchcase(key, path[0]):
                yield from members_under(text, path[1:], value_start)


def first_members(text: str) -> dict[str, Any]:
    """The first keys of a document with their values. An array gives its first element's."""
    with suppress(ValueError, RecursionError):  # reading the rows says what is wrong, and where
        first = list(islice(members(text), MOST_KEYS + 1))
        if first and first[0].key is None:
            return first[0].value if isinstance(first[0].value, dict) else {}
        return {member.key or "": member.value for member in first}
    return {}


def collections_in(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The path to each array or object of items within a value, with its first item."""
    if not isinstance(value, dict | list) or not value or len(path) > _DEEPEST:
        return
    first = value[0] if isinstance(value, list) else next(iter(value.values()))
    is_keyed = isinstance(value, dict) and is_keyed_by_id(value)
    is_map = isinstance(value, dict) and is_number(first) and not is_record(value)
    if path and (is_keyed or is_map or isinstance(value, list)):
        yield ".".join(path), first
    if is_keyed or isinstance(value, list):
        value, path = first, (*path, "*") if is_keyed else path
    for key in islice(value, MOST_KEYS) if isinstance(value, dict) else ():
        # A chat's turns are one item. A dot in a key would split the path.
        if columns.normal(key) not in columns.TURNS:
            yield from collections_in(value[key], (*path, key.replace(".", "?")))


def keys_to_offer(top: dict[str, Any]) -> list[str]:
    """What ``--records`` may name: the keys whose items state lengths, or else all with objects."""
    found = {key: first for key, first in collections_in(top) if isinstance(first, dict)}
    return [key for key, first in found.items() if _name_a_length(first)] or list(found)


def _name_a_length(fields: Iterable[str]) -> bool:
    """Whether the fields include a length, or a start and its end."""
    names = [columns.normal(name) for name in fields]
    # A list named `tokens` or `words` is one item's, not a count for each.
    kinds = filter(None, map(columns.length_kind, names))
    has_length = any(rank < columns.COUNTS_RANK for rank, _ in kinds)
    return has_length or columns.span_columns(names) is not None


def is_record(top: dict[str, Any]) -> bool:
    """Whether an object has the fields of one item."""
    names = [columns.normal(key) for key in islice(top, MOST_KEYS)]
    return any(columns.is_known(name) or name in columns.TURNS + columns.PROMPTS for name in names)


def is_keyed_by_id(document: dict[str, Any]) -> bool:
    """Whether most of an object's values are items, which share a field."""
    values = list(islice(document.values(), MOST_KEYS))
    records = [value for value in values if isinstance(value, dict)]
    fields = Counter(key for record in records for key in islice(record, MOST_KEYS))
    # What only wraps further items, as in {"train": {"data": [...]}}, is no item.
    wrappers = {key for record in records[:1] for key in fields if _wraps(key, record.get(key))}
    shared = {key for key, count in fields.items() if 2 * count > len(values)} - wrappers
    return bool(shared) and (len(values) > 1 or is_record(dict.fromkeys(shared)))


def _wraps(key: str, value: Any) -> bool:
    is_field = columns.normal(key) in (*columns.TURNS, *columns.EXAMPLE)
    return not is_field and isinstance(value, list) and any(isinstance(v, dict) for v in value[:1])


def columns_of(document: dict[str, Any]) -> dict[str, list[Any]]:
    """The columns of a table that is stored as a list or an object for each; else nothing."""
    found = {
        key: list(value.values()) if isinstance(value, dict) else value
        for key, value in document.items()
        if isinstance(value, dict | list)
    }
    if set(found) >= {"columns", "data"} and all(isinstance(row, list) for row in found["data"]):
        by_column = map(list, zip_longest(*found["data"]))  # pandas' orient="split"
        found = dict(zip(map(str, found["columns"]), by_column, strict=False))
    numeric = [key for key, cells in found.items() if cells and is_number(cells[0])]
    return found if _name_a_length(numeric) else {}
