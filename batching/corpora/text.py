"""Files to text: gzip, encodings, line ends, and the limits that keep a bad file harmless."""

import codecs
import gzip
import io
import json
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path

from more_itertools import consume, peekable

from .errors import CorpusError

MAX_LINE = 64 << 20  # characters; a Lhotse cut can hold its audio
MAX_DOCUMENT = 1 << 30  # what has to be in memory whole: JSON other than JSON Lines
MAX_RATIO = 250  # manifests unpack to 5 to 50 times their size...
RATIO_FROM = 32 << 20  # ...but a small file may be as dull as it likes
BLOCK = 1 << 18

_GZIP = b"\x1f\x8b"


def read_bytes(path: Path) -> Iterator[bytes]:
    """A file in blocks, unpacked if it is gzip, whatever its name."""
    try:
        with open(path, "rb") as raw:
            file, size = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw, 0
            while block := file.read(BLOCK):
                size += len(block)
                if size > max(RATIO_FROM, MAX_RATIO * raw.tell()):
                    raise CorpusError(
                        f"{path}: unpacks to more than {MAX_RATIO} times its size, which is the "
                        "limit; if you trust it, unpack it first"
                    )
                yield block
    except (zlib.error, EOFError, gzip.BadGzipFile) as error:
        raise CorpusError(f"{path}: damaged or cut short: {error}") from None
    except OSError as error:
        raise CorpusError(f"{path}: {error.strerror}") from None


@contextmanager
def open_binary(path: Path) -> Iterator[io.BufferedIOBase]:
    """A seekable file for a binary format. Gzip is unpacked to a temporary file."""
    with open(path, "rb") as raw:
        if not raw.peek(2).startswith(_GZIP):
            yield raw
            return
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
        pieces = peekable(self._decoded())
        old_mac = "\r" in pieces.peek()[:-1] and "\n" not in pieces.peek()
        whole_ends = io.IncrementalNewlineDecoder(None, translate=old_mac).decode
        for text in map(whole_ends, chain([next(pieces).lstrip("\ufeff")], pieces)):
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n") if "\r" in text else text
            # Files that were joined with `cat` keep their byte-order marks.
            yield text.replace("\n\ufeff", "\n") if "\ufeff" in text else text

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

    @cached_property
    def _first_block(self) -> bytes:
        blocks = read_bytes(self.path)
        first = next(blocks, b"")
        # Reading ahead meets the limit on unpacking before any time is spent on the lines.
        consume(blocks, 2 * RATIO_FROM // BLOCK)
        return first

    def _decoded(self) -> Iterator[str]:
        evident = json.detect_encoding(self._first_block)  # UTF-8, UTF-16 or UTF-32
        decoder = codecs.getincrementaldecoder(self._encoding or evident)()
        line, undecided = 1, not self._encoding and evident == "utf-8"
        for block in chain(read_bytes(self.path), [b""]):
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                data = getattr(error, "object", b"")
                before = data[: getattr(error, "start", 0)]
                if not (undecided and block and before.isascii()) and bytes(4) not in block:
                    line += before.count(b"\n")
                    raise CorpusError(
                        f"{self.path}, line {line}: not valid {self._encoding or evident}; "
                        "--encoding names the file's encoding"
                    ) from None
                decoder = codecs.getincrementaldecoder("cp1252")("replace")
                text = decoder.decode(data)
                self._note(
                    f"{self.path.name} is not UTF-8 and was read as Windows-1252; "
                    "--encoding names another"
                )
            line += text.partition("\0")[0].count("\n")
            if "\0" in text:
                raise CorpusError(
                    f"{self.path}, line {line}: binary data, not text; save spreadsheets as CSV, "
                    "unpack archives"
                )
            undecided = undecided and text.isascii()
            yield text
