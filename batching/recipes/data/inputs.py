"""From stored features to what the model reads."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .store import FeatureStore


@dataclass(frozen=True)
class Frontend:
    """Normalises each band with the training set's statistics, and stacks frames."""

    mean: np.ndarray
    deviation: np.ndarray
    stack: int

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """From (frames, mels) to (steps, stack * mels), the last step filled with zeros."""
        frames, mels = features.shape
        steps = np.zeros((-(-frames // self.stack) * self.stack, mels), np.float32)
        steps[:frames] = features
        steps[:frames] -= self.mean
        steps[:frames] /= self.deviation
        return steps.reshape(-1, self.stack * mels)


class Inputs:
    """A dataset of the model's inputs, for the given rows of a store or all of them."""

    def __init__(
        self, store: FeatureStore, frontend: Frontend, rows: Sequence[int] | None = None
    ) -> None:
        self.store, self.frontend = store, frontend
        self.rows = np.arange(len(store)) if rows is None else np.asarray(rows, np.int64)
        self.steps = -(-store.frames[self.rows] // frontend.stack)

    @property
    def key(self) -> str:
        """Names these inputs in a cache: other features, rows or stacking give another key."""
        parts = self.store.offsets, self.store.mean, self.frontend.mean, self.rows
        digest = hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()
        return f"{self.store.path.parent.name} stack={self.frontend.stack} {digest}"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.frontend(self.store[self.rows[index]])


def pad(items: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Arrays padded with zeros into one, at least one step wide, and their lengths."""
    lengths = np.array([len(item) for item in items])
    padded = np.zeros((len(items), max(1, lengths.max()), *items[0].shape[1:]), items[0].dtype)
    for row, item in zip(padded, items, strict=True):
        row[: len(item)] = item
    return padded, lengths
