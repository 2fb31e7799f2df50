"""JSON Lines, JSON and YAML as records, each with the line on which it starts."""

import json
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from .columns import is_known, normal
from .errors import BadRow, CorpusError, optional, shown
from .records import Records, Rows
from .text import TextFile, unpacked_name

MAX_VALUES = 1 << 22  # on one line of JSON Lines; each takes up to 70 bytes of memory
MAX_YAML_DEPTH = 100
MAX_YAML = 256 << 20
MAX_YAML_GROWTH = 100  # aliases may multiply the number of values by this much
_TOO_DEEP = "nested deeper than the limit, which is Python's on recursion"
_SPACE = re.compile(r"\s*")


def read_json(file: TextFile, start: str) -> Records:
    """JSON Lines, an array, or an object keyed by id. ``start`` is how the text begins."""
    if not start.startswith("[") and _is_json_lines(file, start):
        return Records("JSON Lines", lambda: _json_lines(file))
    whole = cache(file.whole)
    return Records("JSON", lambda: _json_document(file, whole()))


def _is_json_lines(file: TextFile, start: str) -> bool:
    if re.search(r"\.(jsonl|ndjson)$", unpacked_name(file.path.name)) or re.match(
        r".*\S\s*\n\{", start
    ):
        return True
    first = re.match(r'\{\s*"((?:[^"\\]|\\.)*)"\s*:\s*([{\[]?)', start)
    if first is None or (first[2] and not is_known(normal(first[1]))):
        return False
    lines = [line for _, line in islice(file.lines(), 2)]
    keys = re.findall(r'"(\w+)"\s*:', start)
    return lines[0].rstrip().endswith("}") and (len(lines) > 1 or any(map(is_known, keys)))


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


def _json_document(file: TextFile, text: str) -> Rows:
    line, counted = 1, 0
    try:
        for position, key, value in _members(text):
            line += text.count("\n", counted, position)
            counted = position
            yield line, _record(key, value)
    except (ValueError, RecursionError) as error:
        where = f"line {error.lineno}" if hasattr(error, "lineno") else f"after line {line}"
        raise CorpusError(f"{file.path}, {where}: {_cause(error)}") from None


def _members(text: str) -> Iterator[tuple[int, str | None, Any]]:
    """The top level one member at a time: ``json.loads`` hides places and repeated keys."""
    decode = json.JSONDecoder().raw_decode

    def skip(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    def after(mark: str, position: int) -> int:
        if not text.startswith(mark, position):
            raise json.JSONDecodeError(f"Expecting {mark!r}", text, position)
        return skip(position + 1)

    at = skip(0)
    opener, closer = "{}" if text.startswith("{", at) else "[]"
    at = after(opener, at)
    while not text.startswith(closer, at):
        start, key = at, None
        if opener == "{":
            after('"', at)
            key, at = decode(text, at)
            at = after(":", skip(at))
        value, at = decode(text, at)
        yield start, key, value
        at = skip(at)
        if not text.startswith(closer, at):
            at = after(",", at)
    if skip(at + 1) < len(text):
        raise json.JSONDecodeError("Extra data", text, skip(at + 1))


def _record(key: str | None, value: Any) -> dict[str, Any] | BadRow:
    if isinstance(value, list):
        return BadRow("a list where an item should be; the items must be at the top level")
    record = value if isinstance(value, dict) else {"length": value}
    return record if key is None else {**record, "id": key}


def read_yaml(file: TextFile) -> Records:
    """A YAML list of items, or a mapping from ids to them."""
    rows = list(_yaml_rows(file))
    return Records("YAML", lambda: iter(rows))


def _yaml_rows(file: TextFile) -> Rows:
    yaml = optional("yaml", f"{file.path}: reading YAML")
    text = file.whole(MAX_YAML)
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _check_yaml_size(file, yaml, yaml.parse(text, loader))
        builder = loader(text)
        top = builder.get_single_node()
        if isinstance(top, yaml.CollectionNode):
            for member in top.value:
                key, node = member if isinstance(member, tuple) else (None, member)
                record = _record(key and key.value, builder.construct_object(node, deep=True))
                if key is None and isinstance(node, yaml.MappingNode) and isinstance(record, dict):
                    # Ids are text: YAML would make 7 of 007, and false of NO.
                    record |= {k.value: v.value for k, v in node.value if k.value in ("id", "key")}
                yield (key or node).start_mark.line + 1, record
    except CorpusError:
        raise
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file.path}, line {mark.line + 1}" if mark else file.path
        raise CorpusError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}") from None


def _check_yaml_size(file: TextFile, yaml: Any, events: Iterator[Any]) -> None:
    """Deep nesting crashes the C parser, and aliases of aliases grow without bound."""
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    total = 0
    for written, event in enumerate(events, 1):
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if len(opened) > MAX_YAML_DEPTH or total > MAX_YAML_GROWTH * written:
            cause = f"aliases make it more than {MAX_YAML_GROWTH} times as large, the limit"
            if len(opened) > MAX_YAML_DEPTH:
                cause = f"nested deeper than the limit of {MAX_YAML_DEPTH} levels"
            raise CorpusError(f"{file.path}, line {event.start_mark.line + 1}: {cause}")
