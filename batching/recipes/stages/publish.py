"""Copying what people look for from the stages' folders to the top of the output folder."""

from __future__ import annotations

import filecmp
from collections.abc import Iterable, Sequence
from pathlib import Path

from filelock import FileLock

from ..files import copy_file

_STAGE_FOLDERS = ("runs/*", "train-*", "decode-*", "score-*")


def publish(files: Sequence[Path], own: Path, output: Path, inputs: Iterable[Path]) -> None:
    """Copy a run's files to its ``own`` folder, and to the top of ``output``.

    Runs may share an output folder, even at the same time. Its top then has the files of the
    last one to finish. Another run's further files are removed, unless they are among ``inputs``.
    """
    own.mkdir(parents=True, exist_ok=True)
    kept = {path.resolve() for path in inputs}
    with FileLock(own.parent / "lock"):
        present = [path for path in files if path.exists()]
        refuse_foreign_files(output, [path.name for path in present])
        for path in files:
            top = output / path.name
            if path in present:
                copy_file(path, top)
                copy_file(path, own / path.name)
            elif _is_a_runs(top) and top.resolve() not in kept:
                top.unlink()


def refuse_foreign_files(output: Path, names: Iterable[str]) -> None:
    """Raise if writing these names at the top of ``output`` would replace a user's file."""
    for path in (output / name for name in names):
        if path.exists() and not _is_a_runs(path):
            raise ValueError(
                f"{path} is not as a run wrote it, and this run would replace it: move it away, "
                "or give another --output"
            )


def _is_a_runs(path: Path) -> bool:
    """Whether a file at the top is a copy of one in a run's or a stage's folder."""
    originals = (
        each for name in _STAGE_FOLDERS for each in path.parent.glob(f"{name}/{path.name}")
    )
    return path.is_file() and any(filecmp.cmp(path, each, shallow=False) for each in originals)
