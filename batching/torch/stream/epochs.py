"""Counting a stream's passes across processes."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..distributed import find_ranks, running

_LOCAL_RANKS, _WORKERS = 64, 256  # the most processes that may share one stream's counters
_EPOCHS, _TOLD, _IN_WORKERS = range(3)  # a rank's rows, each with a cell for each worker
_PATIENCE = 60  # seconds


def shared_zeros(*shape: int) -> torch.Tensor:
    """Counters that all of a loader's workers see."""
    # A trainer may evaluate in inference mode, whose tensors cannot be changed outside it.
    with torch.inference_mode(False):
        return torch.zeros(shape, dtype=torch.int64).share_memory_()


class Epochs:
    """The epoch of each worker's next pass.

    Workers hold copies of the stream, so only shared memory can count their passes. Each process
    has its own cell, which needs no lock; ranks share the memory too if they were forked.
    """

    def __init__(self) -> None:
        self._cells = shared_zeros(_LOCAL_RANKS, 3, _WORKERS)
        self._inherited = 0, 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inherited": self.process()}  # a spawned worker has no group to ask

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._cells.share_memory_()  # a plain copy is private again

    def process(self) -> tuple[int, int]:
        """The rank of this process or of its parent, and the number of ranks."""
        return find_ranks() or self._inherited

    def tell_libraries(self) -> None:
        """In a spawned worker, put its parent's rank where WebDataset and Lhotse look for it.

        Such a worker has no process group, and not every launcher sets these variables.
        """
        rank, world_size = self._inherited
        if world_size > 1 and not find_ranks():
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(world_size))

    @property
    def upcoming(self) -> int:
        """The epoch of the next pass."""
        return int(self._own[_EPOCHS, 0])

    @property
    def read_by_workers(self) -> bool:
        """Whether workers took the latest pass, and no epoch has been selected since."""
        return bool(self._own[_IN_WORKERS, 0])

    def select(self, epoch: int) -> None:
        """Set the epoch of every worker's next pass."""
        cells = self._own if running() else self._cells  # forked ranks may be in other epochs
        cells[..., _EPOCHS, :] = epoch
        cells[..., _IN_WORKERS, 0] = 0

    def take(self, worker: int, workers: int, instead: int | None = None) -> int:
        """Begin a pass, and return its epoch. Without workers, both numbers are 0."""
        if workers > _WORKERS:
            raise ValueError(f"a stream takes at most {_WORKERS} workers, got {workers}")
        cells = self._own[_EPOCHS]
        epoch = int(cells[worker]) if instead is None else instead
        cells[worker] = epoch + 1
        if worker == 0:
            cells[workers:] = epoch + 1  # the next pass may have more workers
            self._own[_IN_WORKERS, 0] = workers
        return epoch

    @contextmanager
    def first_worker_first(self, worker: int, workers: int) -> Iterator[None]:
        """Hold the other workers back until worker 0 has told the source this pass's epoch.

        A source may keep its epoch in shared memory, where two changes at once can go wrong. The
        later workers only write the value that is there.
        """
        told, deadline = self._own[_TOLD], time.monotonic() + _PATIENCE
        passes = int(told[worker]) + 1
        while worker and told[0] < passes and time.monotonic() < deadline:
            time.sleep(0.0005)
        try:
            yield
        finally:
            told[worker] = min(passes, int(told[0])) if worker else passes
            if not worker:
                told[workers:] = passes

    @property
    def _own(self) -> torch.Tensor:
        return self._cells[self.process()[0] % _LOCAL_RANKS]
