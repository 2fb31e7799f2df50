"""One pass over a stream, from its start or from a saved position.

Buffer number k always holds the k-th run of ``buffer_size`` items, and its plan follows from their
lengths and k. So a position needs no items: resuming reads that buffer again, plans it again, and
passes over the batches that were given out.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from ..core.arrays import Floats
from ..core.checks import warn_user
from ..core.corrections import PLANNER
from ..core.random import RandomSource
from .batcher import Batcher, Buffer
from .sources import Source


class Position(NamedTuple):
    """Where a pass stands.

    Attributes:
        buffer: The number of the buffer whose batches are being given out.
        batches: How many have been, counting on through the stream's last, short buffer.
        checksum: Of that buffer's lengths, which tells whether the source repeats itself.
        source: The source's own state before that buffer was read, if it has one.
        finished: Whether the pass is known to have no more batches.
        planner: The planner's version in this pass; ``None`` before the pass has begun.
        spread: Whether this pass is spread; ``None`` before it has begun.
    """

    buffer: int = 0
    batches: int = 0
    checksum: int | None = None
    source: Any = None
    finished: bool = False
    planner: int | None = None
    spread: bool | None = None


class Batch(NamedTuple):
    """Some items, their lengths, and the position after them.

    Attributes:
        buffer: With a buffer's first batch, the items of each batch planned for that buffer.
    """

    items: list[Any]
    lengths: list[Any]
    position: Position
    buffer: list[list[Any]] | None = None


@dataclass(frozen=True)
class Reader:
    """Takes item number ``turn`` of every ``turns`` that a source gives."""

    source: Source
    turn: int = 0
    turns: int = 1

    def skipping(self, count: int) -> Iterator[Any]:
        """This reader's items, but for its first ``count``, which are read and dropped."""
        return islice(self.source.open(None), self.turn + count * self.turns, None, self.turns)

    def continuing(self, state: Any) -> Iterator[Any]:
        """Its items after the one that it had just taken when the source had ``state``."""
        return islice(self.source.open(state), self.turns - 1, None, self.turns)


def read_batches(
    batcher: Batcher, reader: Reader, random: RandomSource, start: Position, step_batches: int = 1
) -> Iterator[Batch]:
    """Plan a buffer; then, for each batch that leaves, read as many items into the next."""
    if start.finished:
        return
    items, incoming = _first_buffer(batcher, reader, start)
    random.uniform(start.buffer)  # the seeds of the earlier buffers
    number, next_state, ended = start.buffer - 1, start.source, False
    warned: set[type[Warning]] = set()
    planner = start.planner or PLANNER
    spread = batcher.spreads(step_batches) if start.spread is None else start.spread
    while incoming.items:
        lengths = batcher.lengths(incoming)
        if not ended:
            number, given, checksum = number + 1, 0, _checksum(lengths)
            state, next_state = next_state, reader.source.state()
        seed = int(random.uniform(1)[0] * 2**53)
        waiting = batcher.plan(incoming, lengths, seed, planner, spread, warned)[::-1]
        incoming = Buffer((number + 1) * batcher.buffer_size)
        while waiting:
            size, given = len(waiting[-1][0]), given + 1
            if number > start.buffer or given > start.batches:
                position = Position(number, given, checksum, state, planner=planner, spread=spread)
                yield _take(waiting, position)
            else:
                waiting.pop()
            if not ended and not batcher.fill(incoming, items, size) and incoming.items:
                # The stream has ended. Its last few items would make poor batches alone.
                incoming.items += (item for batch, _ in waiting for item in batch)
                incoming.lengths += (length for _, batch in waiting for length in batch)
                waiting, ended = [], True


def _take(waiting: list[tuple[list[Any], list[Any]]], position: Position) -> Batch:
    buffer = [items for items, _ in waiting] if position.batches == 1 else None
    return Batch(*waiting.pop(), position, buffer)


def _checksum(lengths: Floats) -> int:
    return zlib.crc32(lengths.astype("<f8").tobytes())


def _first_buffer(
    batcher: Batcher, reader: Reader, start: Position
) -> tuple[Iterator[Any], Buffer]:
    """The items that follow the buffer of ``start``, and that buffer."""
    place = start.buffer * batcher.buffer_size

    def fill(items: Iterator[Any]) -> tuple[Iterator[Any], Buffer] | None:
        batcher.fill(buffer := Buffer(place), items, batcher.buffer_size)
        if start.checksum is None:
            return items, buffer
        same = buffer.items and _checksum(batcher.lengths(buffer)) == start.checksum
        return (items, buffer) if same else None

    if start.source is not None:
        if found := fill(reader.continuing(start.source)):
            return found
        warn_user(
            "the source's own state does not bring back the items that followed it, so resuming "
            f"reads the epoch's first {place:,} items again instead"
        )
    if found := fill(reader.skipping(place)):
        return found
    raise ValueError(
        f"cannot resume: from item {place:,} on, the stream's items have other lengths than when "
        "the state was saved. The source must repeat its order in an epoch: seed its shuffling "
        "and augmentation by the epoch, and keep its files. Or give up the position, and select "
        "an epoch with set_epoch instead of loading"
    )
