"""Collated batches from a ``DataLoader``'s workers, each with its worker's position."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from ..._adapters.row_cost import Dealing, collate_and_listen
from ...core.arrays import Floats
from ...core.checks import as_lengths
from ...core.random import RandomSource
from ...stream.reading import Batch, Position
from .dataset import BatchedStream


class Receipt(NamedTuple):
    """What the other ranks learn of a batch.

    Attributes:
        worker: The number of the worker that made it.
        position: That worker's, after it.
        lengths: Its items'.
        loss_terms: What its loss is a mean over: its items, or their tokens or frames.
        dealing: How it was dealt into rows, if it was.
    """

    worker: int
    position: Position
    lengths: Floats
    loss_terms: float
    dealing: Dealing | None


class RankPosition(NamedTuple):
    """Where one rank stands: each worker's position, and which of them is next in turn."""

    next_worker: int
    workers: tuple[Position, ...]

    def after(self, receipt: Receipt) -> RankPosition:
        """The position after one more batch."""
        workers = list(self.workers)
        workers[receipt.worker] = receipt.position
        return RankPosition((receipt.worker + 1) % len(workers), tuple(workers))


class _Collated(IterableDataset[Any]):
    def __init__(
        self,
        stream: BatchedStream,
        ranks: tuple[int, int],
        collate: Callable[[list[Any]], Any],
        count: Callable[[Any], Any] | None,
    ) -> None:
        self._stream, self._ranks, self._collate, self._count = stream, ranks, collate, count
        self.epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # for persistent workers
        self.start: RankPosition | None = None

    def __iter__(self) -> Iterator[Any]:
        info, start, self.start = get_worker_info(), self.start, None
        worker = info.id if info else 0
        position = start.workers[worker] if start else Position()
        batches = self._stream._read(int(self.epoch), position, self._ranks)
        # A DataLoader always begins with worker 0, so those that are not yet due pass their turn.
        passing = [None] * bool(start and worker < start.next_worker)
        return chain(passing, map(partial(self._entry, worker), batches))

    def _entry(self, worker: int, batch: Batch) -> tuple[Any, _Unpinned]:
        items, lengths, position = batch
        terms = float(sum(map(self._count, items)) if self._count else len(items))
        collated, dealing = collate_and_listen(self._collate, items)
        return collated, _Unpinned(Receipt(worker, position, as_lengths(lengths), terms, dealing))


class _Unpinned:
    """Keeps a receipt from a ``DataLoader``'s pinning, which would copy all that it contains."""

    def __init__(self, receipt: Receipt) -> None:
        self.receipt = receipt


def _unchanged(entry: Any) -> Any:
    return entry


class Workers:
    """One rank's ``DataLoader`` over a stream."""

    def __init__(
        self,
        stream: BatchedStream,
        ranks: tuple[int, int],
        count: Callable[[Any], Any] | None,
        options: dict[str, Any],
    ) -> None:
        self._collated = _Collated(stream, ranks, options["collate_fn"], count)
        self._rank, self._seeds = ranks[0], torch.Generator()
        options = {"generator": self._seeds, **options, "collate_fn": _unchanged}
        self._loader = DataLoader(self._collated, batch_size=None, **options)

    def read(self, epoch: int, start: RankPosition) -> Iterator[tuple[Any, Receipt]]:
        """An epoch's batches. Persistent workers learn of ``start`` only in their first pass."""
        self._collated.epoch.fill_(epoch)
        self._collated.start = start
        # Drawn from the global generator, the workers' seed would shift dropout after a resume.
        seed = RandomSource(torch.initial_seed(), epoch, self._rank).uniform(1)[0]
        self._seeds.manual_seed(int(seed * 2**53))
        for batch, unpinned in filter(None, self._loader):
            yield batch, unpinned.receipt
