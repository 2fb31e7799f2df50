"""A trained model as one file."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..config import Config, Features
from ..data.features import log_mel, read_audio
from ..data.inputs import Frontend, pad
from ..data.store import DTYPE
from ..files import read_arrays, write_arrays
from . import Recogniser, load_framework
from .vocabulary import Vocabulary
from .weights import Architecture, Arrays

# Version 1 is a plain BLSTM. Version 2 may have convolutions, normalisation and phones.
NEWEST_VERSION = 2


@dataclass(frozen=True)
class TrainedModel:
    """All that transcribing needs. Either framework runs it, whichever trained it."""

    features: Features
    frontend: Frontend
    vocabulary: Vocabulary
    weights: Arrays

    def save(self, path: Path) -> None:
        """Write the model."""
        vocabulary = self.vocabulary
        header = {
            "version": NEWEST_VERSION,
            "features": asdict(self.features),
            "stack": self.frontend.stack,
            "vocabulary": [vocabulary.kind, vocabulary.tokens],
            "lexicon": vocabulary.lexicon,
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
        return cls(Features(**header["features"]), frontend, vocabulary, arrays)

    def settings(self) -> dict[str, Any]:
        """The settings that a recipe must have to start from these weights."""
        parts = Architecture.of(self.weights)
        return {
            **{f"features.{name}": value for name, value in asdict(self.features).items()},
            "model.stack": self.frontend.stack,
            "model.layers": len(parts.layers),
            "model.hidden": parts.layers[0][1],
            "model.channels": parts.channels,
            "model.blocks": parts.blocks,
            "model.normalise": parts.normalise,
        }

    def require_fit(self, config: Config) -> None:
        """Refuse a recipe that cannot start from these weights."""
        wanted = config.settings()
        for key, value in self.settings().items():
            if wanted[key] != value:
                raise ValueError(f"{config.training.init} has {key}={value}, not {wanted[key]}")

    def recogniser(self, framework: str) -> Recogniser:
        """The network in a framework."""
        return load_framework(framework).Recogniser(self.weights)

    def inputs(self, samples: np.ndarray) -> np.ndarray:
        """What the network reads of audio at the model's sample rate."""
        return self.frontend(log_mel(samples, self.features).astype(DTYPE))

    def transcribe(self, recogniser: Recogniser, path: Path) -> str:
        """The words of one audio file, of any sample rate, by greedy decoding."""
        inputs = self.inputs(read_audio(path, self.features.sample_rate))
        return self.vocabulary.best_path(recogniser.logits(*pad([inputs]))[0])


def model_file(path: Path) -> Path:
    """The path itself, or the model in it if it is a run's output folder."""
    return path / "model.npz" if path.is_dir() else path
