"""Counting a stream's passes across processes."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...core.prefetch import batches_per_worker
from ..distributed import find_ranks, running

_LOCAL_RANKS, _WORKERS = 64, 256  # the most processes that may share one stream's counters
_EPOCHS, _TURNS_TAKEN, _IN_WORKERS = range(3)  # a rank's rows; the second has a cell a worker
_UPCOMING, _RUNNING = range(2)  # the cells of the first row
_DEFAULT_PREFETCH = 2  # a DataLoader's prefetch_factor
_PATIENCE = 60  # seconds


def shared_zeros(*shape: int) -> torch.Tensor:
    """Counters that all of a loader's workers see."""
    # A trainer may evaluate in inference mode, whose tensors cannot be changed outside it.
    with torch.inference_mode(False):
        return torch.zeros(shape, dtype=torch.int64).share_memory_()


class Epochs:
    """The epoch of the next pass.

    Workers hold copies of the stream, so only shared memory can count their passes. Worker 0
    chooses a pass's epoch for all. Ranks share the memory too if they were forked.
    """

    _prefetch_factor: int | None = None

    def __init__(self) -> None:
        self._cells = shared_zeros(_LOCAL_RANKS, 3, _WORKERS)
        self._inherited = 0, 1

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask, and cannot see its loader.
        prefetch_factor = batches_per_worker(sys._getframe())
        return vars(self) | {"_inherited": self.process(), "_prefetch_factor": prefetch_factor}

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
        return int(self._own[_EPOCHS, _UPCOMING])

    @property
    def read_by_workers(self) -> bool:
        """Whether workers took the latest pass, and no epoch has been selected since."""
        return bool(self._own[_IN_WORKERS, 0])

    def select(self, epoch: int) -> None:
        """Set the epoch of the next pass."""
        cells = self._own if running() else self._cells  # forked ranks may be in other epochs
        cells[..., _EPOCHS, _UPCOMING] = epoch
        cells[..., _IN_WORKERS, 0] = 0

    def take(self, worker: int, workers: int, epoch: int | None = None) -> None:
        """Use up the upcoming epoch, or ``epoch``, at once."""
        self._own[_EPOCHS, _UPCOMING] = (self.upcoming if epoch is None else epoch) + 1
        if worker == 0:
            self._own[_IN_WORKERS, 0] = workers

    def begin(self, worker: int, workers: int) -> int:
        """Begin a pass, and return its epoch. Without workers, both numbers are 0."""
        with self.first_worker_first(worker, workers):
            if worker == 0:
                self._own[_EPOCHS, _RUNNING] = self.upcoming
                self._own[_IN_WORKERS, 0] = workers
        return int(self._own[_EPOCHS, _RUNNING])

    def count(self, worker: int, workers: int, epoch: int) -> None:
        """Use up the ``epoch`` of a pass that has proved to be more than a look at one batch."""
        # A persistent worker may still serve a pass that the loop has left.
        turns = self._own[_TURNS_TAKEN]
        is_stale = turns[worker] < turns[0] or (workers > 0 and not self.read_by_workers)
        if not is_stale:
            self.take(worker, workers, epoch)

    def requests_in_a_look(self, worker: int, workers: int) -> int:
        """How many batches this process is asked for if the loop receives only one."""
        if not workers:
            return 1
        ahead = self._prefetch_factor or batches_per_worker(sys._getframe()) or _DEFAULT_PREFETCH
        return ahead + 1 if worker == 0 else ahead

    @contextmanager
    def first_worker_first(self, worker: int, workers: int) -> Iterator[None]:
        """Hold the other workers back until worker 0 has run the same block.

        A source may keep its epoch in shared memory, where two changes at once can go wrong. The
        later workers only write the value that is there.
        """
        if workers > _WORKERS:
            raise ValueError(f"a stream takes at most {_WORKERS} workers, got {workers}")
        turns = self._own[_TURNS_TAKEN]
        turn = int(turns[worker]) + 1
        deadline = time.monotonic() + _PATIENCE
        while worker and turns[0] < turn and time.monotonic() < deadline:
            time.sleep(0.0005)
        try:
            yield
        finally:
            turns[worker] = min(turn, int(turns[0])) if worker else turn
            if not worker:
                turns[workers:] = turn  # the next pass may have more workers

    @property
    def _own(self) -> torch.Tensor:
        return self._cells[self.process()[0] % _LOCAL_RANKS]
