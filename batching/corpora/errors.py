"""What goes wrong in reading, and how it is worded."""

import importlib
from collections.abc import Iterable
from typing import Any


class CorpusError(ValueError):
    """A corpus cannot be read. The message is one line, with the cause and the place."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class BadRow(Exception):
    """One item is unusable. Whoever catches this knows the place, and whether to skip it."""


def printable(text: str) -> str:
    """Escape what would break the line or steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shown(value: object) -> str:
    """A value from a file, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def listed(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short if they are many."""
    words = [str(name)[:60] for name in names]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if words[most:] else "")


def optional(module: str, purpose: str) -> Any:
    """Import a package of the extra ``corpora``."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CorpusError(
            f"{purpose} needs {module.partition('.')[0]}, which the extra 'corpora' installs: "
            'pip install ".[corpora]"'
        ) from error
