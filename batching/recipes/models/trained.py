"""A trained model as one file."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..config import Config, Features
from ..data.features import features_of, read_audio
from ..data.inputs import Frontend, pad
from ..data.store import DTYPE
from ..files import read_arrays, write_arrays
from . import Recogniser, load_framework
from .own import NetworkClass, OwnNetwork
from .vocabulary import Vocabulary
from .weights import Architecture, Arrays

# Version 1 is a plain BLSTM. Version 2 may have convolutions, normalisation and phones.
# Version 3 may have a user's own network, and Whisper's encoder.
NEWEST_VERSION = 3


@dataclass(frozen=True)
class TrainedModel:
    """All that transcribing needs. Either framework runs our network, whichever trained it.

    Attributes:
        own: Describes a user's network. Its code is never part of the file.
    """

    features: Features
    frontend: Frontend
    vocabulary: Vocabulary
    weights: Arrays
    own: OwnNetwork | None = None

    def save(self, path: Path) -> None:
        """Write the model."""
        vocabulary = self.vocabulary
        header = {
            "version": NEWEST_VERSION,
            "features": asdict(self.features),
            "stack": self.frontend.stack,
            "vocabulary": [vocabulary.kind, vocabulary.tokens],
            "lexicon": vocabulary.lexicon,
            "own": self.own,
        }
        statistics = {"mean": self.frontend.mean, "deviation": self.frontend.deviation}
        write_arrays(path, header, {**statistics, **self.weights})

    @classmethod
    def load(cls, path: Path) -> TrainedModel:
        """Read what ``save`` wrote, given the file or a run's output folder."""
        path = model_file(path)
        header, arrays = read_arrays(path, NEWEST_VERSION)
        if "vocabulary" not in header:
            raise ValueError(f"{path} is not a trained model: give a run's model.npz")
        frontend = Frontend(arrays.pop("mean"), arrays.pop("deviation"), header["stack"])
        kind, tokens = header["vocabulary"]
        vocabulary = Vocabulary(kind, tokens, header.get("lexicon"))
        own = OwnNetwork(*header["own"]) if header.get("own") else None
        return cls(Features(**header["features"]), frontend, vocabulary, arrays, own)

    def settings(self) -> dict[str, Any]:
        """The settings that a recipe must have to start from these weights."""
        settings = {f"features.{name}": value for name, value in asdict(self.features).items()}
        settings["model.stack"] = self.frontend.stack
        if self.own:
            return settings
        parts = Architecture.of(self.weights)
        return settings | {
            "model.layers": len(parts.layers),
            "model.hidden": parts.layers[0][1],
            "model.channels": parts.channels,
            "model.blocks": parts.blocks,
            "model.normalise": parts.normalise,
        }

    def require_fit(self, config: Config) -> None:
        """Refuse a recipe that cannot start from these weights."""
        self.require_network(config.model.network)
        wanted = config.settings()
        for key, value in self.settings().items():
            if wanted[key] != value:
                raise ValueError(f"{config.training.init} has {key}={value}, not {wanted[key]}")

    def require_network(self, network: str | None) -> None:
        """Refuse ``--model`` for our network, and its absence for a user's."""
        if self.own and not network:
            raise ValueError(
                f"this model has its user's own network, and a run's folder runs no code by "
                f"itself: give --model with the path of {self.own.name}"
            )
        if network and not self.own:
            raise ValueError("this model has the built-in network: leave out --model")

    def recogniser(self, framework: str, network: str | None = None) -> Recogniser:
        """The network in a framework. ``network`` is ``FILE.py:CLASS``, if it is a user's."""
        self.require_network(network)
        module = load_framework(framework)
        if not network:
            return module.Recogniser(self.weights)
        inputs = len(self.frontend.mean) * self.frontend.stack
        own = module.Own(NetworkClass.parse(network), inputs, len(self.vocabulary))
        recogniser = module.Recogniser(own)
        self.load_into(recogniser)
        return recogniser

    def load_into(self, recogniser: Recogniser) -> None:
        """Give a user's network these weights, if it has just the same names and shapes."""
        found = recogniser.weights()
        for name in sorted(found.keys() | self.weights.keys()):
            has, wants = (
                each[name].shape if name in each else None for each in (self.weights, found)
            )
            if has != wants:
                raise ValueError(
                    f"--model is not the network that was trained: {name} has the shape {wants} in "
                    f"it, and {has} in the trained model"
                )
        recogniser.load_weights(self.weights)

    def inputs(self, samples: np.ndarray) -> np.ndarray:
        """What the network reads of audio at the model's sample rate."""
        return self.frontend(features_of(samples, self.features).astype(DTYPE))

    def transcribe(self, recogniser: Recogniser, path: Path) -> str:
        """The words of one audio file, of any sample rate, by greedy decoding."""
        inputs = self.inputs(read_audio(path, self.features.sample_rate))
        return self.vocabulary.best_path(recogniser.logits(*pad([inputs]))[0])


def model_file(path: Path) -> Path:
    """The path itself, or the model in it if it is a run's output folder."""
    return path / "model.npz" if path.is_dir() else path
