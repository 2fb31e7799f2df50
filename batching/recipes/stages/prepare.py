"""The stages before training: list and check the corpus, then compute its features."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..config import Config, Features
from ..corpora.source import VALIDATION, Source, Utterances, training_part
from ..data.speed import at_speeds
from ..data.store import DTYPE, FeatureStore, compute_features
from ..decoding.lexicon import Lexicon
from ..files import read_json, write_json
from .signature import signature
from .stage import Stage


@dataclass(frozen=True)
class PreparedSet:
    """A set's transcripts, and the features that go with them."""

    ids: list[str]
    texts: list[str]
    groups: list[str]
    store: FeatureStore
    lexicon: Lexicon = field(default_factory=dict)


class Preparation:
    """The ``prepare`` and ``features`` stages. The corpus is read only if one has work to do.

    Attributes:
        features: Those of the sets that are scored. They follow from all of the corpus.
        training_features: Those that training reads. They do not depend on what is tested.
    """

    def __init__(self, config: Config, corpus: Path | None, root: Path, output: Path) -> None:
        self.config, self.corpus = config, corpus
        self._signature_skips = root, output
        self._signatures: dict[tuple[Path, ...], str] = {}
        options = config.settings("features")
        self.listing = Stage(root, "prepare", self._settings(config.data))
        self.features = Stage(root, "features", options, after=self.listing)
        settings = self._training_settings(config.data) | options
        self.training_features = Stage(root, "training-features", settings)
        # Earlier releases stored all sets together.
        if (self.features.folder / "train.npz").exists():
            self.training_features = self.features

    def trains_as(self, settings: Mapping[str, Any]) -> bool:
        """Whether a stage, named after all of a corpus, had the training data that this has."""
        data: Any = self.config.data
        options = {name: settings.get(f"data.{name}") for name in asdict(data)}
        if settings["data"] != type(data).__name__:
            return False
        earlier = replace(data, **options)
        if not all(path.exists() for path in earlier.paths(self.corpus)):
            return False
        unchanged = self._settings(earlier).items() <= settings.items()
        return unchanged and self._training_settings(earlier) == self._training_settings(data)

    def prepare(self, say: Callable[[str], None]) -> None:
        """Check the corpus, list its sets, and say how much disk the features need."""
        self.listing.run(self._list, say)
        counts = (f"{name} {len(each['ids']):,}" for name, each in self._listed.items())
        say(f"prepare: {', '.join(counts)}")
        seconds = {name: each["seconds"] for name, each in self._listed.items()}
        if None in seconds.values():
            hourly = _bytes_needed(3600, self.config.features) / 1e6
            say(f"prepare: lengths are not in seconds; the features need {hourly:,.0f} MB an hour")
            return
        sizes = {
            stage.folder / f"{name}.f16": _bytes_needed(seconds[name], self.config.features)
            for stage, names in self._stores(for_training=True).items()
            for name in names
        }
        hours = sum(seconds.values()) / 3600
        say(f"prepare: {hours:,.1f} h; the features need {sum(sizes.values()) / 1e6:,.0f} MB")
        needed = sum(size for path, size in sizes.items() if not path.exists())
        free = shutil.disk_usage(self.listing.folder).free
        if needed > free:
            root = self.listing.folder.parent
            raise ValueError(f"{root} has only {free / 1e6:,.0f} MB free; --data chooses a folder")

    def compute_features(
        self, jobs: int, say: Callable[[str], None], for_training: bool = True
    ) -> None:
        """Fill the feature stores; those that only training reads, if ``for_training``."""
        for stage, names in self._stores(for_training).items():
            stage.run(functools.partial(self._compute, names, jobs), say)

    def load(self) -> dict[str, PreparedSet]:
        """What training reads: the set ``train``, and those that choose the best epoch."""
        return self._load(self.training_features, self._training_names)

    def load_scored(self) -> dict[str, PreparedSet]:
        """The dev and test sets."""
        return self._load(self.features, self._scored_names)

    def training_texts(self) -> list[str]:
        """Each training utterance's transcript once, at however many speeds it is played."""
        texts = self._listed["train"]["texts"]
        return texts[: len(texts) // len(self.config.augment.speed_factors)]

    def _settings(self, data: Source, paths: list[Path] | None = None) -> dict[str, Any]:
        files = tuple(data.paths(self.corpus) if paths is None else paths)
        if files not in self._signatures:
            self._signatures[files] = signature(files, self._signature_skips)
        settings = {"corpus": self._signatures[files], "data": type(data).__name__}
        settings |= replace(self.config, data=data).settings("data")
        if self.config.augment.speed_factors != [1]:
            settings["augment.speeds"] = self.config.augment.speeds
        return settings

    def _training_settings(self, data: Source) -> dict[str, Any]:
        settings = self._settings(*training_part(data, self.corpus))
        settings.pop("data.check_counts", None)
        return settings

    @functools.cached_property
    def _listed(self) -> dict[str, Any]:
        return read_json(self.listing.folder / "sets.json")["sets"]

    @property
    def _scored_names(self) -> list[str]:
        return [name for name in self._listed if name not in ("train", VALIDATION)]

    @property
    def _training_names(self) -> list[str]:
        dev = [name for name in self._listed if name.startswith("dev")]
        return ["train", VALIDATION] if VALIDATION in self._listed else ["train", *dev]

    def _stores(self, for_training: bool) -> dict[Stage, list[str]]:
        """The sets that each stage stores."""
        if self.training_features is self.features:
            return {self.features: list(self._listed)}
        training = {self.training_features: self._training_names} if for_training else {}
        return training | {self.features: self._scored_names}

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

    def _compute(self, names: list[str], jobs: int, folder: Path) -> None:
        sets = {name: self._sets[name] for name in names}
        compute_features(folder, sets, self.config.features, jobs)

    def _load(self, stage: Stage, names: list[str]) -> dict[str, PreparedSet]:
        sets = {}
        for name in names:
            listed, store = self._listed[name], FeatureStore(stage.folder, name)
            lexicon = listed.get("lexicon", {})
            sets[name] = PreparedSet(
                listed["ids"], listed["texts"], listed["groups"], store, lexicon
            )
        return sets


def _bytes_needed(seconds: float, options: Features) -> float:
    return seconds / options.hop * options.mels * DTYPE.itemsize
