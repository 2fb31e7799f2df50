"""Files to lines of text, within the limits that keep a bad file harmless.

xopen unpacks, webencodings decodes, and Python's universal newlines end the lines.
"""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Callable, Iterator
from itertools import compress
from pathlib import Path

MAX_LINE = 64 << 20  # characters; a Lhotse cut can hold its audio
MAX_RATIO = 250  # manifests unpack to 5 to 50 times their size...
RATIO_FROM = 32 << 20  # ...but a small file may be as dull as it likes
BLOCK = 1 << 16  # bytes; no limit on a line is lower
_TRIED_FIRST = 1 << 20  # bytes of a file that must keep the limit before a line of it is parsed
_ENCODING_ADVICE = (
    "save it as UTF-8, or name its encoding with --encoding: cp1252 for a spreadsheet saved on "
    "Windows, utf-16-le for UTF-16 without its mark, or utf-32"
)


def unpacked_blocks(
    path: str | os.PathLike[str],
    error: Callable[[str], Exception] = ValueError,
    packed_bytes: float = float("inf"),
) -> Iterator[bytes]:
    """A file's bytes, unpacked if they are compressed, until ``packed_bytes`` of it are read.

    ``error`` is raised if the file is missing or damaged, or unpacks to more than the limit.
    """
    from xopen import xopen

    size = 0
    try:
        # A descriptor has no name, so xopen goes by the content and not by a misleading suffix.
        with open(path, "rb") as named, open(named.fileno(), "rb", closefd=False) as packed:
            content = xopen(packed, "rb", threads=0)
            while packed.tell() <= packed_bytes and (block := content.read(BLOCK)):
                size += len(block)
                if size > max(RATIO_FROM, MAX_RATIO * packed.tell()):
                    break
                yield block
            else:
                return
    except MemoryError:
        raise error(f"{path}: too large for the memory to unpack") from None
    except Exception as cause:  # each compression library has errors of its own
        reason = getattr(cause, "strerror", None) or f"damaged or cut short: {cause}"
        raise error(f"{path}: {reason}") from None
    raise error(
        f"{path}: unpacks to more than {MAX_RATIO} times its size, which is the limit; "
        "if you trust it, unpack it first"
    )


class TextFile:
    """UTF-8, UTF-16 with its mark, or text in ``encoding``. It can be read any number of times."""

    error: Callable[[str], Exception] = ValueError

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
            for _ in unpacked_blocks(self.path, self.error, _TRIED_FIRST):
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
                raise self.error(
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

    def _decoded(self) -> Iterator[str]:
        import webencodings

        blocks = unpacked_blocks(self.path, self.error)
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
        return self.error(f"{self.path}, line {number}: {cause} {_ENCODING_ADVICE}")


def numbered_lines(
    path: str | os.PathLike[str], *, encoding: str | None = None, max_line: int = MAX_LINE
) -> Iterator[tuple[int, str]]:
    """The lines of a text file that are not blank, without their ends, numbered from 1.

    ``ValueError`` names the file and the line if the file is missing, damaged, binary or in another
    encoding, or has a line of more than ``max_line`` characters.
    """
    return TextFile(path, encoding, max_line).lines()
