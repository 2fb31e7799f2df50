"""Streams in a ``DataLoader``: across workers, epochs and ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info

from ..core.checks import check_bool, check_int
from ..core.random import RandomSource
from ..core.sampler import Budgets
from ..stream import Batcher, Length, Strategy
from .distributed import find_ranks, running

_LOCAL_RANKS, _WORKERS = 64, 256  # the most processes that may share one stream's counters


class BatchedStream(IterableDataset[list[Any]]):
    """`batch_stream` as a dataset, for ``DataLoader(stream, batch_size=None, collate_fn=...)``.

    Each pass takes the next epoch, with any workers. Each worker has a buffer of its own. On
    several ranks, wrap the loader in `EvenSteps`. Takes the options of `batch_stream`, and:

    Args:
        source: Anything that can be iterated again and again; its ``set_epoch`` is called if it
            has one. Or a function from the epoch's number to an iterable.
        sharded: ``True`` if the source gives each worker and rank its own items. ``False`` if
            it gives all of them the same items in the same order; each then keeps its turn.
            One process can leave it out.
        rank: Give it with ``world_size`` where they are not those of ``torch.distributed``.
        world_size: The number of ranks that read different data.
    """

    def __init__(
        self,
        source: Iterable[Any] | Callable[[int], Iterable[Any]],
        length: Length,
        *,
        strategy: Strategy = "auto",
        batch_size: int | None = None,
        budget: Budgets = None,
        buffer_size: int = 10_000,
        seed: int = 0,
        sharded: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if isinstance(source, Iterator) or not (isinstance(source, Iterable) or callable(source)):
            raise TypeError(
                f"source must give its items anew in each epoch, which a {type(source).__name__} "
                "cannot: pass a dataset, or a function of the epoch that opens the stream"
            )
        self._source = source
        self._batcher = Batcher.of(length, strategy, batch_size, budget, buffer_size)
        self._seed = check_int("seed", seed, 0)
        self._sharded = None if sharded is None else check_bool("sharded", sharded)
        self._given: tuple[int, int] | None = None
        if rank is not None or world_size is not None:
            self._given = check_int("rank", rank, 0), check_int("world_size", world_size)
            if self._given[0] >= self._given[1]:
                raise ValueError(f"rank must be below world_size={world_size}, got {rank}")
        self._inherited = 0, 1
        # Workers hold copies of this object, so only shared memory can count their passes. Each
        # process has its own cell, which needs no lock; ranks share it too if they were forked.
        self._epochs = torch.zeros(_LOCAL_RANKS, _WORKERS, dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass. It reaches persistent workers too."""
        self._epochs.fill_(check_int("epoch", epoch, 0))

    def __iter__(self) -> Iterator[list[Any]]:
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        rank, world_size = self._given or self._process()
        self._check_sharding(workers, world_size)
        epoch = self._take_epoch(worker, workers)
        if hasattr(self._source, "set_epoch"):
            self._source.set_epoch(epoch)
        items = iter(self._source if isinstance(self._source, Iterable) else self._source(epoch))
        if not self._sharded:
            # Ranks take turns item by item, so they may have different numbers of workers.
            items = islice(items, worker * world_size + rank, None, workers * world_size)
        return self._batcher.batches(items, RandomSource(self._seed, epoch, rank, worker))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return vars(self) | {"_inherited": self._process()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epochs.share_memory_()  # a plain copy is private again

    def _process(self) -> tuple[int, int]:
        return find_ranks() or self._inherited

    def _take_epoch(self, worker: int, workers: int) -> int:
        if workers > _WORKERS:
            raise ValueError(f"a stream takes at most {_WORKERS} workers, got {workers}")
        cells = self._epochs[self._process()[0] % _LOCAL_RANKS]
        epoch = int(cells[worker])
        cells[worker] = epoch + 1
        if worker == 0:
            cells[workers:] = epoch + 1  # the next pass may have more workers
        return epoch

    def _check_sharding(self, workers: int, world_size: int) -> None:
        """Refuse what would read items twice or drop them, as far as that can be seen."""
        if workers * world_size == 1:
            return
        readers = f"{workers} worker(s) on {world_size} rank(s) read this stream"
        if self._sharded is None:
            raise ValueError(
                f"{readers}: pass sharded=True if the source gives each its own items, or "
                "sharded=False if it gives them all the same"
            )
        if self._sharded and workers > 1 and isinstance(self._source, Sequence):
            raise ValueError(f"{readers}, and each would get all of it: pass sharded=False")
        if type(self._source).__module__.startswith("datasets."):
            by_rank = getattr(self._source, "_distributed", ...)  # absent where it is no stream
            if by_rank is ...:
                wrong = self._sharded and workers > 1
            elif self._sharded:
                wrong = world_size > 1 and by_rank is None
            else:
                wrong = workers > 1 or by_rank is not None
            if wrong:
                raise ValueError(
                    f"{readers}, so items would be lost or doubled: pass a streaming set with "
                    "sharded=True, after split_dataset_by_node(...) if there are several ranks; "
                    "if each rank loaded files of its own, add rank=0, world_size=1"
                )


class EvenSteps:
    """A loader's batches as ``(batch, weight)``, for the same number of steps on every rank.

    Multiply the loss by the weight. A rank whose stream has ended repeats a batch with weight 0
    until all have ended, and the others' weights rise, so that the averaged gradient is that of
    the real batches. Nothing is lost and nothing counts twice. In one process the weight is 1.

    Attributes:
        idle: The steps of the latest pass in which this rank had weight 0.
    """

    def __init__(self, loader: Iterable[Any]) -> None:
        self.loader = loader
        self.idle = 0
        self._group: Any = None

    def __iter__(self) -> Iterator[tuple[Any, float]]:
        self.idle = 0
        if not running():
            yield from ((batch, 1.0) for batch in self.loader)
            return
        if self._group is None:  # on the CPU, so that asking does not wait for the GPU's queue
            self._group = dist.new_group(backend="gloo")
        rank, world_size = dist.get_rank(), dist.get_world_size()
        batches, held, first = iter(self.loader), [None], True
        while True:
            drawn = [] if self.idle else list(islice(batches, 1))
            held = drawn or held
            active = torch.zeros(world_size, dtype=torch.int32)
            active[rank] = len(drawn)
            dist.all_reduce(active, group=self._group)
            if not (count := int(active.sum())):
                return
            if first and count < world_size:  # an empty stream has no batch of its own to repeat
                lent = list(held)
                dist.broadcast_object_list(lent, int(active.argmax()), group=self._group)
                held = drawn or lent
            first = False
            self.idle += not drawn
            yield held[0], len(drawn) * world_size / count
