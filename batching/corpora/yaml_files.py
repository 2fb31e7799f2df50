"""YAML as records, each with the line on which it starts."""

from collections.abc import Callable, Iterator
from typing import Any

from .._text import TextFile
from .errors import CorpusError, optional
from .json_files import as_record
from .records import Records, Rows

MAX_YAML_DEPTH = 100
MAX_YAML = 256 << 20
MAX_YAML_GROWTH = 100  # aliases may multiply the number of values by this much


def read_yaml(file: TextFile, note: Callable[[str], None]) -> Records:
    """A YAML list of items, at the top or under a key, or a mapping from ids to them."""
    rows = list(_yaml_rows(file, note))
    return Records("YAML", lambda: iter(rows))


def _yaml_rows(file: TextFile, note: Callable[[str], None]) -> Rows:
    yaml = optional("yaml", f"{file.path}: reading YAML")
    text = file.whole(MAX_YAML)
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _check_yaml_size(file, yaml, yaml.parse(text, loader))
        builder = loader(text)
        top = _items_of(builder.get_single_node(), note)
        if isinstance(top, yaml.CollectionNode):
            for member in top.value:
                key, node = member if isinstance(member, tuple) else (None, member)
                record = as_record(key and key.value, builder.construct_object(node, deep=True))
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


def _items_of(top: Any, note: Callable[[str], None]) -> Any:
    """The only list of records under a key, if the other keys describe it; else the top node."""
    if top is None or top.id != "mapping":
        return top
    lists = [
        (key, node)
        for key, node in top.value
        if node.id == "sequence" and node.value and node.value[0].id == "mapping"
    ]
    is_keyed_by_id = sum(node.id == "mapping" for _, node in top.value) > 1
    if len(lists) != 1 or is_keyed_by_id:
        return top
    key, node = lists[0]
    note(f"the items are those under {key.value!r}")
    return node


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
