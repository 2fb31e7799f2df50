"""CHiME-4: read speech in four noisy places, recorded and simulated."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import batching

from ...corpora.formats.chime4 import USUAL_CHANNEL, clean_dot
from .on_disk import check_counts, required, utterances_of
from .source import VALIDATION, Utterances

CHIME4_COUNTS = {
    "tr05_real": 1600,
    "tr05_simu": 7138,
    "dt05_real": 1640,
    "dt05_simu": 1640,
    "et05_real": 1320,
    "et05_simu": 1320,
}
# The recipe's names for the sets that are scored, and the distribution's.
SCORED_SETS = {
    "dev_real": "dt05_real",
    "dev_simu": "dt05_simu",
    "test_real": "et05_real",
    "test_simu": "et05_simu",
}
_UNSCORED_MARKS = ("<NOISE>", "<SPOKEN_NOISE>", "<UNK>")
_TRACK = "audio/16kHz/isolated_1ch_track"


@dataclass(frozen=True)
class Chime4:
    """Trains on real and simulated speech; scores dev and test, each kind by environment.

    Channels are numbers such as ``1,3,5``, or ``all``; ``1ch`` is the 1-channel track.
    """

    train_channels: str = "all"
    test_channels: str = "1ch"
    check_counts: bool = True

    def paths(self, corpus: Path | None) -> list[Path]:
        """The distribution's folder."""
        return [required(corpus, "the CHiME-4 distribution")]

    def training_options(self) -> Chime4:
        """Without the test channels."""
        return replace(self, test_channels="1ch")

    def normalise(self, text: str) -> str:
        """See `as_scored`."""
        return as_scored(text)

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets ``train``, ``dev_real``, ``dev_simu``, ``test_real`` and ``test_simu``."""
        (root,) = self.paths(corpus)
        training = ["tr05_real", "tr05_simu"]
        sets = {"train": batching.read_corpus(root, split=training, channels=self.train_channels)}
        for name, split in SCORED_SETS.items():
            sets[name] = batching.read_corpus(root, split=split, channels=self.test_channels)
        counts: Counter[str] = Counter()
        for each in sets.values():
            channels = len(set(each.labels["channel"])) if ".CH" in each.ids[0] else 1
            counts.update({k: n // channels for k, n in Counter(each.labels["split"]).items()})
        check_counts(root, counts, CHIME4_COUNTS, self.check_counts)

        # The same audio chooses the best epoch, whichever channels are tested.
        track = "1ch" if (_data_folder(root) / _TRACK).is_dir() else USUAL_CHANNEL
        dev = ["dt05_real", "dt05_simu"]
        sets[VALIDATION] = batching.read_corpus(root, split=dev, channels=track)
        return {name: _utterances(each, root) for name, each in sets.items()}


def as_scored(text: str) -> str:
    """A reference or a hypothesis as the challenge's Kaldi baseline scores it."""
    # Cleaning would take the brackets off two of the marks, and makes more of the first.
    return _without_marks(clean_dot(_without_marks(text)))


def enhanced_file(name: str, utterance: str) -> Path:
    """Where a folder of enhanced audio has an utterance of the scored set ``name``."""
    stage, kind = SCORED_SETS[name].split("_")
    stem = without_channel(utterance).removesuffix(f"_{kind.upper()}")
    return Path(f"{stage}_{environment_of(utterance).lower()}_{kind}", f"{stem}.wav")


def environment_of(utterance: str) -> str:
    """``BUS`` for an id such as ``F01_050C0101_BUS.CH5_REAL``."""
    return without_channel(utterance).split("_")[-2]


def without_channel(utterance: str) -> str:
    """``F01_050C0101_BUS_REAL`` for an id such as ``F01_050C0101_BUS.CH5_REAL``."""
    name, _, kind = utterance.rpartition("_")
    return f"{name.partition('.')[0]}_{kind}"


def _without_marks(text: str) -> str:
    return " ".join(word for word in text.split() if word.upper() not in _UNSCORED_MARKS)


def _utterances(corpus: batching.Corpus, root: Path) -> Utterances:
    utterances = utterances_of(corpus, root, corpus.labels["environment"])
    return replace(utterances, texts=list(map(as_scored, utterances.texts)))


def _data_folder(root: Path) -> Path:
    candidates = root / "data", root / "CHiME4/data", root / "CHiME3/data"
    return next((each for each in candidates if (each / "annotations").is_dir()), root)
