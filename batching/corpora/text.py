"""A corpus's files as text or bytes, with errors in the readers' terms."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from .. import _text
from .errors import CorpusError

MAX_DOCUMENT = 1 << 30  # what has to be in memory whole: JSON other than JSON Lines
# Compression is told by content. These serve only to see the name that a file had before.
PACKED_SUFFIXES = (".gz", ".bz2", ".xz")
PACKED = r"(?:\.gz|\.bz2|\.xz)?"


def unpacked_name(name: str) -> str:
    """``cuts.jsonl.gz`` becomes ``cuts.jsonl``."""
    return name.rpartition(".")[0] if name.lower().endswith(PACKED_SUFFIXES) else name


def first_block(path: Path) -> bytes:
    """How a file begins, after unpacking."""
    return next(_text.unpacked_blocks(path, CorpusError), b"")


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """A seekable file for a binary format. A compressed one is unpacked to a temporary file."""
    start = first_block(path)
    with open(path, "rb") as file:
        if file.read(len(start)) == start:
            file.seek(0)
            yield file
            return
    with tempfile.TemporaryFile() as copy:
        copy.writelines(_text.unpacked_blocks(path, CorpusError))
        copy.seek(0)
        yield copy


class TextFile(_text.TextFile):
    """A text file whose faults are a ``CorpusError``."""

    error = CorpusError

    def whole(self, limit: int = MAX_DOCUMENT) -> str:
        """All the text, however long its lines are."""
        blocks, size = [], 0
        for block in self.blocks():
            blocks.append(block)
            size += len(block)
            if size > limit:
                raise CorpusError(
                    f"{self.path}: larger than the limit of {limit:,} characters for one "
                    "document; JSON Lines has no such limit"
                )
        return "".join(blocks)
