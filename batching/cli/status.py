"""What every command does with an error: one line on standard error, and an exit status."""

from __future__ import annotations

import os
from collections.abc import Callable

from .output import discard_output, tell

FAILED = 1
INTERRUPTED = 130  # as a shell reports Ctrl-C


def run_guarded(command: Callable[[], object], *, traceback: bool = False) -> int:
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
        tell(f"batching: error: {_described(error)}")
        return FAILED
    return 0


def run_resumable(command: Callable[[], object]) -> int:
    """Run a command of the recipes. ``RECIPES_TRACEBACK`` lets its errors pass through."""
    status = run_guarded(command, traceback=bool(os.environ.get("RECIPES_TRACEBACK")))
    if status == INTERRUPTED:
        tell("batching: interrupted; the same command resumes")
    return status


def _described(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror or error}"
    return str(error)
