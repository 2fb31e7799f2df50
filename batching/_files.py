"""Writing files so that a reader never sees half of one."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a scratch path with the same suffix, and move it to ``path`` if all went well."""
    target = Path(path)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        with open(scratch, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(scratch, target)
    except OSError as error:
        if error.filename in (scratch, str(scratch)):
            error.filename = str(target)  # the user has never heard of the scratch file
        raise
    finally:
        scratch.unlink(missing_ok=True)
