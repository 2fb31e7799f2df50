"""Versioned files, written so that a reader never sees half of one."""

from __future__ import annotations

import errno
import hashlib
import json
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._files import atomic_path

VERSION = 1
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def naming_when_full(path: Path) -> Iterator[None]:
    """Have the error of a full disk name the file, which Python does only for opening one."""
    try:
        yield
    except OSError as error:
        if error.errno in _DISK_FULL:
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of ``path`` once it is complete."""
    with naming_when_full(path), atomic_path(path) as scratch, open(scratch, "wb") as file:
        yield file


def copy_file(source: Path, target: Path) -> None:
    """Copy a file, and replace ``target`` only once the copy is complete."""
    with naming_when_full(target), atomic_path(target) as scratch:
        shutil.copyfile(source, scratch)


def file_digest(path: Path) -> str:
    """A short name for a file's content."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()[:16]


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text."""
    with replacing(path) as file:
        file.write(text.encode())


def table_text(rows: Iterable[Sequence[Any]]) -> str:
    """Rows with tabs between their cells, quoted where a CSV reader needs it."""
    return "".join("\t".join(_quoted(str(cell)) for cell in row) + "\n" for row in rows)


def _quoted(cell: str) -> str:
    """The csv module would leave a carriage return bare."""
    if set(cell).isdisjoint('\t\n\r"'):
        return cell
    return '"' + cell.replace('"', '""') + '"'


def formula_warning(rows: Iterable[Sequence[str]]) -> str | None:
    """A sentence on the cells that a spreadsheet would compute, if there are any."""
    starts = ("=", "+", "-", "@")
    formulas = [cell for row in rows for cell in row if cell.lstrip().startswith(starts)]
    if not formulas:
        return None
    return (
        f"warning: a spreadsheet would take {len(formulas):,} cells, such as {formulas[0][:40]!r}, "
        "for formulas; import the table's columns as text"
    )


def write_table(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Write `table_text`."""
    write_text(path, table_text(rows))


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write an object, with the format's version."""
    write_text(path, json.dumps({"version": VERSION, **content}, indent=1) + "\n")


def read_json(path: Path, newest: int = VERSION) -> dict[str, Any]:
    """Read what ``write_json`` wrote, in a version up to ``newest``."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return _checked(path, content, newest)


def write_arrays(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    """Write named arrays and a JSON header as one ``.npz`` file."""
    with replacing(path) as file:
        np.savez(file, header=np.array(json.dumps({"version": VERSION, **header})), **arrays)


def read_arrays(path: Path, newest: int = VERSION) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read what ``write_arrays`` wrote, in a version up to ``newest``. Nothing is unpickled."""
    try:
        with open(path, "rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file))
        header = json.loads(str(arrays.pop("header")))
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged or was not written by a recipe: {error}") from None
    return _checked(path, header, newest), arrays


def _checked(path: Path, content: Any, newest: int = VERSION) -> dict[str, Any]:
    version = content.pop("version", None) if isinstance(content, dict) else None
    if version not in range(1, newest + 1):
        raise ValueError(f"{path} has format version {version}; this release reads up to {newest}")
    return content
