"""Where an item's audio is, and loading it."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import BadRow, optional
from .options import Options
from .parquet import embedded_audio
from .sounds import Content, DecodedSound, Sound, open_sound

_PLACEHOLDER = re.compile(r"\$\{?\w+\}?|\{\w+\}")
# A wrong rate in a header would turn a small file into gigabytes of resampled audio.
MIN_RATE = 50
MAX_UPSAMPLING = 50
ROUNDING = 1.0  # seconds by which a length in whole seconds may be off
_SEGMENT_OVERRUN = 0.5  # seconds; manifests round their times, and Kaldi forgives as much
# The mean of equal channels keeps all of their power, and that of two unrelated ones half.
_LEAST_POWER_KEPT = 0.75
_SILENCE = 1e-6  # power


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
    channel: int | None = None  # None: the mean
    kind: str = "file"
    detail: tuple[Any, ...] = ()
    speed: float = 1.0


@dataclass(frozen=True)
class Finder:
    """Turns the paths that a manifest states, maybe on another machine, into paths here."""

    folders: tuple[str, ...]  # where relative paths may start, likeliest first
    root: str | None
    allow_commands: bool
    ambiguous: frozenset[str] = frozenset()  # ends of paths that do not say which file is meant

    def resolve(self, audio: Audio) -> Audio:
        """The same audio with an absolute path."""
        if audio.kind in ("command", "parquet", "unavailable"):
            return audio
        return audio._replace(path=self._find(audio.path))

    def _find(self, stated: str) -> str:
        if self.root is None and os.path.isabs(stated):
            return stated
        portable = stated.replace("\\", "/")
        paths = [os.path.join(top, name) for top in self.folders for name in (stated, portable)]
        if self.root is not None:
            whole, *shorter = _ends(stated)
            telling = [whole, *(end for end in shorter if end not in self.ambiguous)]
            ends = [os.path.join(self.root, *end.split("/")) for end in telling]
            # Audio outside the root is not what the user asked for, though it may well exist.
            inside = os.path.join(self.root, "")
            tidy = map(os.path.normpath, ends + paths)
            paths = [path for path in tidy if path.startswith(inside)] or [self.root]
        return next(filter(os.path.isfile, paths), paths[0])

    @contextmanager
    def open(self, audio: Audio) -> Iterator[Sound | DecodedSound]:
        """Open resolved audio. Whatever goes wrong meanwhile is a ``BadRow``."""
        if audio.kind == "unavailable":
            raise BadRow(f"no audio to load: {audio.path}")
        try:
            with open_sound(self._content(audio)) as sound:
                if sound.rate < MIN_RATE:
                    raise ValueError(f"its header says {sound.rate} Hz, below the limit {MIN_RATE}")
                yield sound
        except FileNotFoundError:
            nor = f", nor any shorter end of that path in {self.root}" if self.root else ""
            if os.path.basename(audio.path) in self.ambiguous:
                nor += " that tells it from the other files of its name"
            way = "--audio-root says where the audio is"
            raise BadRow(f"no audio file {audio.path}{nor}; {way}") from None
        except MemoryError:
            raise BadRow(f"unreadable audio {audio.path}: too long for the memory") from None
        except (OSError, RuntimeError, ValueError, TypeError, OverflowError) as error:
            cause = getattr(error, "strerror", error)
            if decoder_said := getattr(error, "error_string", None):
                cause = f"damaged or cut short ({decoder_said.rstrip('.')})"
            raise BadRow(f"unreadable audio {audio.path}: {cause}") from None

    def _content(self, audio: Audio) -> Content:
        if audio.kind == "command":
            return self._run(audio.path)
        if not os.path.isfile(audio.path):  # opening a pipe would wait for ever
            raise FileNotFoundError
        if audio.kind == "parquet":
            cell = embedded_audio(audio.path, *audio.detail)
            if isinstance(cell, str):
                return self._content(Audio(self._find(cell)))
            self._refuse_root("inside the Parquet file")
            return cell
        with open(audio.path, "rb", buffering=0) as file:
            if audio.kind == "bytes":
                file.seek(audio.detail[0])
                return file.read(min(audio.detail[1], os.path.getsize(audio.path)))
            # soundfile opens one file at a time; this waits for a slow disk outside its lock.
            file.read(4096)
        return audio.path

    def _refuse_root(self, what: str) -> None:
        if self.root is not None:
            raise BadRow(f"its audio is {what}, and no file under {self.root}; omit --audio-root")

    def _run(self, command: str) -> bytes:
        if not self.allow_commands:
            raise BadRow(f"its audio is a command, which only --allow-commands runs: {command}")
        self._refuse_root("a command")
        done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise BadRow(f"the command {command!r} failed with status {done.returncode}: {said}")
        return done.stdout

    def load(
        self,
        audio: Audio,
        sample_rate: int | None,
        start: float = 0,
        stop: float | None = None,
        stated_seconds: float = 0,
        always_mean: bool = False,
    ) -> tuple[NDArray[np.float32], int]:
        """One channel of resolved audio, and its rate: ``sample_rate``, or else the file's own.

        It is an error if the item turns out to be much shorter than ``stated_seconds``.
        """
        with self.open(audio) as sound:
            rate = sound.rate * audio.speed
            target = sample_rate or sound.rate
            if target > MAX_UPSAMPLING * rate:
                limit = f"{MAX_UPSAMPLING} times its {rate:g} Hz, the limit"
                raise ValueError(f"{target} Hz is more than {limit}")
            if audio.channel is not None and not 0 <= audio.channel < sound.channels:
                raise ValueError(f"it has no channel {audio.channel + 1}, only {sound.channels}")

            # The item within the file, and the part of it that is wanted, in frames.
            scale = 1 if audio.kind == "samples" else rate
            first = round(audio.start * scale)
            count = None if audio.duration is None else round(audio.duration * scale)
            skipped = round(start * rate)
            ends = [count, None if stop is None else round(stop * rate)]
            wanted = min((max(0, end - skipped) for end in ends if end is not None), default=None)

            block = sound.read(first + skipped, wanted)
            if wanted is None or len(block) < wanted:
                _check_end(sound, first, count, stated_seconds * rate)
        samples = block.mean(axis=1) if audio.channel is None else block[:, audio.channel].copy()
        is_mix = audio.channel is None and not always_mean and block.size > len(block)
        power = np.square(block).mean() if is_mix else 0
        if power > _SILENCE and np.square(samples).mean() < _LEAST_POWER_KEPT * power:
            raise BadRow(
                f"the {block.shape[1]} channels of {audio.path} differ, so that their mean would "
                "mix or cancel them; --channels 1 picks one, and --channels mean averages them"
            )
        if target != rate:
            samples = optional("soxr", "resampling").resample(samples, rate, target)
        return samples, target


def finder_for(path: Path, options: Options) -> Finder:
    """What finds the audio that a file names."""
    folder = Path(os.path.abspath(path if path.is_dir() else path.parent))
    # Kaldi, Lhotse and WeNet start at the recipe's folder, which is above the manifest's.
    folders = (str(folder), os.getcwd(), *map(str, folder.parents[:3]))
    root = None if options.audio_root is None else os.path.abspath(options.audio_root)
    return Finder(folders, root, options.allow_commands)


def differ(first: float, second: float, slack: float) -> bool:
    """Whether two lengths in seconds are more than ``slack`` and more than a tenth apart."""
    return abs(first - second) > max(slack, first / 10, second / 10)


def ambiguous_ends(stated: Iterable[str]) -> frozenset[str]:
    """The ends that different paths share, as ``anna/1.wav`` and ``bo/1.wav`` share ``1.wav``."""
    paths = {path.replace("\\", "/") for path in stated}
    # Most corpora have distinct names, and need not be taken apart further.
    names = Counter(path.rpartition("/")[2] for path in paths)
    namesakes = {_ends(path)[0] for path in paths if names[path.rpartition("/")[2]] > 1}
    ends = Counter(end for path in namesakes for end in _ends(path))
    return frozenset(end for end, count in ends.items() if count > 1)


def _ends(stated: str) -> list[str]:
    """``$root/a/b.wav`` has the ends ``a/b.wav`` and ``b.wav``."""
    path = _PLACEHOLDER.split(stated.replace("\\", "/"))[-1]
    parts = [part for part in path.split("/") if part not in ("", ".")]
    return ["/".join(parts[i:]) for i in range(len(parts))] or [""]


def _check_end(sound: Sound | DecodedSound, first: int, count: int | None, stated: float) -> None:
    """Refuse a file that ends too early for its item. All lengths are in frames."""
    rate = sound.rate
    present = sound.frames() - first
    beyond = present < 0 or (count or 0) > present + _SEGMENT_OVERRUN * rate
    # A length may be rounded to whole seconds, or include an encoder's padding.
    missing = stated - present
    much_shorter = missing > max(rate, stated / 10) or missing > max(rate / 10, stated / 2)
    if beyond or much_shorter:
        raise ValueError(
            f"it ends at {sound.frames() / rate:g} s, but the item lasts from {first / rate:g} to "
            f"{(first + (stated if count is None else count)) / rate:g} s"
        )
