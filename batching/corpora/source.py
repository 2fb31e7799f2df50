"""A file or folder, and what formats ask about it to recognise their own."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from .._text import PACKED_SUFFIXES, TextError, TextFile, unpacked_blocks, unpacked_name
from .columns import is_audio_name, is_media_name
from .delimited import read_delimited
from .errors import CorpusError
from .json_files import read_json
from .numbers import is_number
from .options import Options
from .parquet import read_parquet
from .records import Records
from .yaml_files import read_yaml

_GAP = re.compile(r"\s*[;|]\s*|,?\s+|,(?=\d)")
_MEDIA = re.compile(rb"(?s)RIFF....WAVE|(fLaC|OggS)[\0\x80]|ID3[\2-\4]|\0...ftyp|\x1aE\xdf\xa3")


class Source:
    """One path. Every answer is worked out at most once, and only if a format asks."""

    def __init__(self, path: Path, options: Options, note: Callable[[str], None]) -> None:
        self.path, self.options, self._note = path, options, note
        self.is_folder = path.is_dir()
        self.name = unpacked_name(path.name).lower()
        self.suffix = "" if self.is_folder else os.path.splitext(self.name)[1]
        self.stem = os.path.splitext(unpacked_name(path.name))[0]
        self.text = TextFile(path, options.encoding)
        columns = (options.column, options.id_column, options.text_column, options.audio_column)
        times = (options.start_column, options.end_column)
        self.wanted = [str(name) for name in columns + times if name is not None]

    def at(self, path: str | Path) -> Source:
        """Another path, read with the same options."""
        return Source(Path(path), self.options, self._note)

    def child(self, *names: str) -> Source | None:
        """The first of these files, plain or compressed, in this folder or beside this file."""
        folder = self.path if self.is_folder else self.path.parent
        cased = (stem + s for stem, end in map(os.path.splitext, names) for s in (end, end.upper()))
        paths = (folder / (name + suffix) for name in cased for suffix in ("", *PACKED_SUFFIXES))
        return next((self.at(path) for path in paths if os.path.isfile(path)), None)

    @cached_property
    def files(self) -> list[str]:
        """The sorted relative paths of all files below a folder, hidden ones apart."""
        return sorted(_walk(str(self.path), frozenset())) if self.is_folder else []

    @cached_property
    def audio_files(self) -> list[str]:
        """Those of ``files`` that are audio."""
        return [name for name in self.files if is_audio_name(name)]

    @cached_property
    def media_files(self) -> list[str]:
        """Those of ``files`` that are audio or videos."""
        return list(filter(is_media_name, self.files))

    @cached_property
    def is_media(self) -> bool:
        """Whether this is an audio file or a video, by its name or its first bytes."""
        return not self.is_folder and bool(is_media_name(self.name) or _MEDIA.match(self.magic))

    @cached_property
    def magic(self) -> bytes:
        """The first bytes, after unpacking."""
        return b"" if self.is_folder else next(unpacked_blocks(self.path), b"")[:12]

    @cached_property
    def is_text(self) -> bool:
        """Whether this is a file, and of none of the binary formats that we read."""
        if self.is_folder or self.is_media or self.suffix in (".parquet", ".npy"):
            return False
        return not self.magic.startswith((b"PAR1", b"\x93NUMPY"))

    @cached_property
    def start(self) -> str:
        """How the text begins."""
        blocks = self.text.blocks() if self.is_text else ()
        return next(filter(None, map(str.lstrip, blocks)), "")

    @cached_property
    def is_json(self) -> bool:
        """Whether the text is JSON of any kind. Prose may start with a bracket too."""
        pattern = r"[{\[]" if "json" in self.suffix else r'\{\s*"|\[\s*(\{|[\d.]+\s*,)'
        return re.match(pattern, self.start) is not None

    @cached_property
    def head(self) -> list[str]:
        """The first lines that are not blank, stripped; none for JSON."""
        if not self.is_text or self.is_json:
            return []
        return [line.strip()[:10_000] for _, line in islice(self.text.lines(), 200)]

    def mostly(self, test: Callable[[str], object]) -> bool:
        """Whether most of the first lines pass. One bad line must not change the format."""
        return 2 * sum(bool(test(line)) for line in self.head) > len(self.head)

    @cached_property
    def records(self) -> Records | None:
        """The file as a table or manifest, if it is one."""
        if self.magic.startswith(b"PAR1") or self.suffix == ".parquet":
            return read_parquet(self.path, self.wanted)
        if not self.start:
            return None
        if self.is_json or "json" in self.suffix:
            return read_json(self.text, self.start, self.options.records, self._note)
        if self.suffix in (".yaml", ".yml"):
            return read_yaml(self.text, self._note)
        surely = self.suffix in (".csv", ".tsv") or self.options.format == "table"
        surely = surely or bool(self.wanted) or self.mostly(_is_row)
        return read_delimited(self.text, self.wanted, surely)

    @cached_property
    def forced_table(self) -> Records | None:
        """The table that a text would be if a column were named."""
        try:
            return read_delimited(self.text, [], surely=True)
        except (CorpusError, TextError):
            return None

    @property
    def has_header(self) -> bool:
        """Whether this is a table whose columns have names."""
        return self.records is not None and self.records.headed

    def has(self, *fields: str) -> bool:
        """Whether this is a table or manifest with all these fields."""
        return self.records is not None and all(name in self.records.names for name in fields)

    def table(self) -> Records:
        """``records``, for a format that cannot do without."""
        if self.records is None:
            raise CorpusError(f"{self.path}: not a table or manifest; --format names its format")
        return self.records


def _walk(folder: str, above: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    for entry in [] if real in above else list(os.scandir(folder)):  # a link may lead back up
        if not entry.name.startswith(".") and entry.name != "__MACOSX":
            inside = (f"{entry.name}/{name}" for name in _walk(entry.path, above | {real}))
            yield from inside if entry.is_dir() else [entry.name]


def _is_row(line: str) -> bool:
    """Whether this is an audio file among other cells, or an id and a number."""
    if any(map(is_audio_name, re.split(r"[\s|,;]+", line)[:12])) and re.search(r"[\s|,;]", line):
        return True
    # Tabs first, since ids and numbers may hold any of the other delimiters.
    cells = line.split("\t") if "\t" in line else _GAP.split(line, maxsplit=1)
    return len(cells) > 1 and is_number(cells[-1]) and not is_number(line.replace(" ", "_"))
