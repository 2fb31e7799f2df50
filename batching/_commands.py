"""What every command does with an error: one line on standard error, and an exit status."""

from __future__ import annotations

import os
import sys

from .corpora.errors import printable


def tell(message: str) -> None:
    """One line on standard error."""
    if sys.stderr is not None:
        print(printable(message), file=sys.stderr)


def discard_output() -> None:
    """Give up what standard output holds, or Python tries to flush it on exit, and complains."""
    if sys.__stdout__ is not None and sys.__stdout__ is sys.stdout:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
