"""Data goes to standard output, everything else to standard error."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable

from .._commands import discard_output
from .._commands import tell as tell
from ..corpora import Corpus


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
