"""A ``DataLoader`` whose batches come with their shapes and their items' errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import get_worker_info

from ..loading.fetch import Entry, Fetcher, outline_of
from ..meter.counting.shapes import Shapes, collate_and_look


class TorchFetcher(Fetcher):
    """A ``DataLoader`` hands a whole batch's indices to ``__getitems__``."""

    def __getitems__(self, indices: list[int]) -> Entry:
        return self[indices]


class BulkFetcher(TorchFetcher):
    """For a dataset with ``__getitems__``, which loads a whole batch in one call."""

    def _load(self, key: int) -> int:
        return key

    def _collate(self, items: list[int]) -> tuple[Any, Shapes]:
        return collate_and_look(self.collate, self.dataset.__getitems__(items), len(items))

    def _outline(self, key: int) -> str:
        return outline_of(self.dataset[key])


@dataclass(frozen=True)
class WorkerStart:
    """A ``worker_init_fn`` that shows a worker the user's dataset in place of its fetcher.

    Attributes:
        then: The user's own function, which may well set up ``get_worker_info().dataset``.
    """

    then: Callable[[int], None] | None

    def __call__(self, worker: int) -> None:
        """Run in a new worker."""
        info: Any = get_worker_info()
        object.__setattr__(info, "dataset", info.dataset.dataset)  # it is frozen
        if self.then:
            self.then(worker)


@dataclass(frozen=True)
class DirectLoader:
    """A ``DataLoader`` over a fetcher, which is left out where it has nothing to do.

    Without workers or pinning it would only call the fetcher, and take a tenth of the time of a
    batch of features in memory for that.
    """

    data_loader: Any

    def __iter__(self) -> Iterator[Entry]:
        loader = self.data_loader
        entries = iter(loader)  # it draws a seed, which all later random numbers depend on
        if loader.num_workers or loader.pin_memory:
            return entries
        return map(loader.dataset.__getitem__, loader.batch_sampler)


def unchanged(entry: Any) -> Any:
    """The ``collate_fn`` of a ``DataLoader`` whose dataset has collated already."""
    return entry


def fetcher_options(options: dict[str, Any]) -> dict[str, Any]:
    """A user's options for a ``DataLoader``, as they suit one over a fetcher."""
    start = WorkerStart(options.get("worker_init_fn"))
    return options | {"collate_fn": unchanged, "worker_init_fn": start}
