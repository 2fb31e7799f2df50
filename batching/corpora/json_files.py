"""JSON Lines and JSON as records, each with the line on which it starts."""

import json
import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from more_itertools import peekable

from .._text import TextFile, unpacked_name
from . import json_items
from .columns import AUDIO, IDS, is_known, is_media_name, normal
from .errors import BadRow, CorpusError, listed, shown
from .records import Records, Rows

MAX_VALUES = 1 << 22  # on one line of JSON Lines; each takes up to 70 bytes of memory
_TOO_DEEP = "nested deeper than the limit, which is Python's on recursion"
_USUAL_KEYS = ("segments", "utterances", "data")  # beside lists of words, speakers or fields


def read_json(file: TextFile, start: str, key: str | None, note: Callable[[str], None]) -> Records:
    """JSON Lines, or a document with its items at the top, under ``key``, or in columns.

    ``start`` is how the text begins.
    """
    as_lines = Records("JSON Lines", lambda: _json_lines(file), keys=lambda: _keys(file.lines()))
    if not start.startswith("[") and _has_many_documents(file, start):
        return as_lines if key is None else _under_key(file, key, file.lines)
    text = file.whole()
    if key is None and not start.startswith("["):
        top = json_items.first_members(text)
        is_one_record = "\n" not in text.strip() and json_items.is_record(top)
        if len(top) <= json_items.MOST_KEYS and not (is_one_record and _is_named(top)):
            if table := json_items.columns_of(top):
                return _from_columns(file, table)
            key = None if json_items.is_keyed_by_id(top) else _choose_key(file, top, note)
        if key is None and is_one_record:
            return as_lines
    return _under_key(file, key, lambda: [(1, text)])


def _keys(documents: Iterable[tuple[int, str]], but: str | None = None) -> list[str]:
    _, first = next(iter(documents))
    return [key for key in json_items.keys_to_offer(json_items.first_members(first)) if key != but]


def _has_many_documents(file: TextFile, start: str) -> bool:
    is_named_so = unpacked_name(file.path.name).endswith((".jsonl", ".ndjson"))
    if is_named_so or re.match(r".*\S\s*\n\{", start):
        return True
    # The second record may be indented or bad, or lie beyond `start`.
    try:
        first, _ = (line for _, line in islice(file.lines(), 2))
    except ValueError:  # a single line, or one that only a whole document may be as long as
        return False
    return first.rstrip().endswith("}") and first.count("{") <= first.count("}")


def _is_named(record: dict[str, Any]) -> bool:
    """Whether one item has an id or audio, so that its lists only describe it."""
    names = [key for key, value in record.items() if isinstance(value, str | int)]
    is_named = any(normal(key) in (*IDS, *AUDIO) for key in names)
    return is_named and not any(isinstance(record.get(key), list) for key in _USUAL_KEYS)


def _choose_key(file: TextFile, top: dict[str, Any], note: Callable[[str], None]) -> str | None:
    """The key of the items, unless they are at the top. Several keys need the user's choice."""
    found = dict(json_items.collections_in(top))
    keys = [key for key, first in found.items() if isinstance(first, dict)]
    outer = [key for key in keys if not key.startswith(tuple(f"{other}." for other in keys))]
    chosen = [key for key in outer if key.rpartition(".")[2] in _USUAL_KEYS] or outer
    if len(chosen) == 1:
        others = [key for key in keys if key not in chosen]
        also = f"; --records also takes {listed(others)}" if others else ""
        note(f"the items are those under {chosen[0]!r}{also}")
        return chosen[0]

    # Lists of numbers or of lists may be anything, so they are only offered.
    kinds = list if json_items.is_record(top) else list | int | float
    lists = [key for key, first in found.items() if isinstance(first, kinds)]
    if offered := json_items.keys_to_offer(top) or lists:
        every = "; --records . takes each list for an item" if lists[1:] and lists == [*top] else ""
        ways = f"--records takes one of {listed(offered)}{every}"
        raise CorpusError(f"{file.path}: cannot tell which key holds the items; {ways}")
    return None


def _under_key(
    file: TextFile, key: str | None, documents: Callable[[], Iterable[tuple[int, str]]]
) -> Records:
    path = [part for part in (key or "").split(".") if part]

    def rows() -> Rows:
        for line, text in documents():
            found = peekable(_json_document(file, text, line, path))
            if path and not found and not re.search(rf'"{re.escape(path[-1])}"\s*:\s*[{{\[]', text):
                keys = _keys([(line, text)])
                way = f"; --records takes one of {listed(keys)}" if keys else ""
                yield line, BadRow(f"nothing is listed under {key!r}{way}")
            yield from found

    return Records("JSON", rows, keys=lambda: _keys(documents(), but=key))


def _from_columns(file: TextFile, table: dict[str, list[Any]]) -> Records:
    sizes = {name: len(cells) for name, cells in table.items() if is_known(normal(name))}
    if len(set(sizes.values())) > 1:
        counts = listed(f"{name} has {size:,}" for name, size in sizes.items())
        raise CorpusError(f"{file.path}: its columns differ in their numbers of values: {counts}")
    table = {name: cells for name, cells in table.items() if len(cells) in sizes.values()}
    rows = [(0, dict(zip(table, row, strict=True))) for row in zip(*table.values(), strict=True)]
    return Records("JSON", lambda: iter(rows))


def _json_lines(file: TextFile, entry: type = dict) -> Rows:
    import msgspec

    decode: Any = msgspec.json.Decoder(entry, strict=False).decode
    for number, line in file.lines():
        if len(line) > MAX_VALUES and line.count(",") > MAX_VALUES:
            yield number, BadRow(f"more commas on one line than the limit of {MAX_VALUES:,}")
            continue
        try:
            record = decode(line)
        except (msgspec.DecodeError, ValueError, RecursionError):
            record = _converted(_parse_with_stdlib(line), entry)
        yield number, record


def typed_rows(records: Records, file: TextFile, entry: type) -> Rows:
    """The records as instances of a ``msgspec.Struct``."""
    if records.kind == "JSON Lines":
        return _json_lines(file, entry)
    return ((number, _converted(record, entry)) for number, record in records.rows())


def _converted(record: Any, entry: type) -> Any:
    import msgspec

    try:
        return record if type(record) is BadRow else msgspec.convert(record, entry, strict=False)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        return BadRow(_cause(error))


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg}, at column {error.colno}"
    return _TOO_DEEP if isinstance(error, RecursionError) else str(error)


def _parse_with_stdlib(line: str) -> dict[str, Any] | BadRow:
    """Python writes NaN and lone surrogates, which only its own parser takes back."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        return BadRow(_cause(error))
    return record if isinstance(record, dict) else BadRow(f"{shown(record)} is not a JSON object")


def _json_document(file: TextFile, text: str, first_line: int, path: list[str]) -> Rows:
    line, counted = first_line, 0
    try:
        for member in json_items.members_under(text, path):
            line += text.count("\n", counted, member.start)
            counted = member.start
            yield line, as_record(member.key, member.value)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise CorpusError(f"{file.path}, line {line}: {_cause(error)}") from None
    except (ValueError, RecursionError) as error:
        raise CorpusError(f"{file.path}, after line {line}: {_cause(error)}") from None


def as_record(key: str | None, value: Any) -> dict[str, Any] | BadRow:
    """A member of a document as an item. A bare number is its length, and a key its id."""
    if isinstance(value, list):
        if value and isinstance(value[0], dict):
            return BadRow("a list of objects where an item should be")
        value = {"value": value}
    elif not isinstance(value, dict):  # an audio path is no id, and its number may be anything
        value = {"value" if is_media_name(key) else "length": value}
    return value if key is None else {**value, "id": key}
