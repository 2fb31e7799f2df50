"""The sampler and the dataset that a framework's loader gets: they request and load each batch.

Errors come back as values. An error raised through a framework's loader would end the pass, or
cost the whole batch.
"""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core import internal
from ..core.plan import Plan
from ..core.sampler import BatchSampler
from ..meter.shapes import Shapes, collate_and_look
from .bad_items import Fault
from .retry import blame, collate_the_rest

SAMPLE_ITEMS = 5  # that show what a usual item is like
_CONTAINERS = (dict, list, tuple)
_SCALARS = (int, float, str, bytes)


class Request(list[Any]):
    """A batch's keys on their way to a worker.

    Attributes:
        seed: For the worker's global random generators. It follows from the batch's position, so
            a resumed run augments as the unbroken run does.
    """

    seed: int


class PrefetchSampler:
    """The batch sampler that a framework's loader gets. Drawing from it moves no position.

    Attributes:
        rounds: The batches to take. All, unless uneven ranks take turns at one sampler's batches.
        run_seed: The seed from which each batch's seed follows; ``None`` without worker processes.
    """

    def __init__(self, sampler: BatchSampler) -> None:
        self._sampler = sampler
        self.rounds = slice(None)
        self.run_seed: int | None = None

    def __len__(self) -> int:
        return len(range(len(self._sampler))[self.rounds])

    def __iter__(self) -> Iterator[Any]:
        if self.run_seed is None:
            return map(self.keys, self.plan())
        start = internal.position(self._sampler).consumed
        return self._requests(self.plan(), start, self._epoch_seed())

    def plan(self) -> Plan:
        """This rank's batches in the next pass."""
        return self._sampler.upcoming()[self.rounds]

    def keys(self, batch: list[int]) -> list[Any]:
        """What a `Fetcher` loads these items from."""
        return batch

    def resumes(self) -> bool:
        """Whether the next pass starts within an epoch."""
        start = internal.position(self._sampler)
        return bool(start.consumed or start.earlier)

    def pass_seed(self) -> int:
        """A seed for the workers' start, which differs at every position."""
        return seed_of(self._epoch_seed(), internal.position(self._sampler).consumed)

    def _epoch_seed(self) -> int:
        start = internal.position(self._sampler)
        return seed_of(self.run_seed or 0, self._sampler.rank, start.epoch, len(start.earlier))

    def _requests(self, plan: Plan, start: int, epoch_seed: int) -> Iterator[Request]:
        for number, batch in enumerate(plan, start):
            request = Request(self.keys(batch))
            request.seed = seed_of(epoch_seed, number, *batch)
            yield request


@dataclass
class LoadResult:
    """What comes with a loaded batch. Pinning and moving to a device pass over it.

    Attributes:
        shapes: The shapes of the batch's tensors and items; ``None`` if there is no batch.
        bad: The items that were left out, by their places in the planned batch.
        failure: The error that the loop gets in place of the batch.
    """

    shapes: Shapes | None = None
    bad: dict[int, Fault] = field(default_factory=dict)
    failure: Fault | None = None

    @property
    def has_batch(self) -> bool:
        """Whether any item was loaded and collated."""
        return self.shapes is not None

    @property
    def is_empty(self) -> bool:
        """Whether all items were left out as bad."""
        return self.shapes is None and self.failure is None


Entry = tuple[Any, LoadResult]


class Fetcher:
    """Stands in for a dataset in a framework's loader. Its key is a whole batch of indices.

    A subclass may load its items from other keys than indices, such as Lhotse's cuts.

    Args:
        dataset: The user's dataset.
        collate: The user's collate function.
        skip: Leave bad items out. Otherwise the first bad item fails its batch.
    """

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], skip: bool) -> None:
        self.dataset = dataset
        self.collate = collate
        self.skip = skip

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, keys: Sequence[Any]) -> Entry:
        if isinstance(keys, Request):
            self._seed(keys.seed)
        items = []
        bad = {}
        for place, key in enumerate(keys):
            try:
                items.append(self._load(key))
            except Exception as error:
                bad[place] = Fault.of(error, self.name(key))
                if not self.skip:
                    return None, LoadResult(failure=bad[place])
        if not items:
            return None, LoadResult(bad=bad)
        try:
            batch, shapes = self._collate(items)
        except Exception as error:
            return self._retry(keys, bad, error)
        return batch, LoadResult(shapes, bad)

    def load_and_collate(self, keys: list[Any]) -> tuple[Any, Shapes]:
        """The batch of these items, and its shapes. Any error is raised."""
        return self._collate([self._load(key) for key in keys])

    def item(self, key: Any) -> Any:
        """One item, as the dataset gives it."""
        return self._load(key)

    def name(self, key: Any) -> str:
        """What a message calls an item."""
        return f"item {key}"

    def sample(self, batch: list[Any]) -> list[Any]:
        """The keys of a few items from all over the data, to compare a batch's items with."""
        count = len(self.dataset)
        return list(range(0, count, -(-count // SAMPLE_ITEMS)))

    def _seed(self, seed: int) -> None:
        """Seed this process's global generators. A framework adds its own."""
        random.seed(seed)
        np.random.seed([seed, 1])  # with the same seed, both would give the same numbers

    def _load(self, key: Any) -> Any:
        """An item that the collate function is free to change."""
        item = self.dataset[key]
        if self.skip and type(item) in _CONTAINERS:
            return copy_item(item)  # a list would give the changed item again
        return item

    def _collate(self, items: list[Any]) -> tuple[Any, Shapes]:
        return collate_and_look(self.collate, items, len(items))

    def _retry(self, keys: Sequence[Any], bad: dict[int, Fault], error: Exception) -> Entry:
        if not self.skip:
            return None, LoadResult(failure=blame(self, dict(enumerate(keys)), error))
        rest = collate_the_rest(self, dict(enumerate(keys)), bad)
        if rest is None or isinstance(rest, Fault):
            return None, LoadResult(bad=bad, failure=rest)
        batch, shapes = rest
        return batch, LoadResult(shapes, bad)


def seed_of(*numbers: int) -> int:
    """One seed that depends on all these numbers. Python hashes integers alike in every process."""
    return hash(numbers) % 2**32


def copy_item(item: Any, deep: bool = False) -> Any:
    """An item in dicts, lists and tuples of its own. If ``deep``, all else is copied too."""
    kind = type(item)
    if kind is dict:
        return {name: copy_item(value, deep) for name, value in item.items()}
    if kind is list and item and isinstance(item[0], _SCALARS):
        return item.copy()
    if kind is list or kind is tuple:
        return kind(copy_item(value, deep) for value in item)
    if not deep or isinstance(item, _SCALARS):
        return item
    if hasattr(item, "clone"):  # deepcopy would copy the whole storage behind a tensor's view
        return item.clone()
    with suppress(TypeError):  # an open file, say
        return copy.deepcopy(item)
    return item


def copy_of(batch: Any) -> Any:
    """The same tensors in containers of their own, so that a loop may pop the labels from one."""
    if hasattr(batch, "shape"):
        return batch
    if type(batch) in (tuple, list):
        return type(batch)(map(copy_of, batch))
    return copy.copy(batch)
