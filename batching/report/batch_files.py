"""Batches as text: one JSON list of ids a line."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from ..corpora.errors import CorpusError, shown
from ..corpora.text import TextFile

Epoch = list[list[int]]
_FORMAT = 'one JSON list of ids a line, such as ["a", "b"]'


def batch_lines(batches: Iterable[list[int]], ids: Sequence[str]) -> Iterator[str]:
    """The lines of a file. They are ASCII, so no id can break one or steer a terminal."""
    return (json.dumps([ids[index] for index in batch]) + "\n" for batch in batches)


def read_epochs(paths: Iterable[str | os.PathLike[str]], ids: Sequence[str]) -> list[Epoch]:
    """The epochs in some files, as indices into ``ids``. A file holds one or several."""
    places: dict[str | int, int] = {name: place for place, name in enumerate(ids)}
    # A bare number is an id where ids are numbers. Otherwise it can only be a position.
    numbered = any(name.isdigit() for name in ids)
    epochs = []
    for path in paths:
        file = TextFile(Path(path), None, warnings.warn)
        batches = [
            _batch(line, f"{path}, line {number}", places, numbered)
            for number, line in file.lines()
        ]
        if not batches:
            raise CorpusError(f"{path}: no batches; expected {_FORMAT}")
        epochs += split_epochs(batches)
    return epochs


def _batch(line: str, place: str, places: dict[str | int, int], numbered: bool) -> list[int]:
    try:
        names = json.loads(line.strip())
    except (ValueError, RecursionError):
        names = None
    if not isinstance(names, list) or not {str, int}.issuperset(map(type, names)):
        raise CorpusError(f"{place}: expected {_FORMAT}, got {shown(line.strip())}")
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
