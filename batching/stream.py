"""Batching data that has no index: one sampler for each buffer of items."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from .core.checks import as_lengths, check_int
from .core.cost import Cost
from .core.options import Budgets
from .core.random import RandomSource
from .core.sampler import BatchSampler
from .strategies.registry import create

T = TypeVar("T")
Length = Callable[[Any], Any] | str | int
Strategy = str | Callable[..., BatchSampler]
_Entry = tuple[int, Any, Any]  # an item's place in the stream, the item, and its length


def batch_stream(
    items: Iterable[T],
    length: Length,
    *,
    strategy: Strategy = "auto",
    batch_size: int | None = None,
    budget: Budgets = None,
    buffer_size: int = 10_000,
    seed: int = 0,
    epoch: int = 0,
) -> Iterator[list[T]]:
    """Batch any iterable, endless or not. Each item comes out once, in a list with its mates.

    Args:
        items: The stream. It is read once, at the pace at which batches are drawn.
        length: A function that gives an item's length, or its row of lengths; or the key under
            which each item holds it.
        strategy: Text as `create` takes it, or a sampler class, or a ``partial`` of one.
        batch_size: The most items in a batch.
        budget: The most that items times the longest may be, as for any sampler.
        buffer_size: The most items held at once. More pad less and mix better.
        seed: Picks the sequence of epochs.
        epoch: Another number gives other batches of the same stream.

    >>> words = "a stream of some very uneven words".split()
    >>> list(batch_stream(words, len, strategy="sorted", budget=12))
    [['a', 'of', 'some'], ['very', 'words'], ['stream', 'uneven']]
    """
    batcher = Batcher.of(length, strategy, batch_size, budget, buffer_size)
    return batcher.batches(
        iter(items), RandomSource(check_int("seed", seed, 0), check_int("epoch", epoch, 0))
    )


@dataclass(frozen=True)
class Batcher:
    """The checked options of `batch_stream`, which serve any number of streams."""

    length: Callable[[Any], Any]
    build: Callable[..., BatchSampler]
    limits: Cost
    buffer_size: int

    @classmethod
    def of(
        cls,
        length: Length,
        strategy: Strategy,
        batch_size: int | None,
        budget: Budgets,
        buffer_size: int,
    ) -> Batcher:
        """Check what a user gave, before any item is read."""
        if not callable(length) and not isinstance(length, str | int):
            raise TypeError(f"length must be a function of an item, or a key; got {length!r}")
        columns = len(budget) if isinstance(budget, tuple | list) else 1
        limits = Cost.of(batch_size, budget, columns)
        size, buffer_size = limits.batch_size or 1, check_int("buffer_size", buffer_size)
        if buffer_size < size:
            raise ValueError(f"buffer_size={buffer_size} cannot hold a batch of {size} items")
        build = strategy if callable(strategy) else partial(create, strategy)
        build = partial(build, batch_size=batch_size, budget=budget)
        build(np.zeros((2, columns)))  # a bad strategy fails here, not in a loader's worker
        # Whole batches only, or every buffer would end in a short one.
        buffer_size -= 0 if any(limits.budgets) else buffer_size % size
        return cls(length if callable(length) else itemgetter(length), build, limits, buffer_size)

    def batches(self, items: Iterator[T], random: RandomSource) -> Iterator[list[T]]:
        """Plan a buffer; then, for each batch that leaves, read as many items into the next."""
        entries, warned = self._entries(items), set[type[Warning]]()
        incoming = list(islice(entries, self.buffer_size))
        while incoming:
            waiting, incoming = self._plan(incoming, random, warned), []
            while waiting:
                size = len(waiting[-1])
                yield [item for _, item, _ in waiting.pop()]
                expected = len(incoming) + size
                incoming += islice(entries, size)
                if 0 < len(incoming) < expected:
                    # The stream has ended. Its last few items would make poor batches alone.
                    incoming += (entry for batch in waiting for entry in batch)
                    waiting = []

    def _entries(self, items: Iterator[Any]) -> Iterator[_Entry]:
        for place, item in enumerate(items):
            try:
                length = self.length(item)
            except Exception as error:
                raise ValueError(
                    f"cannot take the length of item {place} of the stream: {error!r}"
                ) from error
            yield place, item, length

    def _plan(
        self, entries: list[_Entry], random: RandomSource, warned: set[type[Warning]]
    ) -> list[list[_Entry]]:
        """The batches of a buffer, the first one last."""
        seed = int(random.uniform(1)[0] * 2**53)
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                plan = self.build([length for _, _, length in entries], seed=seed).plan()
        except (TypeError, ValueError):
            self._blame(entries)
            raise
        if not np.array_equal(np.sort(plan.indices), np.arange(len(entries))):
            raise ValueError(
                "a stream's strategy must give every item once: take drop_last, ranks and pieces "
                "out of it, and filter or split the stream itself"
            )
        for warning in caught:  # once a stream, since the next buffer will be much the same
            if warning.category not in warned:
                warned.add(warning.category)
                message = f"in a stream with buffer_size={self.buffer_size}: {warning.message}"
                warnings.warn(message, warning.category, stacklevel=3)
        return [[entries[index] for index in batch] for batch in plan][::-1]

    def _blame(self, entries: list[_Entry]) -> None:
        """Name a bad item by its place in the stream: the sampler knows only the buffer."""
        entries, limited = sorted(entries, key=itemgetter(0)), any(self.limits.budgets)
        for place, _, length in entries:
            item = f"item {place} of the stream has length {length!r}"
            try:
                row = as_lengths([length])
            except (TypeError, ValueError) as error:
                raise type(error)(f"{item}; lengths must be finite numbers, at least 0") from None
            columns = len(self.limits.budgets) if limited else np.size(entries[0][2])
            if row.size != columns:
                raise ValueError(f"{item}, but each needs {columns} length(s)") from None
            for budget, column in self.limits.budgeted(row) if limited else ():
                if budget.cost(column)[0] > budget.limit and not budget.allow_oversize:
                    raise ValueError(
                        f"{item}, which does not fit the budget of {budget.limit:.15g} even alone: "
                        "check that both have the same unit; then raise the budget, or cut or "
                        "filter long items"
                    ) from None
