"""A trained model as one file, and greedy decoding with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

import batching
from recipes.config import Features
from recipes.features import log_mel, read_audio
from recipes.files import read_arrays, write_arrays
from recipes.frameworks import Arrays, Recogniser, load_framework
from recipes.inputs import Frontend, Inputs, pad
from recipes.store import DTYPE
from recipes.text import Vocabulary

DECODING_STEPS = 8000


@dataclass(frozen=True)
class TrainedModel:
    """All that transcribing needs. Either framework runs it, whichever trained it."""

    features: Features
    frontend: Frontend
    vocabulary: Vocabulary
    weights: Arrays

    def save(self, path: Path) -> None:
        """Write the model."""
        header = {
            "features": asdict(self.features),
            "stack": self.frontend.stack,
            "vocabulary": [self.vocabulary.kind, self.vocabulary.tokens],
        }
        statistics = {"mean": self.frontend.mean, "deviation": self.frontend.deviation}
        write_arrays(path, header, {**statistics, **self.weights})

    @classmethod
    def load(cls, path: Path) -> TrainedModel:
        """Read what ``save`` wrote."""
        header, arrays = read_arrays(path)
        if "vocabulary" not in header:
            raise ValueError(f"{path} is not a trained model: give a run's model.npz")
        frontend = Frontend(arrays.pop("mean"), arrays.pop("deviation"), header["stack"])
        vocabulary = Vocabulary(*header["vocabulary"])
        return cls(Features(**header["features"]), frontend, vocabulary, arrays)

    def recogniser(self, framework: str) -> Recogniser:
        """The network in a framework."""
        return load_framework(framework).Recogniser(self.weights)

    def transcribe(self, recogniser: Recogniser, path: Path) -> str:
        """The words of an audio file, of any sample rate."""
        features = log_mel(read_audio(path, self.features.sample_rate), self.features)
        return _best_paths(recogniser, self.vocabulary, [self.frontend(features.astype(DTYPE))])[0]


def decode(recogniser: Recogniser, vocabulary: Vocabulary, inputs: Inputs) -> list[str]:
    """A hypothesis for each utterance, in their order."""
    if not len(inputs):
        return []
    hypotheses = batching.OrderedResults(len(inputs))
    budget = max(DECODING_STEPS, int(inputs.steps.max()))
    for batch in batching.SortedBatchSampler(inputs.steps, budget=budget, batch_size=64):
        texts = _best_paths(recogniser, vocabulary, [inputs[index] for index in batch])
        hypotheses.add(batch, texts)
    return hypotheses.gather(local=True)


def _best_paths(
    recogniser: Recogniser, vocabulary: Vocabulary, items: Sequence[np.ndarray]
) -> list[str]:
    features, steps = pad(items)
    paths = recogniser.logits(features, steps).argmax(axis=2)
    return [vocabulary.decode(path[:count]) for path, count in zip(paths, steps, strict=True)]
