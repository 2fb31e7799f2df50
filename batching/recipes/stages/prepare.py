"""The stages before training: list and check the corpus, then compute its features."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...migrations.recipe_runs import ReleasedStages, Settings
from ..config import Config, Features
from ..corpora.sets import fingerprint, last_change, read_sets
from ..corpora.source import VALIDATION, Source, Utterances
from ..data import whisper
from ..data.speed import at_speeds
from ..data.store import DTYPE, FeatureStore, compute_features
from ..decoding.lexicon import Lexicon
from ..files import read_json, write_json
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
    """The ``prepare`` and ``features`` stages, which are named after the corpora's content.

    Attributes:
        sets: The sets as they were read, at one speed.
        features: Those of the sets that are scored. They follow from all of the corpus.
        training_features: Those that training reads. They do not depend on what is tested.
        released: An earlier release's stages, if it had the same training data.
    """

    def __init__(self, config: Config, corpora: Sequence[Path], root: Path, output: Path) -> None:
        self.config, self.corpora = config, corpora
        first = corpora[0] if corpora else None
        for path in (*config.data.paths(first), *corpora):
            if not path.exists():
                raise ValueError(f"{path} does not exist")
        self.released: ReleasedStages | None = ReleasedStages(config, first, root, output)
        whole, training = self._released_names(self.released) or self._read()

        options = config.identity("features")
        if config.features.encoder:
            options["features.encoder"] = whisper.identity(config.features.encoder)
        self.listing = Stage(root, "prepare", whole)
        self.features = Stage(root, "features", options, after=self.listing)
        self.training_features = Stage(root, "training-features", training | options)
        if (self.features.folder / "train.npz").exists():  # the first releases had one stage
            self.training_features = self.features

    def _read(self) -> tuple[Settings, Settings]:
        """Read the corpora. Returns the settings that name all sets, and the training sets."""
        data = self.config.data
        self.released = None
        self.sets, self._left_out = read_sets(data, self.corpora)
        for_training = data.training_options() if hasattr(data, "training_options") else data
        training = self._settings(for_training, self._training_sets)
        training.pop("data.check_counts", None)
        return self._settings(data, self.sets), training

    def _released_names(self, released: ReleasedStages) -> tuple[Settings, Settings] | None:
        """The same as an earlier release had them, if its training data was right and still is."""
        if self.corpora[1:] or not released.markers:
            return None
        self.sets, self._left_out = read_sets(released.source(), self.corpora)
        training = released.training_settings(last_change(self._training_sets))
        if self._left_out or not training:
            return None
        whole = released.whole_settings(last_change(self.sets))
        return whole or self._settings(self.config.data, self.sets), training

    def prepare(self, say: Callable[[str], None]) -> None:
        """Check the corpus, list its sets, and say how much disk the features need."""
        self.listing.run(self._list, say)
        if self._left_out:
            say(f"prepare: {self._left_out:,} utterances of dev or test are left out of training")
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
        return self._load(self.training_features, list(self._training_sets))

    def load_scored(self) -> dict[str, PreparedSet]:
        """The dev and test sets."""
        return self._load(self.features, self._scored_names)

    def training_texts(self) -> list[str]:
        """Each training utterance's transcript once, at however many speeds it is played."""
        texts = self._listed["train"]["texts"]
        return texts[: len(texts) // len(self.config.augment.speed_factors)]

    def _settings(self, data: Source, sets: Mapping[str, Utterances]) -> Settings:
        settings = {"corpus content": fingerprint(sets), "data": type(data).__name__}
        settings |= replace(self.config, data=data).identity("data")
        if self.config.augment.speed_factors != [1]:
            settings["augment.speeds"] = self.config.augment.speeds
        return settings

    @functools.cached_property
    def _listed(self) -> dict[str, Any]:
        return read_json(self.listing.folder / "sets.json")["sets"]

    @property
    def _scored_names(self) -> list[str]:
        return [name for name in self._listed if name not in ("train", VALIDATION)]

    @property
    def _training_sets(self) -> dict[str, Utterances]:
        dev = [name for name in self.sets if name.startswith("dev")]
        names = ["train", VALIDATION] if VALIDATION in self.sets else ["train", *dev]
        return {name: self.sets[name] for name in names}

    def _stores(self, for_training: bool) -> dict[Stage, list[str]]:
        """The sets that each stage stores."""
        if self.training_features is self.features:
            return {self.features: list(self._listed)}
        training = {self.training_features: list(self._training_sets)} if for_training else {}
        return training | {self.features: self._scored_names}

    @functools.cached_property
    def _at_speeds(self) -> dict[str, Utterances]:
        train = at_speeds(self.sets["train"], self.config.augment.speed_factors)
        return self.sets | {"train": train}

    def _list(self, folder: Path) -> None:
        sets = {}
        for name, each in self._at_speeds.items():
            if not any(text.split() for text in each.texts):
                raise ValueError(f"the {name} set has no words in its transcripts")
            keys = "ids", "texts", "groups", "seconds", "lexicon"
            sets[name] = {key: getattr(each, key) for key in keys}
        write_json(folder / "sets.json", {"sets": sets})

    def _compute(self, names: list[str], jobs: int, folder: Path) -> None:
        sets = {name: self._at_speeds[name] for name in names}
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
    width = whisper.SMALLEST_WIDTH if options.encoder else options.mels
    return seconds / options.frame_seconds * width * DTYPE.itemsize
