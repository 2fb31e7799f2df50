"""Writing files so that a reader never sees half of one."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a scratch path with the same suffix, and move it to ``path`` if all went well.

    A link stays a link. A pipe or a device, such as ``/dev/stdout``, is written to as it is.
    """
    named = Path(path)
    if named.exists() and not (named.is_file() or named.is_dir()):
        yield named
        return

    target = Path(os.path.realpath(named))
    scratch = target.with_name(f".{uuid.uuid4().hex}{named.suffix}")
    try:
        yield scratch
        with open(scratch, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(scratch, target)
    except OSError as error:
        # A failed write names no file, and the user has never heard of the scratch file.
        if error.errno is not None and error.filename in (None, scratch, str(scratch)):
            error.filename = str(named)
        raise
    finally:
        scratch.unlink(missing_ok=True)
