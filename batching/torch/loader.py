"""A data loader that knows its rank and its position."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, default_collate

from .._adapters.feed import Feed, Upcoming, check_options
from .._adapters.sizes import Sizes, WithSizes, rounding_collate
from ..core.sampler import BatchSampler
from .collate import pad_collate
from .distributed import check_ranks, find_ranks, running


class RankedFeed(Feed):
    """Takes its rank from `torch.distributed`, and compares the ranks before its first pass."""

    group: Any = None
    _compared = False

    def _ranks(self) -> tuple[int, int] | None:
        return find_ranks(self.group)

    def _begin_pass(self) -> None:
        if not self._compared and running() and self.sampler.world_size > 1:
            check_ranks(self.sampler, self.group)
            self._compared = True


class Loader(RankedFeed):
    """A `DataLoader` with the sampler's rank, position and padding meter taken care of.

    It wraps a `DataLoader` without being one, so no trainer rebuilds it or shards it again.

    Args:
        dataset: Anything with ``len()`` and indexing, as long as the sampler's lengths.
        sampler: Built without ``rank`` and ``world_size``; it gets them here.
        group: The data-parallel process group, if that is not all processes.
        new_limits: Accept a saved state with another ``budget`` or ``batch_size``.
        counts: Each item's tokens or frames, if the loss that `weight` is for is a mean over those.
        options: For `DataLoader`. ``collate_fn`` is `pad_collate` unless given, and rounds as the
            sampler's `Budget` does.
    """

    batch_sampler: Any = None  # Lightning reads it; a loader rebuilt on one would lose the position

    def __init__(
        self,
        dataset: Any,
        sampler: BatchSampler,
        *,
        group: Any = None,
        new_limits: bool = False,
        counts: Any = None,
        **options: Any,
    ) -> None:
        check_options(options)
        self.group = group
        super().__init__(dataset, sampler, new_limits, counts)
        if "collate_fn" not in options:
            options["collate_fn"] = rounding_collate(pad_collate, dataset, sampler)
        options["collate_fn"] = WithSizes(options["collate_fn"] or default_collate)
        self._loaded: Any = self._build(dataset, options)

    def _unwrap(self, entry: Any, indices: list[int]) -> tuple[Any, Sizes]:
        return entry

    def _build(self, dataset: Any, options: dict[str, Any]) -> Any:
        return DataLoader(dataset, batch_sampler=Upcoming(self.sampler), **options)

    @property
    def worker_init_fn(self) -> Callable[[int], None] | None:
        """That of the `DataLoader`. Lightning seeds workers by setting it."""
        return self._loaded.worker_init_fn

    @worker_init_fn.setter
    def worker_init_fn(self, function: Callable[[int], None] | None) -> None:
        self._loaded.worker_init_fn = function
