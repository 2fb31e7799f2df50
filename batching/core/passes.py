"""One iteration over a sampler, and how far the training loop has come in it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from .options import DataOptions
from .plan import Plan
from .position import Position
from .prefetch import Prefetch
from .state import load_position, save_position

_MORE_THAN_A_LOOK = 2  # the batches that the loop must receive for a pass to use up its epoch


@dataclass
class Pass:
    """The progress of one pass.

    Attributes:
        start: Where it began.
        length: Its number of batches.
        prefetch: How its loader draws ahead.
        requests: How often a batch was asked for, also after the last.
        is_left: Whether its iterator was closed, dropped or followed by another.
    """

    start: Position
    length: int
    prefetch: Prefetch = field(default_factory=Prefetch)
    requests: int = 0
    is_left: bool = False

    @classmethod
    def from_json(cls, saved: dict[str, Any], data: DataOptions) -> Pass:
        """The pass that `to_json` stored."""
        start = load_position(saved["start"], data)
        prefetch = Prefetch(*saved["prefetch"])
        return cls(start, saved["length"], prefetch, saved["requests"], saved["is_left"])

    def to_json(self) -> dict[str, Any]:
        """Plain values, for a sampler's pickle."""
        prefetch = self.prefetch.batches, self.prefetch.is_exact
        return vars(self) | {"start": save_position(self.start), "prefetch": prefetch}

    @property
    def drawn(self) -> int:
        """The number of batches that were given out."""
        return min(self.requests, self.length)

    @property
    def counts_at(self) -> int:
        """The request that shows the pass to be more than a look at its first batch."""
        ahead = self.prefetch.batches
        if self.prefetch.is_exact:
            return max(1, ahead + min(_MORE_THAN_A_LOOK, self.length))
        return max(1, min(ahead + _MORE_THAN_A_LOOK, self.length))

    def after(self, batches: int) -> Position:
        """The position after this many of its batches."""
        return replace(self.start, consumed=self.start.consumed + batches)

    def position(self, as_drawn: bool) -> Position | None:
        """After the batches that the loop has received, or those drawn; ``None`` if it is over."""
        if self.is_left and self.requests < self.counts_at:  # it was only a look
            return None
        prefetch = Prefetch() if as_drawn else self.prefetch
        has_ended = self.requests > self.length
        if prefetch.is_exact:
            received = max(0, self.requests - prefetch.batches)
            return None if has_ended and received >= self.length else self.after(received)
        if has_ended and not prefetch.is_loading():
            return None
        raise RuntimeError(
            "a loader's workers draw ahead of the training loop, and the sampler cannot tell how "
            "far: pass state_dict(consumed=...) the number of batches trained on in this pass, "
            "or save the state of one of batching's loaders"
        )


class PassIterator(Iterator[list[int]]):
    """A pass's batches. Unlike a generator, it notices the requests that follow the last batch.

    Nothing moves until a batch is drawn, because loaders make spare iterators.

    Args:
        begin: Starts the pass, given the frame that draws from it.
        count: Uses up the pass's epoch.
    """

    def __init__(
        self, begin: Callable[[FrameType], tuple[Pass, Plan]], count: Callable[[Pass], None]
    ) -> None:
        self._begin = begin
        self._count = count
        self._pass: Pass | None = None
        self._batches: Iterator[list[int]] = iter(())
        self._counts_at = 0

    def __next__(self) -> list[int]:
        current = self._pass
        if current is None:
            current, plan = self._begin(sys._getframe(1))
            self._pass = current
            self._batches = iter(plan)
            self._counts_at = current.counts_at
        current.requests += 1
        if current.requests == self._counts_at:
            self._count(current)
        return next(self._batches)

    def close(self) -> None:
        """Leave the pass."""
        if self._pass:
            self._pass.is_left = True
        self._pass = Pass(Position(0), 0)  # later requests concern nobody
        self._batches = iter(())
        self._counts_at = 0

    def __del__(self) -> None:
        if self._pass:
            self._pass.is_left = True
