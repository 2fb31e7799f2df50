"""The model and its training step, once for each framework. All else is shared.

One step on a padded batch::

    weights = initial_weights(Model(layers=2, hidden=96), inputs=96, outputs=11)
    recogniser = load_framework("torch").Recogniser(weights)
    loss = recogniser.step(Batch(features, frames, labels, label_counts))
"""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..config import FRAMEWORKS as FRAMEWORKS
from .weights import Arrays


class Batch(NamedTuple):
    """Padded features (items, frames, inputs) and labels (items, labels), with their lengths.

    Each is an array of NumPy or of the framework. The features are multiplied by the masks.
    With a ``packing``, they are the rows of ``pack_collate`` instead.
    """

    features: Any
    frames: Any
    labels: Any
    label_counts: Any
    masks: Sequence[np.ndarray] = ()
    packing: Any = None


class Recogniser(Protocol):
    """A BLSTM-CTC model with its Adam optimiser. Weights and state are the same in all.

    Attributes:
        max_labels: The most that the CTC loss takes for one utterance, if it has a limit.
        skipped_step: Whether loss scaling dropped the latest update, as it had overflowed.
    """

    device: Any
    max_labels: int | None
    skipped_step: bool

    def accumulate(self, batch: Batch, weight: float = 1.0, seed: int = 0) -> float:
        """As `step`, but only keep the gradient, for the next `step` to add to its own."""

    def step(
        self, batch: Batch, weight: float = 1.0, learning_rate: float = 1e-3, seed: int = 0
    ) -> float:
        """Descend on ``weight`` times the sum of the losses, and return that sum.

        ``seed`` decides the dropout.
        """

    def in_rows(self, batch: Batch) -> Batch:
        """A padded batch laid end to end in rows, with its masks applied. The loss is the same."""

    def losses(self, batch: Batch) -> np.ndarray:
        """Each utterance's negative log-likelihood."""

    def logits(self, features: Any, frames: Any) -> np.ndarray:
        """Scores of shape (items, frames, outputs); those of padding mean nothing."""

    def outputs(self, features: Any, frames: Any) -> tuple[np.ndarray, np.ndarray]:
        """The same, and each item's number of frames in them. A user's network may have fewer."""

    def loader(self, dataset: Any, sampler: Any, workers: int) -> Any:
        """The framework's ``batching`` loader, which yields padded features and their lengths."""

    def weights(self) -> Arrays:
        """A copy of the weights."""

    def load_weights(self, weights: Arrays) -> None:
        """Take each of the network's weights from these."""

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

    def sum(self, *values: float) -> list[float]:
        """Each value summed over the ranks. It returns once every rank has called it."""

    def close(self) -> None:
        """Leave the group."""


def require_framework(name: str) -> None:
    """Fail early, without the cost of importing, if a framework cannot be used."""
    if name not in FRAMEWORKS:
        raise ValueError(f"the framework must be one of {', '.join(FRAMEWORKS)}, got {name!r}")
    if importlib.util.find_spec(name) is None:
        raise ValueError(f'{name} is not installed here: pip install ".[{name},recipes]"')


def load_framework(name: str) -> ModuleType:
    """The module with a framework's ``Recogniser``, ``Own`` and ``Ranks``."""
    require_framework(name)
    return importlib.import_module(f"{__name__}.{name}")
