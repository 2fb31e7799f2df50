"""The options of ``read_corpus``, checked once."""

import codecs
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from .errors import CorpusError

UNITS = ("seconds", "milliseconds", "samples", "frames", "tokens", "words", "characters")
UNSTATED = "units"
STEPS_A_SECOND = {"seconds": 1, "milliseconds": 1000}


@dataclass
class Options:
    """How to read. ``read_corpus`` describes each field."""

    format: str | None = None
    column: str | None = None
    id_column: str | None = None
    text_column: str | None = None
    audio_column: str | None = None
    unit: str | None = None
    per_second: float | None = None
    decimal: str | None = None
    encoding: str | None = None
    split: str | Sequence[str] | None = None
    channels: str | int | Sequence[int] | None = None
    audio_root: str | os.PathLike[str] | None = None
    from_audio: bool = False
    allow_commands: bool = False
    skip_bad: bool = False
    min_length: float | None = None
    max_length: float | None = None
    sample_rate: int | None = None
    cache: bool = True
    workers: int | None = None
    progress: bool | None = None
    start_column: str | None = None
    end_column: str | None = None
    records: str | None = None
    whole_files: bool = False

    def __post_init__(self) -> None:
        self.unit = {"s": "seconds", "ms": "milliseconds"}.get(str(self.unit), self.unit)
        self.from_audio = self.from_audio or self.whole_files
        if self.unit not in (None, *UNITS):
            raise CorpusError(f"--unit must be one of {', '.join(UNITS)}, got {self.unit!r}")
        if self.decimal not in (None, ".", ","):
            raise CorpusError(f"--decimal must be '.' or ',', got {self.decimal!r}")
        if self.end_column is not None and (self.start_column is None or self.column is not None):
            raise CorpusError("--end-column needs --start-column, and takes the place of --column")
        for name in ("per_second", "sample_rate", "workers"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise CorpusError(f"{flag(name)} must be a positive number, got {value!r}")
        for name in ("min_length", "max_length"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and float(value) >= 0):
                raise CorpusError(f"{flag(name)} must be a number, 0 or more, got {value!r}")
        if self.audio_root is not None and not os.path.isdir(self.audio_root):
            raise CorpusError(f"--audio-root: {os.fspath(self.audio_root)} is not a folder")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                codecs.getincrementaldecoder(self.encoding)
            except LookupError:
                raise CorpusError(f"--encoding: {self.encoding!r} is not known") from None

    @property
    def splits(self) -> list[str]:
        """The names or patterns in ``split``. A lone ``*`` takes any source as it is."""
        given = [self.split] if isinstance(self.split, str) else self.split or []
        names = [name.strip() for names in given for name in names.split(",") if name.strip()]
        return [] if names == ["*"] else names


def flag(option: str) -> str:
    """The command line's name for an option."""
    return "--" + option.replace("_", "-")
