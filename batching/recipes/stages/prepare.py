"""The stages before training: list and check the corpus, then compute its features."""

from __future__ import annotations

import functools
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..config import Config, Features
from ..corpora.source import Utterances
from ..data.speed import at_speeds
from ..data.store import DTYPE, FeatureStore, compute_features
from ..decoding.lexicon import Lexicon
from ..files import read_json, write_json
from .stage import Stage

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".wv1", ".wv2")


@dataclass(frozen=True)
class PreparedSet:
    """A set's transcripts, and the features that go with them.

    With speed perturbation, the training set holds each utterance ``copies`` times.
    """

    ids: list[str]
    texts: list[str]
    groups: list[str]
    store: FeatureStore
    lexicon: Lexicon = field(default_factory=dict)
    copies: int = 1

    @property
    def original_texts(self) -> list[str]:
        """Each utterance's transcript once."""
        return self.texts[: len(self.texts) // self.copies]


class Preparation:
    """The ``prepare`` and ``features`` stages. The corpus is read only if one has work to do."""

    def __init__(self, config: Config, corpus: Path | None, root: Path, output: Path) -> None:
        self.config, self.corpus = config, corpus
        content = _signature(config.data.paths(corpus), skip=(root, output))
        settings = {"corpus": content, "data": type(config.data).__name__}
        settings |= config.settings("data")
        if config.augment.speed_factors != [1]:
            settings["augment.speeds"] = config.augment.speeds
        self.listing = Stage(root, "prepare", settings)
        self.features = Stage(root, "features", config.settings("features"), after=self.listing)

    def prepare(self, say: Callable[[str], None]) -> None:
        """Check the corpus, list its sets, and say how much disk the features need."""
        self.listing.run(self._list, say)
        listed = read_json(self.listing.folder / "sets.json")["sets"]
        say("prepare: " + ", ".join(f"{k} {len(v['ids']):,}" for k, v in listed.items()))
        seconds = [each["seconds"] for each in listed.values()]
        if None in seconds:
            hourly = _bytes_needed(3600, self.config.features) / 1e6
            say(f"prepare: lengths are not in seconds; the features need {hourly:,.0f} MB an hour")
            return
        needed = _bytes_needed(sum(seconds), self.config.features)
        say(f"prepare: {sum(seconds) / 3600:,.1f} h; the features need {needed / 1e6:,.0f} MB")
        needed -= sum(path.stat().st_size for path in self.features.folder.glob("*.f16"))
        if not self.features.done and needed > (
            free := shutil.disk_usage(self.listing.folder).free
        ):
            root = self.listing.folder.parent
            raise ValueError(f"{root} has only {free / 1e6:,.0f} MB free; --data chooses a folder")

    def compute_features(self, jobs: int, say: Callable[[str], None]) -> None:
        """Fill the feature stores."""
        options = self.config.features
        self.features.run(lambda folder: compute_features(folder, self._sets, options, jobs), say)

    def load(self) -> dict[str, PreparedSet]:
        """What the two stages made."""
        listed = read_json(self.listing.folder / "sets.json")["sets"]
        return {
            name: PreparedSet(
                each["ids"],
                each["texts"],
                each["groups"],
                FeatureStore(self.features.folder, name),
                each.get("lexicon", {}),
                len(self.config.augment.speed_factors) if name == "train" else 1,
            )
            for name, each in listed.items()
        }

    @functools.cached_property
    def _sets(self) -> dict[str, Utterances]:
        sets = self.config.data.read(self.corpus)
        return sets | {"train": at_speeds(sets["train"], self.config.augment.speed_factors)}

    def _list(self, folder: Path) -> None:
        sets = {}
        for name, each in self._sets.items():
            if not any(text.split() for text in each.texts):
                raise ValueError(f"the {name} set has no words in its transcripts")
            keys = "ids", "texts", "groups", "seconds", "lexicon"
            sets[name] = {key: getattr(each, key) for key in keys}
        write_json(folder / "sets.json", {"sets": sets})


def _bytes_needed(seconds: float, options: Features) -> float:
    return seconds / options.hop * options.mels * DTYPE.itemsize


def _signature(paths: list[Path], skip: tuple[Path, ...]) -> str:
    """Changes when a file comes or goes, or one that is not audio is rewritten.

    Audio counts by name alone, since asking a network disk about each file takes minutes.
    """
    digest = hashlib.sha256()
    for path in paths:
        if not path.exists():
            raise ValueError(f"{path} does not exist")
        for file in _files(path.resolve(), {str(each.resolve()) for each in skip}):
            digest.update(os.fsencode(file))
            if not file.lower().endswith(AUDIO_SUFFIXES) and os.path.exists(file):
                status = os.stat(file)
                digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()[:16]


def _files(path: Path, skip: set[str]) -> Iterator[str]:
    if path.is_file():
        yield str(path)
    for folder, children, names in os.walk(path, followlinks=True):
        skip.add(os.path.realpath(folder))  # links may form a loop
        children[:] = sorted(
            child
            for child in children
            if not child.startswith(".") and os.path.realpath(f"{folder}/{child}") not in skip
        )
        yield from (os.path.join(folder, name) for name in sorted(names))
