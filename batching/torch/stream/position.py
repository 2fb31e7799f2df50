"""The position of a stream's loader on all ranks, and the state that stores it."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...stream.reading import Position
from ...stream.state import VERSION, check_options, check_state
from .workers import RankPosition, Receipt


class LoaderPosition(NamedTuple):
    """After ``consumed`` batches on each rank. At an epoch's start, ``ranks`` is empty."""

    epoch: int
    consumed: int = 0
    ranks: tuple[RankPosition, ...] = ()

    def on(self, world_size: int, workers: int) -> tuple[RankPosition, ...]:
        """Each rank's position."""
        return self.ranks or (RankPosition(0, (Position(),) * workers),) * world_size

    def after(self, receipts: list[Receipt | None], workers: int) -> LoaderPosition:
        """The position after one more batch on each rank that has one."""
        pairs = zip(self.on(len(receipts), workers), receipts, strict=True)
        ranks = tuple(rank.after(receipt) if receipt else rank for rank, receipt in pairs)
        return LoaderPosition(self.epoch, self.consumed + 1, ranks)

    def save(self, options: dict[str, Any]) -> dict[str, Any]:
        """Plain values, but for what a source's own state may hold."""
        ranks = [
            {"next_worker": rank.next_worker, "workers": [each._asdict() for each in rank.workers]}
            for rank in self.ranks
        ]
        counts = {"version": VERSION, "epoch": self.epoch, "consumed": self.consumed}
        return counts | {"options": options, "ranks": ranks}

    @classmethod
    def load(cls, state: Mapping[str, Any], options: dict[str, Any]) -> LoaderPosition:
        """What `save` stored, if it was with these options."""
        check_state(state, "a stream's Loader", "ranks")
        saved = dict(state["options"])
        if not state["ranks"]:  # between epochs, any readers can take over
            saved |= {name: options[name] for name in ("world_size", "workers")}
        check_options(saved, options)
        ranks = (
            RankPosition(rank["next_worker"], tuple(Position(**each) for each in rank["workers"]))
            for rank in copy.deepcopy(state["ranks"])
        )
        return cls(state["epoch"], state["consumed"], tuple(ranks))
