"""Seeding a worker anew for each batch, so that a resumed run augments as the unbroken one does."""

from __future__ import annotations

import random
from typing import Any

import numpy as np


class Request(list[Any]):
    """A batch's keys on their way to a worker.

    Attributes:
        seed: For the worker's global random generators.
    """

    seed: int


def seed_of(*numbers: int) -> int:
    """One seed that depends on all these numbers. Python hashes integers alike in every process."""
    return hash(numbers) % 2**32


def seed_python_and_numpy(seed: int) -> None:
    """Seed the global generators that every framework's augmentation may draw from."""
    random.seed(seed)
    np.random.seed([seed, 1])  # or both would give the same numbers
