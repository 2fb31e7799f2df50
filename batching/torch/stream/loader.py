"""What a `Loader` is when it is given a stream."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch.distributed as dist

from ..._adapters.feed import check_options
from ...core import pairs
from ...core.checks import check_int, warn_user
from ...core.errors import differences
from ...meter import PaddingMeter
from ...stream.batcher import Length, as_getter
from ..collate import pad_collate
from ..distributed import find_ranks, gather, running
from .dataset import BatchedStream
from .even import borrow, cpu_group
from .meter import StreamMeter
from .position import LoaderPosition
from .workers import Receipt, Workers


@dataclass
class Turn:
    """One batch of this rank's.

    Attributes:
        receipts: Those of every rank's batch in the same round; ``None`` where a rank is idle.
        size: The number of this rank's items; 0 if it only repeats a batch to keep step.
        share: Its part of the optimiser step's loss, times the number of ranks.
        ends_step: Whether the optimiser steps after it.
        ends_epoch: Whether it is the pass's last.
        after: The position once it has been trained on.
        weighted: Whether anybody has asked for its weight.
    """

    receipts: list[Receipt | None]
    size: int
    share: float
    ends_step: bool
    ends_epoch: bool
    after: LoaderPosition
    weighted: bool = False


class StreamLoader:
    """Loads a `BatchedStream` with the same number of steps on every rank, and keeps its position.

    Once an optimiser step, the ranks tell each other their batches' lengths and positions. So the
    meter and the state cover all ranks, and any one rank can save a checkpoint by itself.

    Args:
        dataset: Built without ``rank`` and ``world_size``; it gets them here.
        accumulate: The number of batches on each rank in an optimiser step.
        counts: A function of an item, or a key: its tokens or frames, if the loss that `weight`
            is for is a mean over those.
        group: The data-parallel process group, if that is not all processes.
        options: For `DataLoader`. ``collate_fn`` is `pad_collate` unless given.

    Attributes:
        idle: The batches of the latest pass that this rank repeated with weight 0.
    """

    def __init__(
        self,
        dataset: BatchedStream,
        sampler: None = None,
        *,
        accumulate: int | None = None,
        counts: Length | None = None,
        group: Any = None,
        **options: Any,
    ) -> None:
        if sampler is not None:
            raise TypeError("a stream makes its own batches, so leave out the sampler")
        if options.get("batch_size", 0) is None:  # as a DataLoader over a stream needs it
            del options["batch_size"]
        check_options(options)
        cost = dataset._batcher.cost
        if not options.get("collate_fn") and any(b and b.pad_to_multiple for b in cost.budgets):
            pairs.check_pairs({pairs.DEFAULT_COLLATE, pairs.ROUNDING})
        self.dataset, self.group, self.idle = dataset, group, 0
        self.worker_init_fn: Callable[[int], None] | None = options.pop("worker_init_fn", None)
        self._options: dict[str, Any] = options | {
            "collate_fn": options.get("collate_fn") or pad_collate
        }
        self._accumulate = None if accumulate is None else check_int("accumulate", accumulate)
        self._count = None if counts is None else as_getter("counts", counts)
        self._meter, self._warned = StreamMeter(cost), False
        self._workers: Workers | None = None
        self._restored: LoaderPosition | None = None  # until its pass begins
        self._start: LoaderPosition | None = None  # of the latest pass, until another is selected
        self._turns: deque[Turn] = deque(maxlen=3)  # a trainer may have drawn ahead
        self._pass: Generator[tuple[Any, Turn], None, None] | None = None

    @property
    def accumulate(self) -> int:
        """The number of batches on each rank in an optimiser step."""
        trainers = self._accumulation()
        if trainers and self._accumulate not in (None, trainers):
            raise ValueError(
                f"the loader has accumulate={self._accumulate}, but the trainer accumulates "
                f"{trainers} batch(es): leave it out of the loader"
            )
        return trainers or self._accumulate or 1

    @property
    def weight(self) -> float:
        """The factor for the latest batch's mean loss, as in ``(loader.weight * loss).backward()``.

        A step's gradients are then those of one batch with all its items. It is 0 for a batch
        that a rank repeats because its part of the stream has ended.
        """
        turn = self._latest_turn()
        turn.weighted = True
        return turn.share * (self._accumulation() or 1)

    @property
    def ends_step(self) -> bool:
        """Whether the optimiser steps after the latest batch; if not, use DDP's ``no_sync``."""
        return self._latest_turn().ends_step

    @property
    def meter(self) -> PaddingMeter:
        """The padding and other figures of all ranks, since the pass began or was resumed."""
        return self._meter

    @property
    def epoch(self) -> int:
        """The epoch that the next pass takes; after a resume, the one to finish."""
        return self.dataset._epochs.upcoming

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass. A position loaded for that epoch stays."""
        self.dataset.set_epoch(epoch)
        self._start = None

    def state_dict(self) -> dict[str, Any]:
        """The position after the latest batch. It is the same on every rank, and holds no items."""
        return self._position().save(self._identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue where `state_dict` was called."""
        self._restored = LoaderPosition.load(state, self._identity())
        self._end_pass()
        self._workers = self._start = None  # running workers could not be told their positions
        self.dataset.set_epoch(self._restored.epoch)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so the pass is chosen at its first batch: trainers set the epoch late.
        self._end_pass()
        if self.dataset._loaded and self.dataset._loaded.position.batches:
            raise RuntimeError(
                "a position was loaded into the stream, but the Loader keeps its own: save and "
                "load the Loader's state instead"
            )
        self._begin_pass()
        self._start, self._restored, self.idle = self._upcoming(), None, 0
        self.dataset._epochs.take(0, self._worker_count)  # on behalf of all workers
        self._meter.next_epoch()
        self._turns.clear()
        self._pass = current = self._deal(self._start)
        try:
            for batch, turn in current:
                if len(self._turns) == self._turns.maxlen:
                    self._check_weighted(self._turns[0])
                self._turns.append(turn)
                self._meter.add_round(turn.receipts, turn.ends_step)
                self.idle += not turn.size
                yield batch
        finally:
            current.close()  # stops the workers after a break
        if self._pass is current:
            self._start = self._start if self._turns else None
            self._finish_pass()

    def _ranks(self) -> tuple[int, int]:
        """This process's data-parallel rank, and the number of ranks."""
        return find_ranks(self.group) or (0, 1)

    def _accumulation(self) -> int | None:
        """The accumulation of a trainer, which divides each loss by it; ``None`` without one."""
        return None

    def _begin_pass(self) -> None:
        """The last chance to select an epoch."""

    def _finish_pass(self) -> None:
        """Called when the last batch has been used."""
        for turn in self._turns:
            self._check_weighted(turn)

    def _end_pass(self) -> None:
        if self._pass:
            self._pass.close()
        self._pass = None

    def _latest_turn(self) -> Turn:
        if not self._turns:
            raise RuntimeError("this describes the latest batch, and the loader has given none yet")
        return self._turns[-1]

    def _upcoming(self) -> LoaderPosition:
        restored = self._restored
        return restored if restored and restored.epoch == self.epoch else LoaderPosition(self.epoch)

    def _position(self) -> LoaderPosition:
        if self._start is None:
            return self._upcoming()
        return self._turns[-1].after if self._turns else self._start

    def _identity(self) -> dict[str, Any]:
        readers = {"world_size": self._ranks()[1], "workers": self._worker_count}
        return self.dataset._options() | readers

    @property
    def _worker_count(self) -> int:
        return self._options.get("num_workers") or 1

    def _check_weighted(self, turn: Turn) -> None:
        if not (turn.size or turn.weighted or self._warned):
            self._warned = True
            warn_user(
                "this rank's part of the stream has ended, so it repeats a batch to keep step with "
                "the others, and that batch has counted again: multiply the loss and any metrics "
                "by loader.weight, which is 0 for it"
            )

    def _deal(self, position: LoaderPosition) -> Generator[tuple[Any, Turn], None, None]:
        """This rank's batches, with repeats until the last rank has run out."""
        (rank, world_size), accumulate = self._ranks(), self.accumulate
        processes = self._find_ranks(position)
        if self._workers is None:
            options = self._options | {"worker_init_fn": self.worker_init_fn}
            self._workers = Workers(self.dataset, (rank, world_size), self._count, options)
        own_start = position.on(world_size, self._worker_count)[rank]
        loaded = self._workers.read(position.epoch, own_start)
        drawn: list[tuple[Any, Receipt]] = []
        batch, first, more = None, True, True
        while more:
            wanted = accumulate - position.consumed % accumulate
            drawn += islice(loaded, wanted + 1 - len(drawn))  # one more tells if these are the last
            step, drawn = drawn[:wanted], drawn[wanted:]
            told = self._exchange(([receipt for _, receipt in step], bool(drawn)))
            by_rank = [told[process][0] for process in processes]
            more = any(has_more for _, has_more in told)
            if first and any(by_rank) and not all(by_rank):  # some have no batch to repeat
                lender = next(n for n, (receipts, _) in enumerate(told) if receipts)
                batch = borrow(step[0][0] if step else None, lender, cpu_group(self.group))
            first, rounds = False, max(map(len, by_rank))
            terms = sum(receipt.loss_terms for receipts in by_rank for receipt in receipts)
            for number in range(rounds):
                receipts = [each[number] if number < len(each) else None for each in by_rank]
                own, ends_step = receipts[rank], number + 1 == rounds
                position = position.after(receipts, self._worker_count)
                ends_epoch = ends_step and not more
                batch = step[number][0] if own else batch
                turn = Turn(
                    receipts=receipts,
                    size=len(own.lengths) if own else 0,
                    share=own.loss_terms * world_size / terms if own and terms else 0.0,
                    ends_step=ends_step,
                    ends_epoch=ends_epoch,
                    after=LoaderPosition(position.epoch + 1) if ends_epoch else position,
                )
                yield batch, turn

    def _find_ranks(self, position: LoaderPosition) -> list[int]:
        """One process for each rank. Raises on all of them unless they agree on the pass."""
        rank, world_size = self._ranks()
        if world_size > 1 and not running():
            raise RuntimeError(
                f"the {world_size} ranks of a stream must tell each other when theirs has ended: "
                "call torch.distributed.init_process_group before the first batch"
            )
        own = self._identity() | {"epoch": position.epoch, "consumed": position.consumed}
        found = self._exchange((rank, own | {"accumulate": self.accumulate}))
        for process, (_, other) in enumerate(found):
            sides = differences(found[0][1], other, "{} on process 0", f"{{}} on process {process}")
            if sides:
                raise ValueError(
                    f"the ranks' streams differ ({sides}): give every rank the same options, seed, "
                    "workers and epoch, and load the state on all of them"
                )
        ranks = [rank for rank, _ in found]  # those that split a model share a rank
        return [ranks.index(rank) for rank in range(world_size)]

    def _exchange(self, value: Any) -> list[Any]:
        alone = not running() or dist.get_world_size(self.group) == 1
        return [value] if alone else gather(value, cpu_group(self.group))
