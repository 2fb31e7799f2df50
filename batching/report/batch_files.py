"""Batches as text: one JSON list of ids a line."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from .._text import TextFile
from ..corpora.errors import CorpusError, shown

Epoch = list[list[int]]
_FORMAT = 'one JSON list of ids a line, such as ["a", "b"]'


def batch_lines(batches: Iterable[list[int]], ids: Sequence[str]) -> Iterator[str]:
    """The lines of a file. They are ASCII, so no id can break one or steer a terminal."""
    return (json.dumps([ids[index] for index in batch]) + "\n" for batch in batches)


def read_epochs(
    paths: Iterable[str | os.PathLike[str]], ids: Sequence[str], encoding: str | None = None
) -> list[Epoch]:
    """The epochs in some files, as indices into ``ids``. A file holds one or several."""
    places = {name: place for place, name in enumerate(ids)}
    # A bare number is an id where ids are numbers. Otherwise it can only be a position.
    numbered = any(name.isdigit() for name in ids)
    epochs = []
    for path in paths:
        entries = _entries(TextFile(Path(path), encoding))
        batches = [_batch(names, f"{path}, {place}", places, numbered) for place, names in entries]
        if not batches:
            raise CorpusError(f"{path}: no batches; expected {_FORMAT}")
        epochs += split_epochs(batches)
    return epochs


def _entries(file: TextFile) -> Iterator[tuple[str, Any]]:
    """Each batch with its place. One list of all batches, as ``json.dump`` writes it, works too."""
    start = "".join(line[:99] for _, line in islice(file.lines(), 2))
    if re.match(r"\s*\[\s*\[", start):
        batches = _parsed(file.whole(), file.path, 1)
        yield from ((f"batch {number}", names) for number, names in enumerate(batches, 1))
    else:
        yield from ((f"line {n}", _parsed(line, file.path, n)) for n, line in file.lines())


def _parsed(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line, cause = (
            line + error.lineno - 1,
            f"{error.msg.removesuffix(' at')} at column {error.colno}",
        )
    except (ValueError, RecursionError):
        cause = "Too deeply nested, or too long a number"
    raise CorpusError(f"{path}, line {line}: expected {_FORMAT}. {cause}")


def _batch(names: Any, place: str, places: dict[str, int], numbered: bool) -> list[int]:
    if not isinstance(names, list) or not {str, int}.issuperset(map(type, names)):
        raise CorpusError(f"{place}: expected {_FORMAT}, got {shown(names)}")
    if not names:
        raise CorpusError(f"{place}: the batch is empty")
    batch = []
    for name in names:
        if isinstance(name, int) and not numbered:
            if not 0 <= name < len(places):
                raise CorpusError(
                    f"{place}: no position {shown(name)} among {len(places):,} items, "
                    "counting from 0"
                )
            batch.append(name)
        elif (index := places.get(str(name))) is not None:
            batch.append(index)
        else:
            raise CorpusError(
                f"{place}: the id {shown(name)} is not in the corpus, or was filtered out; "
                f"its ids look like {shown(next(iter(places)))}"
            )
    return batch


def split_epochs(batches: Epoch) -> list[Epoch]:
    """Start an epoch at each batch that holds mostly items seen before.

    The cuts stand only if the parts look like epochs: about equally long, with few repeats.
    Otherwise this is one epoch of a sampler that repeats items.
    """
    starts, sizes, distinct = [0], [0], []
    seen: set[int] = set()
    for number, batch in enumerate(batches):
        if 2 * len(seen.intersection(batch)) > len(batch):
            starts.append(number)
            sizes.append(0)
            distinct.append(len(seen))
            seen.clear()
        seen.update(batch)
        sizes[-1] += len(batch)
    if min([*distinct, len(seen)]) < 0.9 * max(sizes):
        return [batches]
    return [batches[start:end] for start, end in pairwise([*starts, len(batches)])]
