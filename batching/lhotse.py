"""Batching for Lhotse's datasets, which take a ``CutSet`` per batch."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from lhotse import CutSet
from lhotse.dataset.sampling.base import SamplingDiagnostics
from torch.utils.data import DataLoader, default_convert

from .core.checks import check_int
from .core.errors import Refusal
from .core.guard import check_caller
from .core.prefetch import Prefetch, find_prefetch
from .core.sampler import BatchSampler
from .loading.base import BaseLoader, check_options
from .loading.fetch import SAMPLE_ITEMS, Entry, LoadResult, PrefetchSampler
from .loading.hooks import BatchRecord
from .loading.pickles import remember_call
from .loading.planned import PlannedBatches, SamplerLoader
from .meter.length_check import LengthCheck
from .meter.lhotse import note_inputs
from .meter.shapes import Measure, Shapes, collate_and_look, with_measure
from .strategies.registry import create
from .stream.sources.lhotse import LhotseSource
from .torch.fetch import SeededLoader, TorchFetcher, fetcher_options
from .torch.hooks import TorchHooks

__all__ = ["CutSampler", "Loader"]

_NO_MAP_WITH_SKIPS = (
    "skip_bad must know which item a cut is, and map may merge or reorder the cuts: give the "
    "transform to the dataset, as its cut_transforms"
)


class _CutSets(PrefetchSampler):
    """A batch's keys are its cuts, with their indices unless a transform may have changed them."""

    def __init__(self, cuts: list[Any], sampler: BatchSampler) -> None:
        super().__init__(sampler)
        self._cuts = cuts
        self.transforms: list[Callable[[Any], Any]] = []

    def cut_sets(self) -> Iterator[Any]:
        return map(self._cut_set, self.plan())

    def keys(self, batch: list[int]) -> list[tuple[int | None, Any]]:
        if self.transforms:
            return [(None, cut) for cut in self._cut_set(batch)]
        return [(index, self._cuts[index]) for index in batch]

    def _cut_set(self, batch: list[int]) -> Any:
        cuts = CutSet.from_cuts(self._cuts[index] for index in batch)
        for transform in self.transforms:
            cuts = transform(cuts)
        return cuts


@dataclass(frozen=True)
class _Unloaded:
    """The cuts themselves as batches, for a sampler without our loader."""

    upcoming: _CutSets

    def __iter__(self) -> Iterator[Entry]:
        return ((cuts, LoadResult()) for cuts in self.upcoming.cut_sets())


class _CutFetcher(TorchFetcher):
    """Stands in for a Lhotse dataset. A key is a cut's index, if that is known, and the cut."""

    def _load(self, key: tuple[int | None, Any]) -> Any:
        return key[1]

    def _collate(self, items: list[Any]) -> tuple[Any, Shapes]:
        batch, shapes = collate_and_look(self.collate, self.dataset[CutSet.from_cuts(items)], 0)
        note_inputs(batch, items, self.dataset, shapes)
        return batch, shapes

    def name(self, key: tuple[int | None, Any]) -> str:
        index, cut = key
        return f"cut {cut.id!r}" if index is None else f"item {index}, cut {cut.id!r}"

    def sample(self, batch: list[Any]) -> list[Any]:
        return batch[:SAMPLE_ITEMS]


def _milliseconds(cut: Any) -> Any:
    """An array of a cut's size, so that its audio need not be loaded."""
    return np.broadcast_to(0, round(1000 * cut.duration))


class _PlannedCuts(PlannedBatches):
    upcoming: _CutSets

    def load_state_dict(self, state: Mapping[str, Any], new_limits: bool) -> None:
        if isinstance(state, Mapping) and "diagnostics" in state:
            raise Refusal(
                "the state comes from one of Lhotse's own samplers, whose batches were others",
                "load the checkpoint without it, and go on from the start of its epoch with "
                f"set_epoch({state.get('epoch', '...')})",
            )
        super().load_state_dict(state, new_limits)


class _CutPass(Iterator[Any]):
    """A pass over a `CutSampler`. It counts requests, also after the end, unlike a generator."""

    def __init__(self, owner: CutSampler) -> None:
        self._owner = owner
        self._cut_sets: Iterator[Any] | None = None

    def __next__(self) -> Any:
        owner = self._owner
        if self._cut_sets is None:
            caller = sys._getframe(1)
            check_caller(caller, owner.sampler.world_size)
            owner._prefetch = find_prefetch(caller)
            owner._requests = 0
            # icefall scans the sampler for its worst batches after loading a position into it.
            only_shows = owner._has_loader
            upcoming = owner._batches.upcoming
            self._cut_sets = upcoming.cut_sets() if only_shows else SamplerLoader.__iter__(owner)
        owner._requests += 1
        return next(self._cut_sets)


class CutSampler(SamplerLoader):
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
    _batches: _PlannedCuts

    @remember_call()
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
        batches = _PlannedCuts(cuts, sampler, TorchHooks(group), counts=counts)
        LengthCheck(sampler, lambda index: _milliseconds(cuts[index])).settle()
        batches.upcoming = _CutSets(cuts, sampler)
        batches.loaded = _Unloaded(batches.upcoming)
        super().__init__(batches)
        self.num_cuts = len(cuts)
        self._has_loader = False
        self._pass: Iterator[Any] | None = None  # the pass that ``next(sampler)`` draws from
        self._latest_pass: Callable[[], _CutPass | None] = lambda: None
        self._prefetch = Prefetch()
        self._requests = 0
        self.diagnostics = SamplingDiagnostics()

    def map(self, fn: Callable[[Any], Any]) -> CutSampler:
        """Apply ``fn`` to each batch's ``CutSet``. The budget holds for the cuts before it."""
        if not callable(fn):
            raise TypeError(f"map takes a function from a CutSet to a CutSet, got {fn!r}")
        if self._batches.skips.limit:
            raise TypeError(_NO_MAP_WITH_SKIPS)
        self._batches.upcoming.transforms.append(fn)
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

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position after the batches that the loop has received, also with workers."""
        try:
            return super().state_dict(consumed)
        except RuntimeError:  # the sampler within cannot see how far the workers are ahead
            if not (self._prefetch.batches and self._prefetch.is_exact):
                raise
        return super().state_dict(max(0, self._requests - self._prefetch.batches))

    def allow_iter_to_reset_state(self) -> None:
        """Do nothing. Lhotse calls it on the samplers within one of its own."""

    def __iter__(self) -> Iterator[Any]:
        cut_sets = _CutPass(self)
        self._latest_pass = weakref.ref(cut_sets)  # a look ends when its iterator is dropped
        self._pass = None
        return cut_sets

    def __next__(self) -> Any:
        # Lhotse's samplers are their own iterators, and those that combine others rely on it.
        self._pass = self._pass or self._latest_pass() or iter(self)
        cuts = next(self._pass)
        self.diagnostics.keep(cuts)
        return cuts

    def __getstate__(self) -> dict[str, Any]:
        # The call's own arguments may have been a lazy set, or a strategy without a position.
        options = {"group": self._call.options.get("group"), "counts": self._batches.counts}
        return super().__getstate__() | {
            "arguments": (self.dataset, self.sampler),
            "options": options,
        }

    def _progress(self) -> dict[str, Any]:
        return super()._progress() | {
            "transforms": self._batches.upcoming.transforms,
            "has_loader": self._has_loader,
            "diagnostics": self.diagnostics,
        }

    def _restore_progress(self, progress: dict[str, Any]) -> None:
        super()._restore_progress(progress)
        self._batches.upcoming.transforms = list(progress["transforms"])
        self._has_loader = progress["has_loader"]
        self.diagnostics = progress["diagnostics"]

    def _latest_record(self, member: str = "") -> BatchRecord:
        if self._prefetch.batches and not self._has_loader:
            raise RuntimeError(
                "a DataLoader's workers draw ahead, so this sampler cannot tell which batch the "
                "loop has: load its cuts with batching.lhotse.Loader"
            )
        return super()._latest_record(member)


class Loader(BaseLoader):
    """Loads a Lhotse dataset, and keeps the sampler's position exact while workers prefetch.

    Only this loader then moves the sampler: iterating that shows the next pass's cuts.

    Args:
        dataset: One that takes a ``CutSet``, such as ``K2SpeechRecognitionDataset``.
        sampler: Stays within reach as ``loader.sampler``, with its state and its meter.
        skip_bad: Leave out up to this many cuts an epoch that cannot be loaded, and note them in
            ``skipped``. One more stops the run.
        measure: For a dataset whose tensors the meter cannot count: a function from a
            batch to its padded size, in the unit of the lengths.
        options: For `DataLoader`.
    """

    batch_sampler = None  # Lightning reads it

    @remember_call()
    def __init__(
        self,
        dataset: Any,
        sampler: CutSampler,
        *,
        skip_bad: int = 0,
        measure: Measure | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(sampler, CutSampler):
            raise TypeError(f"sampler must be a CutSampler, got {type(sampler).__name__}")
        if options.get("batch_size") is None:  # Lhotse's users are used to writing it
            options.pop("batch_size", None)
        check_options(options)
        batches = sampler._batches
        super().__init__(dataset, batches, batches.hooks)
        self.sampler = sampler
        self._records = sampler._records  # so that the sampler knows the latest batch too
        if skip_bad and batches.upcoming.transforms:
            raise TypeError(_NO_MAP_WITH_SKIPS)
        self._skip_bad = check_int("skip_bad", skip_bad, 0)
        collate = with_measure(options.get("collate_fn") or default_convert, measure)
        fetcher: Any = _CutFetcher(dataset, collate, bool(skip_bad))
        self._fetcher = fetcher
        options = fetcher_options(options) | {"sampler": batches.upcoming, "batch_size": None}
        self._loaded = SeededLoader(DataLoader(fetcher, **options), batches.upcoming)
        self._take_over()

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass. A position loaded for that epoch stays."""
        self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        self._take_over()
        return super().__iter__()

    def _restore_progress(self, progress: dict[str, Any]) -> None:
        """The sampler's pickle has restored it."""

    def _take_over(self) -> None:
        """Load the sampler's cuts from now on, in place of any other loader that has done so."""
        batches = self.sampler._batches
        batches.loaded = self._loaded
        batches.fetcher = self._fetcher
        batches.skips.limit = self._skip_bad
        self.sampler._has_loader = True
