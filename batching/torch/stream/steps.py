"""Reading one optimiser step of a stream on every rank, and telling the others about it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from ...loading.fetch import copy_of
from ..distributed import borrow, cpu_group
from ..hooks import TorchHooks
from .workers import Receipt

_LOOK_AHEAD = 100  # batches; in an endless stream, every one may be bad


class Step(NamedTuple):
    """The batches of one optimiser step.

    Attributes:
        batches: This rank's batches.
        rounds: The receipts of every rank's batch in each round; ``None`` where a rank has ended.
        more: Whether any rank has batches left.
    """

    batches: list[Any]
    rounds: list[list[Receipt | None]]
    more: bool

    def receipts(self) -> Iterator[Receipt]:
        """The receipts of all the step's batches."""
        return (receipt for receipts in self.rounds for receipt in receipts if receipt)


class _Report(NamedTuple):
    receipts: list[Receipt]
    has_more: bool
    has_spare: bool


class StepReader:
    """Draws this rank's batches step by step, and keeps one to repeat when it has none.

    Args:
        loaded: This rank's batches, each with its receipt.
        hooks: Reach the other processes.
        processes: For each rank, the number of one process that has that rank.
        repeats: Whether a rank without items needs a batch all the same.
    """

    def __init__(
        self,
        loaded: Iterator[tuple[Any, Receipt]],
        hooks: TorchHooks,
        processes: list[int],
        repeats: bool,
    ) -> None:
        self._loaded = loaded
        self._hooks = hooks
        self._processes = processes
        self._repeats = repeats
        self._drawn: list[tuple[Any, Receipt]] = []
        self.spare: Any = None
        self.can_repeat = False

    def next_step(self, wanted: int) -> Step:
        """Up to ``wanted`` batches on each rank. Every process must call it."""
        # One batch more tells whether these are the last.
        self._drawn += islice(self._loaded, max(0, wanted + 1 - len(self._drawn)))
        if self._repeats:
            self._keep_a_spare(wanted)
        step = self._drawn[:wanted]
        del self._drawn[:wanted]

        own = _Report([receipt for _, receipt in step], bool(self._drawn), self.can_repeat)
        reports = self._hooks.exchange(own) or [own]
        lenders = [number for number, report in enumerate(reports) if report.has_spare]
        if 0 < len(lenders) < len(reports):  # a rank's part of the stream is empty
            lent = borrow(self.spare, lenders[0], cpu_group(self._hooks.group))
            self.spare = self.spare if self.can_repeat else lent
            self.can_repeat = True

        by_rank = [reports[process].receipts for process in self._processes]
        rounds = [list(receipts) for receipts in zip_longest(*by_rank)]
        return Step([batch for batch, _ in step], rounds, any(each.has_more for each in reports))

    def _keep_a_spare(self, wanted: int) -> None:
        """Copy the step's last sound batch. If there has been none yet, read on until one comes."""
        sound = [batch for batch, receipt in self._drawn[:wanted] if len(receipt.lengths)]
        if not (sound or self.can_repeat):
            sound = [batch for batch, receipt in self._drawn if len(receipt.lengths)]
        while not (sound or self.can_repeat) and len(self._drawn) < wanted + _LOOK_AHEAD:
            entry = next(self._loaded, None)
            if entry is None:
                break
            self._drawn.append(entry)
            sound = [entry[0]] if len(entry[1].lengths) else []
        if sound:
            self.spare = copy_of(sound[-1])
            self.can_repeat = True
