"""Hugging Face's ``datasets``. Its private names are used only here, and a test checks each."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from .base import Sharding, Source, is_a, with_inner

_MODULE = "datasets.iterable_dataset"


class HuggingFaceSource(Source):
    """A streaming set, or one with an index, which splits nothing and has no state."""

    @classmethod
    def recognises(cls, items: Any) -> bool:
        """Whether ``items`` is a set of either kind."""
        return is_a(items, _MODULE, "IterableDataset") or is_a(items, "datasets", "Dataset")

    def __init__(self, items: Any) -> None:
        super().__init__(items)
        self._streams = is_a(items, _MODULE, "IterableDataset")
        if self._streams:
            # Its epoch is in memory that all workers share, and is set by a sum that is not
            # atomic. A copy with a plain number is this pass's own; copy.copy would share it.
            self.items = object.__new__(type(items))
            vars(self.items).update(vars(items), _epoch=items.epoch)
            self._given_state = items._starting_state_dict

    def sharding(self) -> Sharding:
        """A streaming set always splits by worker, and by rank after ``split_dataset_by_node``."""
        if not self._streams:
            return Sharding(by_worker=False)
        split = self.items._distributed
        return Sharding(
            by_worker=True,
            by_rank=split is not None,
            ranks=split and (split.rank, split.world_size),
            advice="leave sharded out, and on several ranks pass "
            "split_dataset_by_node(source, rank, world_size)",
        )

    def open(self, state: Any) -> Iterator[Any]:
        """Its items from the start, or from its own state."""
        if self._streams:
            self.items.load_state_dict(copy.deepcopy(state or self._given_state))
        return iter(self.items)

    def state(self) -> Any:
        """Its own state, unless it shuffles: that state loses the items in the shuffle buffer."""
        if not self._streams:
            return None
        stages = with_inner(self.items._ex_iterable, "ex_iterable", "ex_iterables")
        if any(is_a(stage, _MODULE, "BufferShuffledExamplesIterable") for stage in stages):
            return None
        return self.items.state_dict()
