"""A corpus's files as text or bytes, with errors and advice in the readers' terms."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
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


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """A seekable file for a binary format. A compressed one is unpacked to a temporary file."""
    with _text.open_unpacked(path, CorpusError) as content:
        if content.seekable():
            yield content
            return
        with tempfile.TemporaryFile() as file:
            shutil.copyfileobj(content, file)
            file.seek(0)
            yield file


class TextFile(_text.TextFile):
    """A text file that tells ``note`` if its encoding is a guess."""

    error = CorpusError
    encoding_advice = "mend that line, or name the file's encoding with --encoding"

    def __init__(self, path: Path, encoding: str | None, note: Callable[[str], None]) -> None:
        super().__init__(path, encoding)
        self._note = note

    def blocks(self, whole_lines: bool = True) -> Iterator[str]:
        """The text in pieces."""
        if self.encoding == _text.WINDOWS and not self._stated_encoding:
            self._note(
                f"{self.path.name} is not UTF-8 and was read as Windows-1252; "
                "--encoding names another"
            )
        return super().blocks(whole_lines)

    def whole(self, limit: int = MAX_DOCUMENT) -> str:
        """All the text, however long its lines are."""
        blocks, size = [], 0
        for block in self.blocks(whole_lines=False):
            blocks.append(block)
            size += len(block)
            if size > limit:
                raise CorpusError(
                    f"{self.path}: larger than the limit of {limit:,} characters for one "
                    "document; JSON Lines has no such limit"
                )
        return "".join(blocks)
