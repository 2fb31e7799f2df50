"""What a framework's loader asks its workers for: each upcoming batch, with a seed of its own."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core import internal
from ..core.plan import Plan
from ..core.sampler import BatchSampler


class Request(list[Any]):
    """A batch's keys on their way to a worker.

    Attributes:
        seed: For the worker's global random generators. It follows from the batch's position, so
            a resumed run augments as the unbroken run does.
    """

    seed: int


class PrefetchSampler:
    """The batch sampler that a framework's loader gets. Drawing from it moves no position.

    Attributes:
        rounds: The batches to take. All, unless uneven ranks take turns at one sampler's batches.
        run_seed: The seed from which each batch's seed follows; ``None`` without worker processes.
    """

    def __init__(self, sampler: BatchSampler) -> None:
        self._sampler = sampler
        self.rounds = slice(None)
        self.run_seed: int | None = None

    def __len__(self) -> int:
        return len(range(len(self._sampler))[self.rounds])

    def __iter__(self) -> Iterator[Any]:
        if self.run_seed is None:
            return map(self.keys, self.plan())
        start = internal.position(self._sampler).consumed
        return self._requests(self.plan(), start, self._epoch_seed())

    def plan(self) -> Plan:
        """This rank's batches in the next pass."""
        return self._sampler.upcoming()[self.rounds]

    def keys(self, batch: list[int]) -> list[Any]:
        """What a `Fetcher` loads these items from."""
        return batch

    def resumes(self) -> bool:
        """Whether the next pass starts within an epoch."""
        start = internal.position(self._sampler)
        return bool(start.consumed or start.earlier)

    def pass_seed(self) -> int:
        """A seed for the workers' start, which differs at every position."""
        return seed_of(self._epoch_seed(), internal.position(self._sampler).consumed)

    def _epoch_seed(self) -> int:
        start = internal.position(self._sampler)
        return seed_of(self.run_seed or 0, self._sampler.rank, start.epoch, len(start.earlier))

    def _requests(self, plan: Plan, start: int, epoch_seed: int) -> Iterator[Request]:
        for number, batch in enumerate(plan, start):
            request = Request(self.keys(batch))
            request.seed = seed_of(epoch_seed, number, *batch)
            yield request


def seed_of(*numbers: int) -> int:
    """One seed that depends on all these numbers. Python hashes integers alike in every process."""
    return hash(numbers) % 2**32


def seed_python_and_numpy(seed: int) -> None:
    """Seed the global generators that every framework's augmentation may draw from."""
    random.seed(seed)
    np.random.seed([seed, 1])  # with the same seed, both would give the same numbers
