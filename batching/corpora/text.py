"""Files to text: gzip, encodings, line ends, and the limits that keep a bad file harmless."""

from __future__ import annotations

import codecs
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from .errors import CorpusError

MAX_LINE = 64 << 20  # characters; a Lhotse cut can hold its audio
MAX_DOCUMENT = 1 << 30  # what has to be in memory whole: JSON other than JSON Lines
MAX_RATIO = 250  # manifests unpack to 5 to 50 times their size...
RATIO_FROM = 32 << 20  # ...but a small file may be as dull as it likes
BLOCK = 1 << 18

_GZIP = b"\x1f\x8b"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def read_bytes(path: Path) -> Iterator[bytes]:
    """A file in blocks, unpacked if it is gzip, whatever its name."""
    try:
        with open(path, "rb") as raw:
            packed, size = raw.peek(2).startswith(_GZIP), 0
            for block in _unpacked(raw) if packed else iter(lambda: raw.read(BLOCK), b""):
                size += len(block)
                if size > max(RATIO_FROM, MAX_RATIO * raw.tell()):
                    raise CorpusError(
                        f"{path}: unpacks to more than {MAX_RATIO} times its size, which is the "
                        "limit; if you trust it, unpack it first"
                    )
                yield block
    except zlib.error as error:
        raise CorpusError(f"{path}: damaged or cut short: {error}") from None
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror}") from None


def _unpacked(raw: io.BufferedReader) -> Iterator[bytes]:
    """A quarter faster than ``gzip``, which before Python 3.12 works in steps of 8 KiB."""
    member, data = zlib.decompressobj(wbits=31), b""
    while data := data or raw.read(BLOCK // 2):
        if member.eof:  # files joined with `cat`, or padded with zeros
            if not (data := data.lstrip(b"\0")):
                continue
            member = zlib.decompressobj(wbits=31)
        if block := member.decompress(data, BLOCK):
            yield block
        data = member.unused_data if member.eof else member.unconsumed_tail
    if not member.eof:
        raise zlib.error("the gzip data has no end")


@contextmanager
def open_binary(path: Path) -> Iterator[io.BufferedIOBase]:
    """A seekable file for a binary format. Gzip is unpacked to a temporary file."""
    with open(path, "rb") as raw:
        if not raw.peek(2).startswith(_GZIP):
            yield raw
            return
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.writelines(read_bytes(path))
        file.seek(0)
        yield file


class TextFile:
    """A text file as people save it. It can be read any number of times."""

    def __init__(self, path: Path, encoding: str | None, note: Callable[[str], None]) -> None:
        self.path, self._encoding, self._note = path, encoding, note

    def blocks(self) -> Iterator[str]:
        """The text in pieces, with a line feed for every line end."""
        old_mac, held = None, ""
        for text in self._decoded():
            if old_mac is None:
                old_mac = "\r" in text[:-1] and "\n" not in text
                text = text.lstrip("\ufeff")
            if held or "\r" in text:
                text = held + text
                text, held = (text[:-1], "\r") if text.endswith("\r") else (text, "")
                text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
                text = text.replace("\r", "\n") if old_mac else text
            # Files that were joined with `cat` keep their byte-order marks.
            yield text.replace("\n\ufeff", "\n") if "\ufeff" in text else text
        yield "\n" * len(held)

    def lines(self, blank: bool = False) -> Iterator[tuple[int, str]]:
        """Lines with their numbers; those of white space alone only if ``blank``."""
        number, size = 1, 0
        begun: list[str] = []
        for block in self.blocks():
            lines = block.split("\n")
            begun.append(lines[0])
            size += len(lines[0])
            if size > MAX_LINE:
                raise CorpusError(
                    f"{self.path}, line {number}: longer than the limit of {MAX_LINE:,} characters"
                )
            if len(lines) > 1:
                lines[0] = "".join(begun)
                begun = [lines.pop()]
                size = len(begun[0])
                numbered = enumerate(lines, number)
                yield from numbered if blank else [row for row in numbered if row[1].strip()]
                number += len(lines)
        last = "".join(begun).removesuffix("\x1a")  # the end-of-file mark of DOS
        if last.strip() or (blank and last):
            yield number, last

    def whole(self, limit: int = MAX_DOCUMENT) -> str:
        """All the text."""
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

    def _decoded(self) -> Iterator[str]:
        decoder, done, sure = None, 0, False
        try:
            for block in read_bytes(self.path):
                if decoder is None:
                    encoding = self._encoding or _evident_encoding(block)
                    sure = encoding is not None
                    decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
                held = decoder.getstate()[0]
                try:
                    text = decoder.decode(block)
                except UnicodeDecodeError as error:
                    if sure or not error.object[: error.start].isascii():
                        raise
                    decoder = codecs.getincrementaldecoder("cp1252")("replace")
                    text = decoder.decode(held + block)
                    self._note(
                        f"{self.path.name} is not UTF-8 and was read as Windows-1252; "
                        "--encoding names another"
                    )
                if "\0" in text:
                    place = self._place(done, text.count("\n", 0, text.index("\0")))
                    raise CorpusError(
                        f"{place}: binary data, not text; save spreadsheets as CSV, unpack archives"
                    )
                sure = sure or not text.isascii()
                done += 1
                yield text
            if decoder is not None:
                yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            place = self._place(done, before.count(b"\n"))
            raise CorpusError(
                f"{place}: not valid {getattr(error, 'encoding', 'text')}; "
                "--encoding names the file's encoding"
            ) from None

    def _place(self, blocks: int, lines: int) -> str:
        lines += sum(block.count(b"\n") for block in islice(read_bytes(self.path), blocks))
        return f"{self.path}, line {lines + 1}"


def _evident_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0:400:2], start[1:400:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and low.count(0) <= len(low) / 20:
            return encoding
    return None
