"""JSON Lines and JSON as records, each with the line on which it starts."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from more_itertools import peekable

from . import json_items
from .columns import AUDIO, IDS, PROMPTS, TURNS, is_known, normal
from .errors import BadRow, CorpusError, listed, shown
from .numbers import is_number
from .records import Records, Rows
from .text import TextFile, unpacked_name

MAX_VALUES = 1 << 22  # on one line of JSON Lines; each takes up to 70 bytes of memory
_TOO_DEEP = "nested deeper than the limit, which is Python's on recursion"
_USUAL_KEYS = ("segments", "utterances", "data")  # beside lists of words, speakers or fields


def read_json(file: TextFile, start: str, key: str | None, note: Callable[[str], None]) -> Records:
    """JSON Lines, or a document with its items at the top, under ``key``, or in columns.

    ``start`` is how the text begins.
    """
    if not start.startswith("[") and _has_many_documents(file, start):
        if key is None:
            return Records("JSON Lines", lambda: _json_lines(file))
        return _under_key(file, key, file.lines)
    text = file.whole()
    if key is not None:
        return _under_key(file, key, lambda: [(1, text)])

    top = {} if start.startswith("[") else _first_members(text)
    is_one_line = not start.startswith("[") and "\n" not in text.strip()
    is_one_record = is_one_line and _is_record(top)
    if is_one_record and _is_named(top):
        return Records("JSON Lines", lambda: _json_lines(file))
    if 0 < len(top) <= json_items.MOST_KEYS:
        if table := json_items.columns_of(top):
            return _from_columns(file, table)
        if not json_items.is_keyed_by_id(top) and (key := _choose_key(file, top, note)):
            return _under_key(file, key, lambda: [(1, text)])
    if is_one_record:
        return Records("JSON Lines", lambda: _json_lines(file))
    is_described = _is_record(top) and not json_items.is_keyed_by_id(top)
    if is_described and (keys := list(json_items.rows_in(top))):
        raise CorpusError(
            f"{file.path}: its keys hold no objects; --records takes one of {listed(keys)}"
        )
    return Records(
        "JSON",
        lambda: _json_document(file, text, 1, []),
        path_inside=lambda: json_items.path_inside(text, []),
    )


def _has_many_documents(file: TextFile, start: str) -> bool:
    if re.search(r"\.(jsonl|ndjson)$", unpacked_name(file.path.name)):
        return True
    if re.match(r".*\S\s*\n\{", start):
        return True
    # The second record may be indented or bad, or lie beyond `start`.
    try:
        first, _ = (line for _, line in islice(file.lines(), 2))
    except ValueError:  # a single line, or one that only a whole document may be as long as
        return False
    return first.rstrip().endswith("}") and first.count("{") <= first.count("}")


def _first_members(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):  # reading the rows says what is wrong, and where
        first = islice(json_items.members(text), json_items.MOST_KEYS + 1)
        return {member.key or "": member.value for member in first}
    return {}


def _is_record(top: dict[str, Any]) -> bool:
    """Whether an object is one item, and not keyed by id."""
    return any(is_known(normal(key)) for key in top) or any(key in top for key in TURNS + PROMPTS)


def _is_named(record: dict[str, Any]) -> bool:
    """Whether one item has an id or audio, so that its lists only describe it."""
    names = [key for key, value in record.items() if isinstance(value, str | int)]
    is_named = any(normal(key) in (*IDS, *AUDIO) for key in names)
    return is_named and not any(isinstance(record.get(key), list) for key in _USUAL_KEYS)


def _choose_key(file: TextFile, top: dict[str, Any], note: Callable[[str], None]) -> str | None:
    """The key of the items, unless they are at the top. Several keys need the user's choice."""
    paths = [collection.path for collection in json_items.collections_in(top)]
    keys = [".".join(path) for path in paths]
    outer = [".".join(a) for a in paths if not any(a[: len(b)] == b != a for b in paths)]
    if len(outer) > 1:
        outer = [key for key in outer if key.rpartition(".")[2] in _USUAL_KEYS] or outer
    if len(outer) == 1:
        others = [key for key in keys if key != outer[0]]
        also = f"; --records also takes {listed(others)}" if others else ""
        note(f"the items are those under {outer[0]!r}{also}")
        return outer[0]
    if outer:
        offered = [key for key in json_items.keys_to_offer(top) if key in outer] or outer
        ways = [f"--records takes one of {listed(offered)}"]
        if others := [key for key in outer if key not in offered]:
            ways.append(f"no lengths are stated under {listed(others)}")
        if offered == list(top):
            ways.append("--records '*' reads them all")
        raise CorpusError(f"{file.path}: several keys may hold the items; {'; '.join(ways)}")
    # Lists of numbers or of lists may be anything, so they are only offered.
    if not _is_record(top) and (lists := [key for key in top if _is_unlabelled(top[key])]):
        every = "; --records . takes each list for an item" * (lists == list(top) and len(top) > 1)
        raise CorpusError(
            f"{file.path}: its keys hold no objects; --records takes one of {listed(lists)}{every}"
        )
    return None


def _is_unlabelled(value: Any) -> bool:
    cells = list(islice(value.values(), 5)) if isinstance(value, dict) else value
    if not isinstance(cells, list) or (isinstance(value, dict) and _is_record(value)):
        return False
    return bool(cells) and all(isinstance(cell, list) or is_number(cell) for cell in cells[:5])


def _under_key(
    file: TextFile, key: str, documents: Callable[[], Iterable[tuple[int, str]]]
) -> Records:
    path = [part for part in key.split(".") if part]

    def rows() -> Rows:
        for line, text in documents():
            found = peekable(_json_document(file, text, line, path))
            if not found and not re.search(
                rf'"{re.escape(path[-1] if path else "")}"\s*:\s*[{{\[]', text
            ):
                keys = json_items.keys_to_offer(_first_members(text))
                way = f"; --records takes one of {listed(keys)}" if keys else ""
                yield line, BadRow(f"nothing is listed under {key!r}{way}")
            yield from found

    def path_inside() -> list[str]:
        _, text = next(iter(documents()))
        return json_items.path_inside(text, path)

    return Records("JSON", rows, under_key=True, path_inside=path_inside)


def _from_columns(file: TextFile, table: dict[str, list[Any]]) -> Records:
    sizes = {name: len(cells) for name, cells in table.items() if is_known(normal(name))}
    if len(set(sizes.values())) > 1:
        counts = listed(f"{name} has {size:,}" for name, size in sizes.items())
        raise CorpusError(f"{file.path}: its columns differ in their numbers of values: {counts}")
    table = {name: cells for name, cells in table.items() if len(cells) in sizes.values()}

    def rows() -> Rows:
        for cells in zip(*table.values(), strict=True):
            yield 0, dict(zip(table, cells, strict=True))

    return Records("JSON", rows)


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
            record = _converted(_doubtful(line), entry)
        yield number, record


def typed_rows(records: Records, file: TextFile, entry: type) -> Rows:
    """The records as instances of a ``msgspec.Struct``."""
    if records.kind == "JSON Lines":
        return _json_lines(file, entry)
    return ((number, _converted(record, entry)) for number, record in records.rows())


def _converted(record: Any, entry: type) -> Any:
    import msgspec

    if isinstance(record, BadRow):
        return record
    try:
        return msgspec.convert(record, entry, strict=False)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        return BadRow(_cause(error))


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg}, at column {error.colno}"
    return _TOO_DEEP if isinstance(error, RecursionError) else str(error)


def _doubtful(line: str) -> dict[str, Any] | BadRow:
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
    record = value if isinstance(value, dict) else {"length": value}
    return record if key is None else {**record, "id": key}
