"""Batching for Lhotse's datasets, which take a ``CutSet`` per batch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from lhotse import CutSet
from lhotse.dataset.sampling.base import SamplingDiagnostics
from torch.utils.data import DataLoader

from ._adapters.feed import Upcoming, check_options
from ._adapters.sizes import Observed
from .core.guard import check_caller
from .core.sampler import BatchSampler
from .strategies.registry import create
from .stream.sources.lhotse import LhotseSource
from .torch.loader import RankedFeed

__all__ = ["CutSampler", "Loader"]

# What every loader offers, and this one takes from its sampler.
_SHARED_MEMBERS = ("epoch", "set_epoch", "meter", "indices", "weight", "ends_step", "accumulate")


class _CutSets(Upcoming):
    def __init__(self, cuts: list[Any], sampler: BatchSampler) -> None:
        super().__init__(sampler)
        self._cuts = cuts
        self.transforms: list[Callable[[Any], Any]] = []

    def __iter__(self) -> Iterator[Any]:
        return map(self._cut_set, super().__iter__())

    def _cut_set(self, batch: list[int]) -> Any:
        cuts = CutSet.from_cuts(self._cuts[index] for index in batch)
        for transform in self.transforms:
            cuts = transform(cuts)
        return cuts


class CutSampler(RankedFeed):
    """A sampler for Lhotse's datasets, which yields one ``CutSet`` per batch.

    Args:
        cuts: A finite ``CutSet``. A lazy one is read once, and its manifests stay in memory.
        sampler: A strategy such as ``"alternated"``, to batch by the cuts' durations; or a
            sampler that has one length per cut.
        group: The data-parallel process group, if that is not all processes.
        counts: Each cut's number of tokens or frames, if the loss is a mean over them.
        options: With a strategy, those of its sampler, such as ``budget`` in seconds.
    """

    remaining_cuts = remaining_duration = None  # Lhotse's word for "not known"
    _pass: Iterator[Any] | None = None
    _loaded: _CutSets

    def __init__(
        self,
        cuts: Iterable[Any],
        sampler: str | BatchSampler,
        *,
        group: Any = None,
        counts: Any = None,
        **options: Any,
    ) -> None:
        if any(reader.fields for reader in LhotseSource(cuts).shar_readers):
            raise ValueError(
                "Shar's cuts carry their audio and features, which would all stay in memory: "
                'read them as a stream, with batching.torch.BatchedStream(cuts, "duration", ...), '
                "or pass cuts.to_eager() if they fit"
            )
        cuts = list(iter(cuts))  # indexing a lazy set scans it, and so does its len()
        if isinstance(sampler, str):
            sampler = create(sampler, [cut.duration for cut in cuts], **options)
        elif options:
            raise TypeError(f"give {', '.join(options)} to the sampler itself")
        self.group = group
        super().__init__(cuts, sampler, counts=counts)
        self._loaded = _CutSets(cuts, sampler)
        self._has_loader, self.num_cuts = False, len(cuts)
        self.diagnostics = SamplingDiagnostics()

    def map(self, fn: Callable[[Any], Any]) -> CutSampler:
        """Apply ``fn`` to each batch's ``CutSet``. The budget holds for the cuts before it."""
        if not callable(fn):
            raise TypeError(f"map takes a function from a CutSet to a CutSet, got {fn!r}")
        self._loaded.transforms.append(fn)
        return self

    def filter(self, predicate: Callable[[Any], bool]) -> CutSampler:
        """Refused: the batches are planned already."""
        raise TypeError(
            "the batches are planned ahead, so give CutSampler cuts.filter(...) instead"
        )

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass. A position loaded for that epoch stays."""
        super().set_epoch(epoch)
        self.diagnostics.set_epoch(epoch)

    def allow_iter_to_reset_state(self) -> None:
        """Do nothing. Lhotse calls it on the samplers within one of its own."""

    def __iter__(self) -> Iterator[Any]:
        self._pass = self._batches()
        return self._pass

    def __next__(self) -> Any:
        # Lhotse's samplers are their own iterators, and those that combine others rely on it.
        cuts = next(self._pass or iter(self))
        self.diagnostics.keep(cuts)
        return cuts

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pass": None}

    def _unwrap(self, entry: Any, indices: list[int]) -> tuple[Any, Observed]:
        seconds = [getattr(self.dataset[index], "duration", 0) for index in indices]
        milliseconds = np.rint(1000 * np.array(seconds)).astype(int)
        return entry, Observed({("milliseconds",): milliseconds})

    def _batches(self) -> Iterator[Any]:
        check_caller(sys._getframe(1), self.sampler.world_size)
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

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED_MEMBERS:
            return getattr(self.sampler, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position after the latest batch, or after ``consumed`` batches of this pass."""
        return self.sampler.state_dict(consumed)

    def load_state_dict(self, state: dict[str, Any], *, new_limits: bool = False) -> None:
        """Make the next pass continue where `state_dict` was called."""
        self.sampler.load_state_dict(state, new_limits=new_limits)
