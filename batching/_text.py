"""Files to lines of text: compression, encodings, and the limits that keep a bad file harmless."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import compress, filterfalse, islice
from pathlib import Path
from typing import IO, Any

MAX_LINE = 64 << 20  # characters; a Lhotse cut can hold its audio
MAX_RATIO = 250  # manifests unpack to 5 to 50 times their size...
RATIO_FROM = 32 << 20  # ...but a small file may be as dull as it likes
BLOCK = 1 << 16
WINDOWS = "cp1252"

_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_ENCODINGS = (
    *("ascii", "utf-8", WINDOWS),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_SAMPLE_BLOCKS = 4
# Of a compressed file, since all of it would be unpacked twice. This much meets the limit on
# unpacking before any time is spent on the lines.
_MOST_SEARCHED = 2 * RATIO_FROM

# Bytes that cannot be decoded become this mark, so that their line can be counted. No text has it.
_UNDECODED = "\0\udcff"
codecs.register_error("batching.mark", lambda error: (_UNDECODED, error.end))  # type: ignore[attr-defined]


class _Unpacking(io.RawIOBase):
    """The content of a compressed file, up to the limit on its size."""

    def __init__(
        self, content: IO[bytes], packed: IO[bytes], error: Callable[[str], Exception]
    ) -> None:
        self._content = content
        self._packed = packed
        self._error = error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._content.read(len(buffer))
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise self._error(f"{self._packed.name}: damaged or cut short: {error}") from None
        if self._content.tell() > max(RATIO_FROM, MAX_RATIO * self._packed.tell()):
            raise self._error(
                f"{self._packed.name}: unpacks to more than {MAX_RATIO} times its size, which is "
                "the limit; if you trust it, unpack it first"
            )
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def open_unpacked(
    path: str | os.PathLike[str], error: Callable[[str], Exception] = ValueError
) -> Iterator[io.BufferedReader]:
    """Open a file's bytes, unpacked if they are gzip, bzip2 or xz, whatever the file's name.

    Only a file that was not compressed is seekable. ``error`` is raised, with the file's name, if
    the file is missing or damaged, or unpacks to more than the limit.
    """
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as cause:
        raise error(f"{path}: {cause.strerror}") from None
    with file:
        for magic, opener in _OPENERS.items():
            if re.match(magic, file.peek()):
                with opener(file) as content:
                    yield io.BufferedReader(_Unpacking(content, file, error), BLOCK)
                return
        yield file


class TextFile:
    """A text file as people save it. It can be read any number of times."""

    error: Callable[[str], Exception] = ValueError
    encoding_advice = "save it as UTF-8"

    def __init__(
        self, path: str | os.PathLike[str], encoding: str | None = None, max_line: int = MAX_LINE
    ) -> None:
        self.path = Path(path)
        self._stated_encoding = encoding
        self._max_line = max_line

    @cached_property
    def encoding(self) -> str:
        """The encoding of the whole file: the one stated, else Unicode's or Windows-1252."""
        if self._stated_encoding:
            return self._stated_encoding
        import chardet

        sample = self._sample()
        found = chardet.detect(
            sample, include_encodings=_ENCODINGS, no_match_encoding="utf-8", max_bytes=1 << 20
        )
        encoding = codecs.lookup(found["encoding"] or "utf-8").name
        if encoding == "ascii" or (encoding == WINDOWS and _is_damaged_utf8(sample)):
            return "utf-8"
        return encoding

    def blocks(self, whole_lines: bool = True) -> Iterator[str]:
        """The text in pieces, with a line feed for every line end.

        Without ``whole_lines``, a long line comes in several pieces and has no limit.
        """
        number = 1
        rest_of_line = self._max_line + len("\r\r\n") if whole_lines else BLOCK
        with self._open() as file:
            while block := file.read(min(BLOCK, self._max_line)):
                block += file.readline(rest_of_line)
                if "\r" in block:
                    block = block.replace("\r\r\n", "\n").replace("\r\n", "\n")
                # Files that were joined with `cat` keep their byte-order marks.
                if "\ufeff" in block:
                    block = block.lstrip("\ufeff").replace("\n\ufeff", "\n")
                self._check(block, number)
                number += block.count("\n")
                yield block

    def lines(self, blank: bool = False) -> Iterator[tuple[int, str]]:
        """Lines without their ends, numbered from 1; those of white space only if ``blank``."""
        number = 1
        for block in self.blocks():
            lines = block.split("\n")
            last = lines.pop().removesuffix("\x1a")  # the end-of-file mark of DOS
            if last:
                lines.append(last)
            numbered = enumerate(lines, number)
            yield from numbered if blank else compress(numbered, map(str.strip, lines))
            number += len(lines)

    def _sample(self) -> bytes:
        """The first block, and the next few that are not ASCII, which says nothing of encodings."""
        with open_unpacked(self.path, self.error) as file:
            sample = [file.read(BLOCK)]
            blocks: Iterator[bytes] = iter(partial(file.read, BLOCK), b"")
            if not file.seekable():
                blocks = islice(blocks, _MOST_SEARCHED // BLOCK)
            sample += islice(filterfalse(bytes.isascii, blocks), _SAMPLE_BLOCKS)
        return b"".join(sample)

    @contextmanager
    def _open(self) -> Iterator[io.TextIOWrapper]:
        with open_unpacked(self.path, self.error) as file:
            # A carriage return ends lines only in a file without line feeds, as old Macs save it.
            # Elsewhere it would put parallel texts out of step.
            start = file.read(BLOCK).decode(self.encoding, "replace")
        newline = None if "\r" in start[:-1] and "\n" not in start else "\n"
        with open_unpacked(self.path, self.error) as file:
            try:
                yield io.TextIOWrapper(file, self.encoding, "batching.mark", newline)
            except UnicodeError as cause:  # UTF-16 was stated, and there is no byte-order mark
                raise self.error(f"{self.path}: {cause}; {self.encoding_advice}") from None

    def _check(self, block: str, number: int) -> None:
        """Refuse what is no text, and too long a line. The block starts with line ``number``."""
        position = block.find("\0")
        if position >= 0:
            if block.count("\0") > block.count(_UNDECODED):
                cause = "binary data, not text; save spreadsheets as CSV, unpack archives"
            else:
                cause = f"not valid {self.encoding}; {self.encoding_advice}"
        else:
            # Only the last line can be longer than a block.
            end = len(block) - block.endswith("\n")
            position = block.rfind("\n", 0, end) + 1
            if end - position <= self._max_line:
                return
            cause = f"longer than the limit of {self._max_line:,} characters"
        number += block.count("\n", 0, position)
        raise self.error(f"{self.path}, line {number}: {cause}")


def _is_damaged_utf8(sample: bytes) -> bool:
    """Whether bytes that are not UTF-8 hold more valid UTF-8 than chance puts in Windows-1252.

    Detectors rule UTF-8 out at one stray byte, and Windows-1252 would then garble the rest.
    """
    text = sample.decode("utf-8", "replace")
    invalid = text.count("\ufffd")
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    return 10 * valid >= invalid or sample.startswith(codecs.BOM_UTF8)


def numbered_lines(
    path: str | os.PathLike[str], *, max_line: int = MAX_LINE
) -> Iterator[tuple[int, str]]:
    """The lines of a text file that are not blank, without their ends, numbered from 1.

    ``ValueError`` names the file and the line if the file is missing, damaged or binary, or has a
    line of more than ``max_line`` characters.
    """
    return TextFile(path, max_line=max_line).lines()
