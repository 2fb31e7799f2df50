"""What a stream asks of its source, and the answers for a source of no known library."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Sharding:
    """How a source splits its items among its readers. ``None`` stands for "cannot tell".

    Attributes:
        by_worker: Whether each worker of a loader gets items of its own.
        by_rank: Whether each rank does.
        ranks: The rank and the number of ranks that it splits by.
        same_order: ``False`` if readers that get the same items get them in other orders.
        advice: How to make it split by both.
    """

    by_worker: bool | None = None
    by_rank: bool | None = None
    ranks: tuple[int, int] | None = None
    same_order: bool = True
    advice: str = "pass sharded=False"

    def of_a_function(self) -> Sharding:
        """What is certain if a function made it, and may have chosen each reader's files."""
        return replace(self, by_worker=self.by_worker or None, by_rank=self.by_rank or None)

    def decide(self, sharded: bool | None, workers: int, rank: int, world_size: int) -> bool:
        """Whether a reader takes all it gets. Refuses what is seen to lose or double items."""
        splits = []
        if workers > 1:
            splits.append(self.by_worker)
        if world_size > 1:
            splits.append(self.by_rank)
        readers = f"{workers} worker(s) on {world_size} rank(s) read this stream"
        if not splits:
            return True
        if sharded is None and (None in splits or (self.by_rank is None and not any(splits))):
            raise ValueError(
                f"{readers}: pass sharded=True if the source gives each its own items, or "
                "sharded=False if it gives them all the same"
            )
        stated = sharded is not None
        sharded = any(splits) if sharded is None else sharded
        if sharded and False in splits:
            whom = "worker" if workers > 1 and self.by_worker is False else "rank"
            fault = f"the source gives every {whom} the same items"
        elif not sharded and (True in splits or (self.ranks and self.ranks[1] > 1)):
            fault = "the source splits its items itself, but sharded=False splits them again"
        elif not sharded and not self.same_order:
            fault = "each gets the same items in another order, so they cannot take turns"
        elif world_size > 1 and self._splits_otherwise(rank, world_size, stated):
            fault = f"the source splits as (rank, world_size) = {self.ranks} on rank {rank}"
        else:
            return sharded
        own_files = "; if each rank has files of its own, add rank=0, world_size=1"
        raise ValueError(
            f"{readers}, and items would be lost or doubled, as {fault}: {self.advice}"
            + (own_files if world_size > 1 else "")
        )

    def _splits_otherwise(self, rank: int, world_size: int, stated: bool) -> bool:
        # A user who states that it is sharded may have given each machine files of its own.
        if self.ranks is None or (stated and self.ranks[1] > 1):
            return False
        return self.ranks != (rank, world_size)


class Source:
    """Any iterable, for one pass. It is resumed by reading it again from its start."""

    def __init__(self, items: Any) -> None:
        self.items = items

    @classmethod
    def recognises(cls, items: Any) -> bool:
        """Whether this class knows about ``items``."""
        raise NotImplementedError

    def sharding(self) -> Sharding:
        """How it splits its items, as seen from the process that reads it."""
        return Sharding(by_worker=False if isinstance(self.items, Sequence) else None)

    def set_epoch(self, epoch: int) -> None:
        """Select its order."""
        if hasattr(self.items, "set_epoch"):
            self.items.set_epoch(epoch)

    def open(self, state: Any) -> Iterator[Any]:
        """Its items from the start, or from a `state` that is not ``None``."""
        return iter(self.items)

    def state(self) -> Any:
        """Its own position after the latest item, or ``None`` if it keeps no exact one."""
        return None


class StatefulSource(Source):
    """One that may have ``state_dict`` and ``load_state_dict``, itself or on its iterator."""

    def open(self, state: Any) -> Iterator[Any]:
        """Restore the source, then its iterator, in the order in which torchdata does."""
        state = copy.deepcopy(state or {})
        if "iterable" in state:
            self.items.load_state_dict(state["iterable"])
        self._iterator = iter(self.items)
        if "iterator" in state:
            self._iterator.load_state_dict(state["iterator"])
        return self._iterator

    def state(self) -> Any:
        """The states of those of the two that have one."""
        parts = {"iterator": self._iterator}
        if self.items is not self._iterator:
            parts["iterable"] = self.items
        states = {
            name: copy.deepcopy(part.state_dict())  # it may be the dict that the source changes
            for name, part in parts.items()
            if hasattr(part, "state_dict") and hasattr(part, "load_state_dict")
        }
        return states or None


def is_a(value: Any, module: str, *classes: str) -> bool:
    """``isinstance`` for classes of a library that need not be installed or imported."""
    found = (getattr(sys.modules.get(module), name, None) for name in classes)
    return isinstance(value, tuple(filter(None, found)))


def with_inner(stage: Any, *attributes: str) -> Iterator[Any]:
    """A stage of a pipeline and all that feed it, which it holds under ``attributes``."""
    yield stage
    for name in attributes:
        inner = getattr(stage, "__dict__", {}).get(name)
        for each in inner if isinstance(inner, list | tuple) else [inner]:
            if each is not None:
                yield from with_inner(each, *attributes)
