"""Files to lines of text, within the limits that keep a bad file harmless.

xopen unpacks, webencodings decodes, and Python's universal newlines end the lines.
"""

import codecs
import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from math import inf
from pathlib import Path
from typing import IO

MAX_LINE = 64 << 20  # characters; a Lhotse cut can hold its audio
MAX_DOCUMENT = 1 << 30  # characters that have to be in memory at once, as for JSON
MAX_RATIO = 250  # manifests unpack to 5 to 50 times their size...
RATIO_FROM = 32 << 20  # ...but a small file may be as dull as it likes
BLOCK = 1 << 16  # bytes; no limit on a line is lower
_TRIED_FIRST = 1 << 20  # bytes of a file that must keep the limit before a line of it is parsed
# Compression is told by content. These serve only to see the name that a file had before.
PACKED_SUFFIXES = (".gz", ".bz2", ".xz")
PACKED = r"(?:\.gz|\.bz2|\.xz)?"
_ENCODING_ADVICE = (
    "save it as UTF-8, or name its encoding with --encoding: cp1252 for a spreadsheet saved on "
    "Windows, utf-16-le for UTF-16 without its mark, or utf-32"
)


class TextError(ValueError):
    """A file is missing, damaged, no text, or beyond a limit. The message names the place."""


def unpacked_name(name: str) -> str:
    """``cuts.jsonl.gz`` becomes ``cuts.jsonl``."""
    return name.rpartition(".")[0] if name.lower().endswith(PACKED_SUFFIXES) else name


def unpacked_blocks(path: str | os.PathLike[str], packed_bytes: float = inf) -> Iterator[bytes]:
    """A file's bytes, unpacked if they are compressed, until ``packed_bytes`` of it are read."""
    from xopen import xopen

    size = 0
    try:
        # A descriptor has no name, so xopen goes by the content and not by a misleading suffix.
        with open(path, "rb") as named, open(named.fileno(), "rb", closefd=False) as packed:
            content = xopen(packed, "rb", threads=0)
            while packed.tell() <= packed_bytes and (block := content.read(BLOCK)):
                size += len(block)
                if size > max(RATIO_FROM, MAX_RATIO * packed.tell()):
                    raise TextError(
                        f"{path}: unpacks to more than {MAX_RATIO} times its size, which is the "
                        "limit; if you trust it, unpack it first"
                    )
                yield block
    except (TextError, MemoryError):
        raise
    except Exception as cause:  # each compression library has errors of its own
        reason = getattr(cause, "strerror", None) or f"damaged or cut short: {cause}"
        raise TextError(f"{path}: {reason}") from None


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """A seekable file for a binary format. A compressed one is unpacked to a temporary file."""
    start = next(unpacked_blocks(path), b"")
    with open(path, "rb") as file:
        is_plain = file.read(len(start)) == start
    with open(path, "rb") if is_plain else tempfile.TemporaryFile() as content:
        if not is_plain:
            content.writelines(unpacked_blocks(path))
            content.seek(0)
        yield content


class TextFile:
    """UTF-8, UTF-16 with its mark, or text in ``encoding``. It can be read any number of times."""

    def __init__(
        self, path: str | os.PathLike[str], encoding: str | None = None, max_line: int = MAX_LINE
    ) -> None:
        self.path = Path(path)
        self._codec = codecs.lookup(encoding or "utf-8")
        self._max_line = max_line
        self._is_tried = False

    def blocks(self, universal: bool = True) -> Iterator[str]:
        """The text in pieces. With ``universal``, every kind of line end becomes a line feed."""
        if not self._is_tried:
            for _ in unpacked_blocks(self.path, _TRIED_FIRST):
                pass
            self._is_tried = True

        number = 1
        newlines = io.IncrementalNewlineDecoder(None, translate=universal)
        try:
            for piece in self._decoded():
                block = newlines.decode(piece)
                if "\0" in block:
                    raise self._not_text(number, block.partition("\0")[0], is_binary=True)
                number += block.count("\n")
                yield block
        except UnicodeDecodeError as cause:
            before = cause.object[: cause.start].decode(cause.encoding, "replace")
            raise self._not_text(number, before, b"\0" in cause.object) from None
        except UnicodeError:  # UTF-16 or UTF-32 was named, and no mark gives the byte order
            raise self._not_text(number, "", is_binary=False) from None
        yield newlines.decode("", final=True)

    def lines(self, blank: bool = False, universal: bool = True) -> Iterator[tuple[int, str]]:
        """Lines without their ends, numbered from 1; those of white space only if ``blank``."""
        number = 1
        unfinished: list[str] = []
        unfinished_size = 0
        for block in self.blocks(universal):
            lines = block.split("\n")
            unfinished.append(lines[0])
            unfinished_size += len(lines[0])
            if unfinished_size > self._max_line:  # a line within one block is shorter
                raise TextError(
                    f"{self.path}, line {number}: longer than the limit of "
                    f"{self._max_line:,} characters"
                )
            if len(lines) == 1:
                continue

            lines[0] = "".join(unfinished)
            unfinished = [lines.pop()]
            unfinished_size = len(unfinished[0])
            if "\ufeff" in block or "\ufeff" in lines[0]:  # `cat` keeps each file's mark
                lines = [line.lstrip("\ufeff") for line in lines]
            numbered = enumerate(lines, number)
            yield from numbered if blank else compress(numbered, map(str.strip, lines))
            number += len(lines)

        last = "".join(unfinished).lstrip("\ufeff").removesuffix("\x1a")  # DOS's end of file
        if last.strip() or (blank and last):
            yield number, last

    def whole(self, limit: int = MAX_DOCUMENT) -> str:
        """All the text, however long its lines are."""
        blocks, size = [], 0
        for block in self.blocks():
            blocks.append(block)
            size += len(block)
            if size > limit:
                raise TextError(
                    f"{self.path}: larger than the limit of {limit:,} characters for one "
                    "document; JSON Lines has no such limit"
                )
        return "".join(blocks)

    def _decoded(self) -> Iterator[str]:
        import webencodings

        blocks = unpacked_blocks(self.path)
        if self._codec.name.startswith("utf-32"):  # webencodings would take its mark for UTF-16's
            return codecs.iterdecode(blocks, self._codec.name)
        unmarked = webencodings.Encoding(self._codec.name, self._codec)
        return webencodings.iter_decode(blocks, unmarked, errors="strict")[0]

    def _not_text(self, number: int, before: str, is_binary: bool) -> Exception:
        """The error for what follows the text ``before``, which starts in line ``number``."""
        number += before.count("\n")
        cause = f"not valid {self._codec.name};"
        if is_binary:
            cause = "binary data; save a spreadsheet as CSV, and unpack an archive. If it is text,"
        return TextError(f"{self.path}, line {number}: {cause} {_ENCODING_ADVICE}")


def numbered_lines(
    path: str | os.PathLike[str], *, encoding: str | None = None, max_line: int = MAX_LINE
) -> Iterator[tuple[int, str]]:
    """The lines of a text file that are not blank, without their ends, numbered from 1."""
    return TextFile(path, encoding, max_line).lines()
