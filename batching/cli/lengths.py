"""``batching lengths``."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator
from itertools import islice

from ..core.arrays import blocks
from ..corpora import Corpus
from ..corpora.errors import printable
from .output import tell_source, write
from .source import read_source

SUMMARY = "write each item's id and length as TSV"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none but the source's."""


def run(args: argparse.Namespace) -> None:
    """Read the corpus and write its table."""
    corpus = read_source(args)
    tell_source(corpus)
    write(_rows(corpus, printable if sys.stdout and sys.stdout.isatty() else _cell))


def _rows(corpus: Corpus, cell: Callable[[str], str]) -> Iterator[str]:
    yield "id\tlength\n"
    ids = iter(corpus.ids)
    for block in blocks(len(corpus)):
        lengths = corpus.lengths[block].tolist()
        yield "".join(
            f"{cell(name)}\t{repr(length).removesuffix('.0')}\n"
            for name, length in zip(islice(ids, len(lengths)), lengths, strict=True)
        )


def _cell(text: str) -> str:
    """Quoted where needed, as spreadsheets and the ``csv`` module do it."""
    if text.isprintable() and '"' not in text and text == text.strip():
        return text
    return '"' + text.replace('"', '""') + '"'
