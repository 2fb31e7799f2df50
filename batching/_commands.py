"""What every command does with an error: one line on standard error, and an exit status."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from .corpora.errors import printable

FAILED = 1
INTERRUPTED = 130  # as a shell reports Ctrl-C


def tell(message: str) -> None:
    """One line on standard error."""
    if sys.stderr is not None:
        print(printable(message), file=sys.stderr)


def run_guarded(command: Callable[[], object], program: str, *, traceback: bool = False) -> int:
    """Run a command and give its exit status. With ``traceback``, its errors pass through."""
    try:
        command()
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        discard_output()
    except KeyboardInterrupt:
        return INTERRUPTED
    except (ValueError, TypeError, OverflowError, ImportError, OSError, MemoryError) as error:
        if traceback:
            raise
        tell(f"{program}: error: {_described(error)}")
        return FAILED
    return 0


def discard_output() -> None:
    """Give up what standard output holds, or Python tries to flush it on exit, and complains."""
    if sys.__stdout__ is not None and sys.__stdout__ is sys.stdout:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _described(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror or error}"
    return str(error)
