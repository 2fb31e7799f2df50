"""A data loader that knows its rank and its position."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader, default_collate

from .._adapters.feed import Feed, Upcoming, check_options
from .._adapters.fitting import fitted_collate
from .._adapters.sizes import Observed, WithSizes
from ..core.errors import UnevenRanks
from ..core.sampler import BatchSampler
from .collate import pack_collate, pad_collate
from .distributed import check_ranks, find_ranks, running
from .stream import BatchedStream
from .stream.loader import StreamLoader


class RankedFeed(Feed):
    """Takes its rank from `torch.distributed`, and compares the ranks before its first pass."""

    group: Any = None
    _compared = False

    def _ranks(self) -> tuple[int, int] | None:
        return find_ranks(self.group)

    def _shares_a_model(self) -> bool:
        """Whether a trainer says that several processes take each share of the batches."""
        return False

    def _begin_pass(self) -> None:
        several = self.sampler.world_size > 1 or self._shares_a_model()
        if several and running() and not self._compared:
            check_ranks(self, self.group)
            self._compared = True


class Loader(RankedFeed):
    """A `DataLoader` with the sampler's rank, position and padding meter taken care of.

    It wraps a `DataLoader` without being one, so no trainer rebuilds it or shards it again.

    Args:
        dataset: Anything with ``len()`` and indexing, with one item for each length. Or a
            `BatchedStream` and no sampler, which gives a `StreamLoader`.
        sampler: Built without ``rank`` and ``world_size``; it gets them here.
        group: The data-parallel process group, if that is not all processes.
        new_limits: Accept a saved state with another ``budget`` or ``batch_size``.
        counts: Each item's number of tokens or frames, if the loss is a mean over them.
        uneven: For inference in which ranks do not communicate. If the batches cannot be shared
            out evenly, as five items at ``batch_size=1`` on two ranks, some ranks get one less.
        options: For `DataLoader`. ``collate_fn`` is by default `pad_collate` or
            `pack_collate`, with the sampler's rounding, fixed shapes or rows.

    Attributes:
        sampler: The sampler that was passed in, now with this process's rank.
        indices: The dataset indices of the latest batch.
    """

    batch_sampler: Any = None  # Lightning reads it; a loader rebuilt on one would lose the position
    _upcoming_type = Upcoming
    _for_streams: type[StreamLoader] = StreamLoader

    def __new__(cls, *args: Any, **options: Any) -> Any:
        """A stream has no plan to follow, so another class loads it."""
        if not any(isinstance(each, BatchedStream) for each in (*args, options.get("dataset"))):
            return super().__new__(cls)
        if "_for_streams" not in vars(cls):
            raise TypeError(f"{cls.__name__} would be bypassed: give a stream to Loader itself")
        return cls._for_streams(*args, **options)

    def __init__(
        self,
        dataset: Any,
        sampler: BatchSampler | None = None,
        *,
        group: Any = None,
        new_limits: bool = False,
        counts: Any = None,
        uneven: bool = False,
        **options: Any,
    ) -> None:
        if sampler is None:
            raise TypeError("give a sampler, unless the dataset is a BatchedStream")
        check_options(options)
        self.group, self._uneven, self._upcoming = group, uneven, self._upcoming_type(sampler)
        super().__init__(dataset, sampler, new_limits, counts)
        if "collate_fn" not in options:
            options["collate_fn"] = fitted_collate(pad_collate, pack_collate, dataset, sampler)
        options["collate_fn"] = WithSizes(options["collate_fn"] or default_collate)
        self._loaded: Any = self._build(dataset, options)

    def __len__(self) -> int:
        self._join()
        return len(self._upcoming)

    def _may_be_uneven(self) -> bool:
        return self._uneven

    def _join(self) -> None:
        if self._upcoming.turns.step:
            return
        try:
            super()._join()
        except UnevenRanks as error:
            if not (ranks := self._ranks()):
                raise
            if not self._may_be_uneven():
                raise ValueError(f"{error}; for inference, give the loader uneven=True") from None
            self._upcoming.turns = slice(ranks[0], None, ranks[1])

    def _own_batches(self) -> Iterator[list[int]]:
        turns = self._upcoming.turns
        for number, batch in enumerate(self.sampler):
            if number % (turns.step or 1) == (turns.start or 0):
                yield batch
            else:
                self._meter.rounds += 1  # it counts all ranks' batches

    def _unwrap(self, entry: Any, indices: list[int]) -> tuple[Any, Observed]:
        return entry

    def _build(self, dataset: Any, options: dict[str, Any]) -> Any:
        return DataLoader(dataset, batch_sampler=self._upcoming, **options)

    @property
    def worker_init_fn(self) -> Callable[[int], None] | None:
        """The `DataLoader`'s ``worker_init_fn``. Lightning seeds workers by setting it."""
        return self._loaded.worker_init_fn

    @worker_init_fn.setter
    def worker_init_fn(self, function: Callable[[int], None] | None) -> None:
        self._loaded.worker_init_fn = function
