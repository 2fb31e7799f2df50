"""Corpora that ``batching.read_corpus`` reads: CHiME-4, LibriSpeech and the user's own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import batching
from recipes.data.source import Utterances

CHIME4_COUNTS = {
    "tr05_real": 1600,
    "tr05_simu": 7138,
    "dt05_real": 1640,
    "dt05_simu": 1640,
    "et05_real": 1320,
    "et05_simu": 1320,
}
LIBRISPEECH_COUNTS = {
    "train-clean-100": 28539,
    "train-clean-360": 104014,
    "train-other-500": 148688,
    "dev-clean": 2703,
    "dev-other": 2864,
    "test-clean": 2620,
    "test-other": 2939,
}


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
        return [_given(corpus, "the CHiME-4 distribution")]

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets ``train``, ``dev_real``, ``dev_simu``, ``test_real`` and ``test_simu``."""
        (root,) = self.paths(corpus)
        training = ["tr05_real", "tr05_simu"]
        sets = {"train": batching.read_corpus(root, split=training, channels=self.train_channels)}
        for role, stage in (("dev", "dt05"), ("test", "et05")):
            for kind in ("real", "simu"):
                sets[f"{role}_{kind}"] = batching.read_corpus(
                    root, split=f"{stage}_{kind}", channels=self.test_channels
                )
        counts: Counter[str] = Counter()
        for each in sets.values():
            channels = len(set(each.labels["channel"])) if ".CH" in each.ids[0] else 1
            counts.update({k: n // channels for k, n in Counter(each.labels["split"]).items()})
        _check_counts(root, counts, CHIME4_COUNTS, self.check_counts)
        return {
            name: _without_noise_marks(_utterances(each, root, each.labels["environment"]))
            for name, each in sets.items()
        }


@dataclass(frozen=True)
class LibriSpeech:
    """Each option lists splits, with commas. Dev and test splits are scored one by one."""

    train: str = "train-clean-100"
    dev: str = "dev-clean"
    test: str = "test-clean"
    check_counts: bool = True

    def __post_init__(self) -> None:
        for role in ("train", "dev", "test"):
            known = [split for split in LIBRISPEECH_COUNTS if split.startswith(role)]
            if not set(getattr(self, role).split(",")) <= set(known):
                raise ValueError(f"data.{role} takes some of {','.join(known)}")

    def paths(self, corpus: Path | None) -> list[Path]:
        """The folders of the splits in use."""
        root = _given(corpus, "the folder that holds LibriSpeech's splits")
        if (root / "LibriSpeech").is_dir():
            root /= "LibriSpeech"
        splits = dict.fromkeys(f"{self.train},{self.dev},{self.test}".split(","))
        return [root / split for split in splits]

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The set ``train``, and one for each other split."""
        paths = self.paths(corpus)
        root, training = paths[0].parent, [p for p in paths if p.name.startswith("train")]
        sets = {"train": batching.read_corpus(*training)}
        sets |= {path.name: batching.read_corpus(path) for path in paths if path not in training}
        counts = Counter(split for each in sets.values() for split in each.labels["split"])
        _check_counts(root, counts, LIBRISPEECH_COUNTS, self.check_counts)
        return {name: _utterances(each, root) for name, each in sets.items()}


@dataclass(frozen=True)
class Custom:
    """Any corpus with audio and text. ``dev`` and ``test`` are further sources.

    For each that is not given, the share ``held_out`` of the corpus is drawn at random.
    The remaining options are those of ``batching.read_corpus``.
    """

    dev: str | None = None
    test: str | None = None
    held_out: float = 0.05
    format: str | None = None
    audio_root: str | None = None
    audio_column: str | None = None
    text_column: str | None = None
    allow_commands: bool = False
    skip_bad: bool = False
    max_length: float | None = None

    def paths(self, corpus: Path | None) -> list[Path]:
        """The sources."""
        others = [Path(path) for path in (self.dev, self.test) if path]
        return [_given(corpus, "a corpus with audio and text"), *others]

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets ``train``, ``dev`` and ``test``."""
        root = self.paths(corpus)[0]
        whole = self._read(root, self.max_length)
        order = np.random.RandomState(0).permutation(len(whole))
        sets = {}
        for name, path in (("dev", self.dev), ("test", self.test)):
            if path:
                sets[name] = _utterances(self._read(Path(path)), Path(path))
            else:
                held, order = np.split(order, [max(1, round(self.held_out * len(whole)))])
                if not len(order):
                    raise ValueError(f"{root}: no utterance is left after holding out {name}")
                sets[name] = _utterances(whole.select(np.sort(held)), root)
        return {"train": _utterances(whole.select(np.sort(order)), root), **sets}

    def _read(self, path: Path, max_length: float | None = None) -> batching.Corpus:
        names = [
            "format",
            "audio_root",
            "audio_column",
            "text_column",
            "allow_commands",
            "skip_bad",
        ]
        options = {name: getattr(self, name) for name in names}
        corpus = batching.read_corpus(path, max_length=max_length, **options)
        print(corpus.describe())
        return corpus


def _given(corpus: Path | None, what: str) -> Path:
    if corpus is None:
        raise ValueError(f"this recipe needs --corpus, the path of {what}")
    return corpus


def _check_counts(
    root: Path, counts: Mapping[str, int], known: Mapping[str, int], strict: bool
) -> None:
    wrong = [
        f"{k} has {n:,} utterances, not {known[k]:,}" for k, n in counts.items() if n != known[k]
    ]
    if wrong:
        message = f"{root} differs from the distribution: {'; '.join(wrong)}"
        if strict:
            raise ValueError(f"{message}. To go on with it, add --set data.check_counts=false")
        print(f"prepare: {message}")


def _utterances(corpus: batching.Corpus, path: Path, groups: list[str] | None = None) -> Utterances:
    if corpus.texts is None or not corpus.has_audio:
        raise ValueError(f"{path} has no {'transcripts' if corpus.has_audio else 'audio'}")
    seconds = float(corpus.lengths.sum()) if corpus.unit == "seconds" else None
    return Utterances(list(corpus.ids), corpus.texts, seconds, corpus.load_audio, groups or [])


def _without_noise_marks(utterances: Utterances) -> Utterances:
    texts = [" ".join(text.replace("<NOISE>", " ").split()) for text in utterances.texts]
    return replace(utterances, texts=texts)
