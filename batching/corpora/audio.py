"""Where an item's audio is, and loading it."""

import io
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import BadRow, optional
from .mp3 import with_stated_length
from .parquet import embedded_audio

_PLACEHOLDER = re.compile(r"\$\{?\w+\}?|\{\w+\}")
_UNKNOWN_FRAMES = 1 << 62


class Audio(NamedTuple):
    """The place of an item's audio.

    ``kind`` says what ``path`` is, and what ``detail`` adds:

    - ``file``: an audio file; ``start`` and ``duration`` are seconds
    - ``samples``: the same, but they count samples
    - ``command``: a shell command that writes a file to its standard output
    - ``bytes``: an archive; the offset and size of the file in it
    - ``parquet``: a Parquet file; the column, the row group and the row
    - ``unavailable``: the reason why there is nothing to load
    """

    path: str
    start: float = 0.0
    duration: float | None = None  # None: to the end
    channel: int | None = None  # None: the mean of all
    kind: str = "file"
    detail: tuple[Any, ...] = ()
    speed: float = 1.0


@dataclass(frozen=True)
class Finder:
    """Turns the paths that a manifest states, maybe on another machine, into paths here."""

    folders: tuple[str, ...]  # where relative paths may start, likeliest first
    root: str | None
    allow_commands: bool

    def resolve(self, audio: Audio) -> Audio:
        """The same audio with an absolute path."""
        if audio.kind in ("command", "unavailable"):
            return audio
        return audio._replace(path=self._find(audio.path))

    def _find(self, stated: str) -> str:
        if self.root is None and os.path.isabs(stated):
            return stated
        portable = stated.replace("\\", "/")
        paths = [os.path.join(top, name) for top in self.folders for name in (stated, portable)]
        if self.root is not None:
            parts = [part for part in _PLACEHOLDER.split(portable)[-1].split("/") if part]
            paths[:0] = [os.path.join(self.root, *parts[i:]) for i in range(len(parts))]
        return next(filter(os.path.isfile, paths), paths[0])

    @contextmanager
    def open(self, audio: Audio) -> Iterator[Any]:
        """Resolved audio as a ``SoundFile``. Whatever goes wrong meanwhile is a ``BadRow``."""
        import soundfile

        if audio.kind == "unavailable":
            raise BadRow(f"no audio to load: {audio.path}")
        try:
            with ExitStack() as stack:
                file = stack.enter_context(soundfile.SoundFile(content := self._content(audio)))
                if file.format == "MP3" and file.subtype == "MPEG_LAYER_III":
                    inside = isinstance(content, io.BytesIO)
                    with io.BytesIO(content.getvalue()) if inside else open(content, "rb") as raw:
                        if mended := with_stated_length(raw, file.samplerate):
                            file = stack.enter_context(soundfile.SoundFile(mended))
                if file.frames >= _UNKNOWN_FRAMES:
                    raise ValueError("its header states no length")
                yield file
        except FileNotFoundError:
            raise BadRow(
                f"no audio file {audio.path}; --audio-root says where the audio is"
            ) from None
        except (OSError, RuntimeError, ValueError, TypeError, OverflowError) as error:
            cause = getattr(error, "error_string", None) or getattr(error, "strerror", error)
            raise BadRow(f"unreadable audio {audio.path}: {str(cause).rstrip('.')}") from None

    def _content(self, audio: Audio) -> Any:
        if audio.kind == "command":
            return io.BytesIO(self._run(audio.path))
        if not os.path.isfile(audio.path):  # opening a pipe would wait for ever
            raise FileNotFoundError
        if audio.kind == "parquet":
            cell = embedded_audio(audio.path, *audio.detail)
            if isinstance(cell, str):
                return self._content(Audio(self._find(cell)))
            return io.BytesIO(cell)
        with open(audio.path, "rb", buffering=0) as file:
            if audio.kind == "bytes":
                file.seek(audio.detail[0])
                return io.BytesIO(file.read(min(audio.detail[1], os.path.getsize(audio.path))))
            # soundfile opens one file at a time; this waits for a slow disk outside its lock.
            file.read(4096)
        return audio.path if os.name == "nt" else os.fsencode(audio.path)

    def _run(self, command: str) -> bytes:
        if not self.allow_commands:
            raise BadRow(f"its audio is a command, which only --allow-commands runs: {command}")
        done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise BadRow(f"the command {command!r} failed with status {done.returncode}: {said}")
        return done.stdout

    def load(
        self, audio: Audio, sample_rate: int | None, start: float = 0, stop: float | None = None
    ) -> NDArray[np.float32]:
        """One channel of resolved audio, at ``sample_rate`` or else the file's own."""
        with self.open(audio) as file:
            rate = file.samplerate
            scale = 1 if audio.kind == "samples" else rate * audio.speed
            first = round(audio.start * scale)
            count = file.frames - first if audio.duration is None else round(audio.duration * scale)
            # Manifests round their times; Kaldi forgives the same half second.
            if first > file.frames or first + count > file.frames + rate / 2:
                raise ValueError(
                    f"it ends at {file.frames / rate:g} s, but the item lasts from "
                    f"{first / rate:g} to {(first + max(count, 0)) / rate:g} s"
                )
            if audio.channel is not None and not 0 <= audio.channel < file.channels:
                raise ValueError(f"it has no channel {audio.channel}")
            skipped, end = (round(t * rate * audio.speed) for t in (start, stop or 0))
            count = max(0, (count if stop is None else min(count, end)) - skipped)
            (file.seek if file.seekable() else file.read)(first + skipped)  # GSM cannot seek
            block = file.read(count, dtype="float32", always_2d=True)
        samples = block.mean(axis=1) if audio.channel is None else block[:, audio.channel].copy()
        target = sample_rate or rate
        if target != rate * audio.speed:
            samples = optional("soxr", "resampling").resample(samples, rate * audio.speed, target)
        return samples
