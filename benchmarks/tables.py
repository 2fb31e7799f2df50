"""Tables in and out: corpora from the command line, results as Markdown for the docs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import batching

_TITLES = {"chime4": "CHiME-4", "librispeech": "LibriSpeech", "ami": "AMI"}


def read_tables(paths: Iterable[Path]) -> dict[str, list[float]]:
    tables: dict[str, list[float]] = {}
    for path in paths:
        title = _TITLES.get(path.stem.partition("-")[0], path.stem)
        name = str(path) if title in tables else title
        tables[name] = batching.read_corpus(path).lengths.tolist()
    return tables


def print_table(title: str, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    print(f"\n{title}\n")
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
