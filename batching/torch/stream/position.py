"""The position of a stream's loader on all ranks, and the state that stores it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...loading.skips import load_skipped, save_skipped
from ...stream.reading import Position
from ...stream.state import (
    VERSION,
    check_options,
    check_state,
    damaged,
    position_in,
    saved_options,
    whole_number,
)
from .workers import RankPosition, Receipt


class LoaderPosition(NamedTuple):
    """After ``consumed`` batches on each rank. At an epoch's start, ``ranks`` is empty.

    Attributes:
        skipped: The errors of the items that the epoch has left out so far.
    """

    epoch: int
    consumed: int = 0
    ranks: tuple[RankPosition, ...] = ()
    skipped: tuple[Exception, ...] = ()

    def on(self, world_size: int, workers: int) -> tuple[RankPosition, ...]:
        """Each rank's position."""
        return self.ranks or (RankPosition(0, (Position(),) * workers),) * world_size

    def after(self, receipts: list[Receipt | None], workers: int) -> LoaderPosition:
        """The position after one more batch on each rank that has one."""
        ranks = list(self.on(len(receipts), workers))
        skipped = self.skipped
        for rank, receipt in enumerate(receipts):
            if receipt:
                ranks[rank] = ranks[rank].after(receipt)
                skipped += tuple(fault.error for _, fault in sorted(receipt.note.bad.items()))
        return LoaderPosition(self.epoch, self.consumed + 1, tuple(ranks), skipped)

    def save(self, options: dict[str, Any]) -> dict[str, Any]:
        """Plain values, but for what a source's own state may hold."""
        ranks = [
            {"next_worker": rank.next_worker, "workers": [each._asdict() for each in rank.workers]}
            for rank in self.ranks
        ]
        counts = {"version": VERSION, "epoch": self.epoch, "consumed": self.consumed}
        skipped = save_skipped(dict(enumerate(self.skipped)))
        return counts | {"options": options, "ranks": ranks} | skipped

    @classmethod
    def load(cls, state: Mapping[str, Any], options: dict[str, Any]) -> LoaderPosition:
        """What `save` stored, if it was with these options."""
        check_state(state, "a stream's Loader", "ranks")
        consumed = whole_number(state, "consumed")
        saved = saved_options(state, options)
        if not consumed:  # between epochs, any readers can take over
            saved |= {name: options[name] for name in ("world_size", "workers")}
        check_options(saved, options)

        entries = _list_of(state, "ranks", options["world_size"] if consumed else 0)
        ranks = tuple(_rank_position(entry, options["workers"]) for entry in entries)
        if consumed and not any(worker.batches for rank in ranks for worker in rank.workers):
            raise damaged(f"consumed is {consumed}, but no worker has given a batch")
        return cls(state["epoch"], consumed, ranks, tuple(load_skipped(state).values()))


def _rank_position(entry: Any, workers: int) -> RankPosition:
    next_worker = whole_number(entry, "next_worker")
    if next_worker >= workers:
        raise damaged(f"next_worker is {next_worker}, of {workers} worker(s)")
    entries = _list_of(entry, "workers", workers)
    positions = tuple(position_in(each, others_have_begun=True) for each in entries)
    return RankPosition(next_worker, positions)


def _list_of(entry: Mapping[str, Any], key: str, count: int) -> list[Any]:
    found = entry.get(key)
    if not isinstance(found, list | tuple) or len(found) != count:
        raise damaged(f"{key} must be a list of {count} at this position, got {found!r}")
    return list(found)
