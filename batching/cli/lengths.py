"""``batching lengths``."""

from __future__ import annotations

import argparse
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from ..core.arrays import blocks
from ..corpora import Corpus
from ..corpora.errors import printable, shown
from .output import tell_source, write
from .source import read_source

SUMMARY = "write each item's id and length as TSV"
# What no text table keeps: carriage returns, byte-order marks, bytes that are not text, and what
# looks like the end of a row.
_FRAGILE = re.compile(r"\r|\n\ufeff|[\0\ud800-\udfff]|\t[^\t\n]*\d[^\t\n]*\n")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none but the source's."""


def run(args: argparse.Namespace) -> None:
    """Read the corpus and write its table."""
    corpus = read_source(args)
    tell_source(corpus)
    fragile: list[str] = []
    on_screen = sys.stdout is not None and sys.stdout.isatty()
    write(_rows(corpus, printable if on_screen else partial(_cell, fragile=fragile)))
    if fragile:
        warnings.warn(
            f"{len(fragile):,} ids, such as {shown(fragile[0])}, may change when this table is "
            "read again; `batching plan` keeps every id exactly",
            stacklevel=1,
        )
    formulas = [name for name in corpus.ids if name.lstrip().startswith(("=", "+", "-", "@"))]
    if formulas:
        warnings.warn(
            f"a spreadsheet would take {len(formulas):,} ids, such as {shown(formulas[0])}, for "
            "formulas; import the id column as text",
            stacklevel=1,
        )


def _rows(corpus: Corpus, cell: Callable[[str], str]) -> Iterator[str]:
    yield "id\tlength\n"
    ids = iter(corpus.ids)
    for block in blocks(len(corpus)):
        lengths = corpus.lengths[block].tolist()
        yield "".join(
            f"{cell(name)}\t{repr(length).removesuffix('.0')}\n"
            for name, length in zip(islice(ids, len(lengths)), lengths, strict=True)
        )


def _cell(text: str, fragile: list[str]) -> str:
    """Quoted where needed, as spreadsheets and the ``csv`` module do it."""
    if text.isprintable() and '"' not in text and text == text.strip():
        return text
    if _FRAGILE.search(text):
        fragile.append(text)
    return '"' + text.replace('"', '""') + '"'
