"""Batching for Lhotse's datasets, which take a ``CutSet`` a batch."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from lhotse import CutSet
from torch.utils.data import DataLoader

from ._adapters.feed import Upcoming, check_options
from .core.guard import check_drawer
from .core.sampler import BatchSampler
from .strategies.registry import create
from .torch.loader import RankedFeed

__all__ = ["CutSampler", "Loader"]


class _CutSets(Upcoming):
    def __init__(self, cuts: list[Any], sampler: BatchSampler) -> None:
        super().__init__(sampler)
        self._cuts = cuts

    def __iter__(self) -> Iterator[Any]:
        return (CutSet.from_cuts(self._cuts[i] for i in batch) for batch in super().__iter__())


class CutSampler(RankedFeed):
    """Yields a ``CutSet`` a batch, in place of Lhotse's samplers.

    Args:
        cuts: A finite ``CutSet``. A lazy one is read once, and its manifests stay in memory.
        sampler: A strategy such as ``"alternated"``, to batch by the cuts' durations; or a
            sampler that has one length a cut.
        group: The data-parallel process group, if that is not all processes.
        options: With a strategy, those of its sampler, such as ``budget`` in seconds.
    """

    def __init__(
        self, cuts: Iterable[Any], sampler: str | BatchSampler, *, group: Any = None, **options: Any
    ) -> None:
        cuts = list(iter(cuts))  # indexing a lazy set scans it, and so does its len()
        if isinstance(sampler, str):
            sampler = create(sampler, [cut.duration for cut in cuts], **options)
        elif options:
            raise TypeError(f"give {', '.join(options)} to the sampler itself")
        self.group = group
        super().__init__(cuts, sampler)
        self._loaded = _CutSets(cuts, sampler)
        self._has_loader = False

    def __iter__(self) -> Iterator[Any]:
        check_drawer(sys._getframe(1), self.sampler.world_size, chosen=True)
        # icefall scans the sampler for its worst batches after loading a position into it.
        yield from self._loaded if self._has_loader else super().__iter__()


class Loader:
    """Loads a Lhotse dataset, and keeps the sampler's position exact while workers prefetch.

    Only this loader then moves the sampler: iterating that shows the next pass's cuts.

    Args:
        dataset: One that takes a ``CutSet``, such as ``K2SpeechRecognitionDataset``.
        sampler: Stays within reach as ``loader.sampler``, with its state and its meter.
        options: For `DataLoader`.
    """

    batch_sampler = None  # Lightning reads it

    def __init__(self, dataset: Any, sampler: CutSampler, **options: Any) -> None:
        if not isinstance(sampler, CutSampler):
            raise TypeError(f"sampler must be a CutSampler, got {type(sampler).__name__}")
        if options.get("batch_size") is None:  # Lhotse's users are used to writing it
            options.pop("batch_size", None)
        check_options(options)
        self.dataset, self.sampler = dataset, sampler
        self._loaded = DataLoader(dataset, sampler=sampler._loaded, batch_size=None, **options)
        sampler._has_loader = True

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        return self.sampler._deliver(self._loaded)

    def state_dict(self) -> dict[str, Any]:
        """The sampler's position after the latest batch."""
        return self.sampler.state_dict()

    def load_state_dict(self, state: dict[str, Any], *, new_limits: bool = False) -> None:
        """Make the next pass continue where `state_dict` was called."""
        self.sampler.load_state_dict(state, new_limits=new_limits)
