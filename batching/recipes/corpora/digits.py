"""Connected digits in noise, joined from the Free Spoken Digit Dataset's single digits."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...corpora.audio import Audio
from ..config import require_choice
from ..data.features import read_audio, resample
from . import noise, synthetic
from .source import Utterances

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SAMPLE_RATE = synthetic.SAMPLE_RATE
LONGEST_PAUSE = SAMPLE_RATE // 10
NOISES = ("white", "coloured", "babble")
# Takes 0 to 4 are the dataset's own test set.
TAKES = {"train": range(10, 10**9), "dev": range(5, 10), "test": range(5)}
PUBLISHED_RECORDINGS = 3000


class Recording(NamedTuple):
    """One spoken digit."""

    digit: int
    speaker: str
    take: int
    samples: np.ndarray


@dataclass(frozen=True)
class Digits:
    """Strings of 1 to ``longest`` digits by one speaker. No recording serves two sets.

    ``noise`` lists the kinds to draw from. ``test_speaker`` is kept out of training and dev.
    """

    train_strings: int = 3000
    dev_strings: int = 200
    test_strings: int = 400
    longest: int = 12
    noise: str = "white"
    lowest_snr: float = 5
    highest_snr: float = 20
    test_speaker: str | None = None

    def __post_init__(self) -> None:
        for kind in self.noise.split(","):
            require_choice("data.noise", kind, NOISES)
        if min(self.train_strings, self.dev_strings, self.test_strings, self.longest) < 1:
            raise ValueError("data.longest and the numbers of strings must be at least 1")
        if self.lowest_snr > self.highest_snr:
            raise ValueError("data.lowest_snr is above data.highest_snr")

    def paths(self, corpus: Path | None) -> list[Path]:
        """The folder of recordings; none for the synthetic corpus."""
        if corpus is None:
            return []
        return [corpus / "recordings" if (corpus / "recordings").is_dir() else corpus]

    def training_options(self) -> Digits:
        """Without the number of test strings."""
        return replace(self, test_strings=1)

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """Draw the strings, the same ones every time."""
        recordings = _read_recordings(*self.paths(corpus)) if corpus else _synthesise()
        speakers = sorted({recording.speaker for recording in recordings})
        if self.test_speaker not in (None, *speakers):
            raise ValueError(f"data.test_speaker must be one of {', '.join(speakers)}")
        paths = (path for folder in self.paths(corpus) for path in sorted(folder.glob("*.wav")))
        audio = [Audio(str(path)) for path in paths]
        sets = {name: Strings(self, name, recordings).utterances() for name in TAKES}
        return {name: replace(each, audio=audio) for name, each in sets.items()}


class Strings:
    """The digit strings of one set. Their audio is made when it is asked for."""

    def __init__(self, options: Digits, name: str, recordings: list[Recording]) -> None:
        self.options, self.name = options, name
        unseen = [each for each in recordings if each.speaker == options.test_speaker]
        self.background = [
            each
            for each in recordings
            if each.take in TAKES[name] and each.speaker != options.test_speaker
        ]
        voices: dict[str, list[Recording]] = {}
        for each in unseen if unseen and name == "test" else self.background:
            voices.setdefault(each.speaker, []).append(each)
        if not self.background:
            first = TAKES[name].start
            raise ValueError(f"the {name} set has no recordings; its takes start at number {first}")
        if "babble" in options.noise and len({each.speaker for each in self.background}) < 2:
            raise ValueError(f"babble needs two speakers in the {name} set")
        pools = list(voices.values())
        random = np.random.RandomState(list(TAKES).index(name))
        self.strings, self.pauses = [], []
        for number in range(getattr(options, f"{name}_strings")):
            pool = pools[number % len(pools)]
            count = random.randint(1, options.longest + 1)
            self.strings.append([pool[index] for index in random.randint(len(pool), size=count)])
            self.pauses.append(random.randint(LONGEST_PAUSE, size=count + 1))
        kinds = options.noise.split(",")
        self.noises = [kinds[index] for index in random.randint(len(kinds), size=len(self.strings))]

    def utterances(self) -> Utterances:
        """The set, grouped by its kinds of noise."""
        speech = sum(len(each.samples) for string in self.strings for each in string)
        return Utterances(
            ids=[f"{self.name}-{n:05}-{each[0].speaker}" for n, each in enumerate(self.strings)],
            texts=[" ".join(WORDS[each.digit] for each in string) for string in self.strings],
            seconds=float(speech + np.concatenate(self.pauses).sum()) / SAMPLE_RATE,
            load_audio=self.load_audio,
            groups=self.noises if len(set(self.noises)) > 1 else [],
        )

    def load_audio(self, index: int, sample_rate: int) -> np.ndarray:
        """Join a string's recordings and add its noise."""
        string, (lead, *pauses) = self.strings[index], self.pauses[index]
        pieces = [np.zeros(lead)]
        for recording, pause in zip(string, pauses, strict=True):
            pieces += [recording.samples, np.zeros(pause)]
        speech = np.concatenate(pieces)
        random = np.random.RandomState([list(TAKES).index(self.name), index])
        if self.noises[index] == "babble":
            others = [each.samples for each in self.background if each.speaker != string[0].speaker]
            added = noise.babble(len(speech), others, random)
        elif self.noises[index] == "coloured":
            added = noise.coloured(len(speech), random.uniform(0.5, 2), random)
        else:
            added = random.standard_normal(len(speech))
        snr = random.uniform(self.options.lowest_snr, self.options.highest_snr)
        return resample(noise.mix(speech, added, snr), SAMPLE_RATE, sample_rate)


def _levelled(samples: np.ndarray) -> np.ndarray:
    """The dataset's levels vary widely, and a quiet digit would drown among loud ones."""
    return (0.05 * samples / np.sqrt(np.mean(samples**2))).astype(np.float32)


def _read_recordings(folder: Path) -> list[Recording]:
    recordings = []
    for path in sorted(folder.glob("*.wav")):
        name = re.fullmatch(r"(\d)_(.+)_(\d+)", path.stem)
        if not name:
            raise ValueError(f"{path} is not named DIGIT_SPEAKER_TAKE.wav")
        samples = read_audio(path, SAMPLE_RATE)
        if not samples.any():
            raise ValueError(f"{path} is silent")
        recordings.append(Recording(int(name[1]), name[2], int(name[3]), _levelled(samples)))
    if not recordings:
        raise ValueError(f"{folder} holds no recordings: give a Free Spoken Digit Dataset clone")
    if len(recordings) != PUBLISHED_RECORDINGS:
        print(f"prepare: {len(recordings):,} recordings; the dataset has {PUBLISHED_RECORDINGS:,}")
    return recordings


@functools.cache
def _synthesise() -> list[Recording]:
    return [
        Recording(digit, voice, take, _levelled(synthetic.speak(digit, voice, take)))
        for digit in range(10)
        for voice in synthetic.VOICES
        for take in (0, 1, 5, 6, *range(10, 16))
    ]
