"""Copying what people look for from the stages' folders to the top of the output folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from ..files import copy_file


def publish(files: Sequence[Path], own: Path, output: Path) -> None:
    """Copy a run's files to its ``own`` folder, and to the top of ``output``.

    Runs may share an output folder, even at the same time. Its top then has the files of the
    last one to finish, and none of another's. So those of ``files`` that do not exist are removed.
    """
    own.mkdir(parents=True, exist_ok=True)
    with FileLock(own.parent / "lock"):
        for folder in (own, output):
            for path in files:
                if path.exists():
                    copy_file(path, folder / path.name)
                elif any(own.parent.glob(f"*/{path.name}")):  # not a file of the user's
                    (folder / path.name).unlink(missing_ok=True)
