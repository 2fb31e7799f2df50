"""Data goes to standard output, everything else to standard error."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable

from ..corpora import Corpus
from ..corpora.errors import printable


def tell(message: str) -> None:
    """One line on standard error."""
    if sys.stderr is not None:
        print(printable(message), file=sys.stderr)


def tell_source(corpus: Corpus) -> None:
    """Say what was read, and what was left out."""
    for line in corpus.describe().split("\n"):
        tell(line)


def write(pieces: Iterable[str]) -> None:
    """Write to standard output. Files and pipes get UTF-8 and line feeds, whatever the locale."""
    stream = sys.stdout
    if stream is None:
        raise ValueError("standard output is closed")
    if isinstance(stream, io.TextIOWrapper):
        encoding, newline = (stream.encoding, None) if stream.isatty() else ("utf-8", "\n")
        stream.reconfigure(encoding=encoding, errors="backslashreplace", newline=newline)
    try:
        stream.writelines(pieces)
        stream.flush()
    except OSError as error:
        if error.filename is None:
            discard_output()
            error.strerror = error.strerror or str(error)
            error.filename = "standard output"
        raise


def discard_output() -> None:
    """Give up what standard output holds, or Python tries to flush it on exit, and complains."""
    if sys.__stdout__ is not None and sys.__stdout__ is sys.stdout:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
