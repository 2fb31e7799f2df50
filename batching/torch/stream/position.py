"""The position of a stream's loader on all ranks, and the state that stores it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...loading.bad_items import load_skipped, save_skipped
from ...stream.reading import Position
from ...stream.state import (
    VERSION,
    check_options,
    checked_state,
    damaged,
    position_in,
    whole_number,
)
from .workers import RankPosition, Receipt


class MeanCount(NamedTuple):
    """The estimate of a batch's mean count of items or tokens, by which weights are divided.

    Attributes:
        total: The count in the buffers that this epoch has planned so far, on all ranks.
        batches: The number of batches in those buffers.
        previous: The mean of the latest whole epoch, or 0. It takes the estimate's place, since
            only a divisor that stays constant weighs all items exactly alike.
    """

    total: float = 0.0
    batches: int = 0
    previous: float = 0.0

    def after(self, receipt: Receipt) -> MeanCount:
        """The estimate after one more batch."""
        count, batches = receipt.buffer_totals
        if not (batches or self.total):  # a position from before there was an estimate
            count, batches = receipt.loss_terms, 1
        return MeanCount(self.total + count, self.batches + batches, self.previous)

    def weight(self, count: float) -> float:
        """A batch's count over the mean."""
        mean = self.previous or self.total / self.batches
        return count / mean if mean else 0.0

    def for_next_epoch(self) -> MeanCount:
        """The estimate with which the next epoch starts, once this epoch has ended."""
        return MeanCount(previous=self.total / self.batches)


class LoaderPosition(NamedTuple):
    """After ``consumed`` batches on each rank. At an epoch's start, ``ranks`` is empty.

    Attributes:
        skipped: The errors of the items that the epoch has left out so far.
    """

    epoch: int
    consumed: int = 0
    ranks: tuple[RankPosition, ...] = ()
    skipped: tuple[Exception, ...] = ()
    mean_count: MeanCount = MeanCount()

    def on(self, world_size: int, workers: int) -> tuple[RankPosition, ...]:
        """Each rank's position."""
        return self.ranks or (RankPosition(0, (Position(),) * workers),) * world_size

    def after(self, receipts: list[Receipt | None], workers: int) -> LoaderPosition:
        """The position after one more batch on each rank that has one."""
        ranks = list(self.on(len(receipts), workers))
        skipped = self.skipped
        mean_count = self.mean_count
        for rank, receipt in enumerate(receipts):
            if receipt:
                ranks[rank] = ranks[rank].after(receipt)
                mean_count = mean_count.after(receipt)
                skipped += tuple(fault.error for _, fault in sorted(receipt.result.bad.items()))
        return LoaderPosition(self.epoch, self.consumed + 1, tuple(ranks), skipped, mean_count)

    def save(self, options: dict[str, Any]) -> dict[str, Any]:
        """Plain values, but for what a source's own state may hold."""
        ranks = [
            {"next_worker": rank.next_worker, "workers": [each._asdict() for each in rank.workers]}
            for rank in self.ranks
        ]
        counts = {"version": VERSION, "epoch": self.epoch, "consumed": self.consumed}
        skipped = save_skipped(dict(enumerate(self.skipped)))
        mean_count = {"mean_count": list(self.mean_count)} if any(self.mean_count) else {}
        return counts | {"options": options, "ranks": ranks} | skipped | mean_count

    @classmethod
    def load(cls, state: Mapping[str, Any], options: dict[str, Any]) -> LoaderPosition:
        """What `save` stored, if it was with these options."""
        state = checked_state(state, "a stream's Loader", "ranks")
        consumed = whole_number(state, "consumed")
        saved = dict(state["options"])
        if not consumed:  # between epochs, any readers can take over
            saved |= {name: options[name] for name in ("world_size", "workers")}
        check_options(saved, options)

        entries = _list_of(state, "ranks", options["world_size"] if consumed else 0)
        ranks = tuple(_rank_position(entry, options["workers"]) for entry in entries)
        if consumed and not any(worker.batches for rank in ranks for worker in rank.workers):
            raise damaged(f"consumed is {consumed}, but no worker has given a batch")
        skipped = tuple(load_skipped(state).values())
        return cls(state["epoch"], consumed, ranks, skipped, _mean_count(state))


def _mean_count(state: Mapping[str, Any]) -> MeanCount:
    if "mean_count" not in state:
        return MeanCount()
    numbers = _list_of(state, "mean_count", len(MeanCount._fields))
    if not all(isinstance(each, int | float) and each >= 0 for each in numbers):
        raise damaged(f"mean_count must hold numbers of at least 0, got {numbers!r}")
    return MeanCount(*numbers)


def _rank_position(entry: Any, workers: int) -> RankPosition:
    next_worker = whole_number(entry, "next_worker")
    if next_worker >= workers:
        raise damaged(f"next_worker is {next_worker}, of {workers} worker(s)")
    entries = _list_of(entry, "workers", workers)
    positions = tuple(position_in(each) for each in entries)
    return RankPosition(next_worker, positions)


def _list_of(entry: Mapping[str, Any], key: str, count: int) -> list[Any]:
    found = entry.get(key)
    if not isinstance(found, list | tuple) or len(found) != count:
        raise damaged(f"{key} must be a list of {count} at this position, got {found!r}")
    return list(found)
