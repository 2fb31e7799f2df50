"""The model and its training step, once for each framework. All else is shared.

One step on a padded batch::

    weights = initial_weights(Model(layers=2, hidden=96), inputs=96, outputs=11)
    recogniser = load_framework("torch").Recogniser(weights)
    loss = recogniser.step(Batch(features, frames, labels, label_counts))
"""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from recipes.config import Model

FRAMEWORKS = ("torch", "mxnet")
Arrays = dict[str, np.ndarray]


class Batch(NamedTuple):
    """Padded features (items, frames, inputs) and labels (items, labels), with their lengths.

    Each is an array of NumPy or of the framework. The features are multiplied by the masks.
    """

    features: Any
    frames: Any
    labels: Any
    label_counts: Any
    masks: Sequence[np.ndarray] = ()


class Recogniser(Protocol):
    """A BLSTM-CTC model with its Adam optimiser. Weights and state are the same in all."""

    device: Any

    def step(
        self, batch: Batch, weight: float = 1.0, learning_rate: float = 1e-3, seed: int = 0
    ) -> float:
        """Descend on ``weight`` times the sum of the losses, and return that sum.

        ``seed`` decides the dropout.
        """

    def losses(self, batch: Batch) -> np.ndarray:
        """Each utterance's negative log-likelihood."""

    def logits(self, features: Any, frames: Any) -> np.ndarray:
        """Scores of shape (items, frames, outputs); those of padding mean nothing."""

    def loader(self, dataset: Any, sampler: Any, workers: int) -> Iterable[tuple[Any, Any]]:
        """The framework's data loader, which yields padded features and their lengths."""

    def weights(self) -> Arrays:
        """A copy of the weights."""

    def state(self) -> Arrays:
        """A copy of the weights, and of Adam's ``steps``, ``mean/NAME`` and ``variance/NAME``."""

    def load_state(self, state: Arrays) -> None:
        """Go back to a ``state``."""

    def device_memory(self) -> int | None:
        """The most bytes held on a GPU so far; ``None`` on the CPU."""


class Ranks(Protocol):
    """The processes that train together."""

    rank: int
    world_size: int

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""

    def close(self) -> None:
        """Leave the group."""


def require_framework(name: str) -> None:
    """Fail early, without the cost of importing, if a framework cannot be used."""
    if name not in FRAMEWORKS:
        raise ValueError(f"the framework must be one of {', '.join(FRAMEWORKS)}, got {name!r}")
    if importlib.util.find_spec(name) is None:
        raise ValueError(f'{name} is not installed here: pip install ".[{name},recipes]"')


def load_framework(name: str) -> ModuleType:
    """The module with a framework's ``Recogniser`` and ``Ranks``."""
    require_framework(name)
    return importlib.import_module(f"{__name__}.{name}")


def initial_weights(model: Model, inputs: int, outputs: int, seed: int = 0) -> Arrays:
    """Random weights under PyTorch's names, so that a seed starts both frameworks alike."""
    random, hidden = np.random.RandomState(seed), model.hidden

    def matrix(rows: int, columns: int) -> np.ndarray:
        return (random.uniform(-1, 1, (rows, columns)) * np.sqrt(3 / columns)).astype(np.float32)

    weights = {}
    for layer in range(model.layers):
        for direction in ("onward", "backward"):
            prefix = f"{direction}_layers.{layer}"
            weights[f"{prefix}.weight_ih_l0"] = matrix(4 * hidden, 2 * hidden if layer else inputs)
            weights[f"{prefix}.weight_hh_l0"] = matrix(4 * hidden, hidden)
            weights[f"{prefix}.bias_ih_l0"] = np.zeros(4 * hidden, np.float32)
            weights[f"{prefix}.bias_hh_l0"] = np.zeros(4 * hidden, np.float32)
    weights["output.weight"] = matrix(outputs, 2 * hidden)
    weights["output.bias"] = np.zeros(outputs, np.float32)
    return weights


def layer_shapes(weights: Arrays) -> list[tuple[int, int]]:
    """The inputs and the hidden units of each layer."""
    count = sum(name.endswith("weight_ih_l0") for name in weights) // 2
    shapes = [weights[f"onward_layers.{layer}.weight_ih_l0"].shape for layer in range(count)]
    return [(inputs, gates // 4) for gates, inputs in shapes]
