"""A loader's batches from a stream, with the same number of steps on every rank.

Once an optimiser step, the ranks tell each other their batches' lengths and positions. So the meter
and the state cover all ranks, and any one rank can save a checkpoint by itself.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import Any

from ...core import pairs
from ...core.checks import NotGiven, check_int
from ...core.errors import differences
from ...loading.bad_items import Fault, Skips
from ...loading.base import REMEMBERED_BATCHES, BaseLoader, check_options
from ...loading.fetch import copy_of
from ...loading.fitting import check_padded
from ...loading.hooks import BatchRecord, BatchRecords
from ...meter.shapes import Measure, with_measure
from ...stream.batcher import Length, as_getter
from ..collate import pad_collate
from ..distributed import running
from ..hooks import TorchHooks
from .dataset import BatchedStream
from .meter import StreamMeter
from .position import LoaderPosition, MeanCount
from .steps import Step, StepReader
from .workers import Receipt, Workers, check_loader_options


class StreamedBatches:
    """Keeps a stream's position on all ranks. The arguments are those of `Loader`.

    Attributes:
        options: For the ``DataLoader``, which is made at the first batch, when the ranks are known.
        restored: A loaded position, until its pass begins.
    """

    def __init__(
        self,
        stream: BatchedStream,
        hooks: TorchHooks,
        accumulate: int | None,
        counts: Length | None,
        skip_bad: int,
        measure: Measure | None,
        options: dict[str, Any],
    ) -> None:
        if options.get("batch_size", 0) is None:  # as a DataLoader over a stream needs it
            del options["batch_size"]
        check_options(options)
        check_loader_options(stream, options)
        batcher = stream._batcher
        rounds_up = any(budget and budget.pad_to_multiple for budget in batcher.cost.budgets)
        if rounds_up and not options.get("collate_fn"):
            pairs.check_pairs({pairs.DEFAULT_COLLATE, pairs.ROUNDING})
        if not options.get("collate_fn"):
            check_padded(batcher.cost)

        collate = with_measure(options.get("collate_fn") or pad_collate, measure)
        self.options: dict[str, Any] = options | {"collate_fn": collate}
        self.skips = Skips(skip_bad)
        self.meter = StreamMeter(batcher.cost)
        self.needs_weights = any(batcher.cost.budgets) or counts is not None
        self._stream = stream
        self._hooks = hooks
        self._accumulate = None if accumulate is None else check_int("accumulate", accumulate)
        self._count = None if counts is None else as_getter("counts", counts)
        self._workers: Workers | None = None
        self._pass: Generator[BatchRecord | Fault, None, None] | None = None
        self.restored: LoaderPosition | None = None
        self._start: LoaderPosition | None = None  # of the latest pass, until another is selected
        self._after: deque[LoaderPosition] = deque(maxlen=REMEMBERED_BATCHES)  # its latest batches
        self._drawn = 0
        self._is_a_look = False  # whether the latest pass has given at most its first batch
        self._next_mean_count = MeanCount()  # with which an epoch starts
        self._offer_seed(hooks.seed())

    @property
    def accumulate(self) -> int:
        """The number of batches on each rank in an optimiser step."""
        trainers = self._hooks.accumulation()
        if trainers and self._accumulate not in (None, trainers):
            raise ValueError(
                f"the loader has accumulate={self._accumulate}, but the trainer accumulates "
                f"{trainers} batch(es): leave it out of the loader"
            )
        return trainers or self._accumulate or 1

    @property
    def epoch(self) -> int:
        """The epoch that the next pass takes."""
        return self._stream._epochs.upcoming

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass. A position loaded for that epoch stays."""
        self._stream.set_epoch(epoch)
        self._start = None

    def state_dict(self, consumed: int | None) -> dict[str, Any]:
        """The position after the latest batch. It is the same on every rank, and holds no items."""
        if consumed is None:
            trained = self._hooks.trained()
            consumed = self._drawn if trained is None else max(0, min(trained, self._drawn))
        return self._position(check_int("consumed", consumed, 0)).save(self._identity())

    def load_state_dict(self, state: Mapping[str, Any], new_limits: bool) -> None:
        """Make the next pass continue where `state_dict` was called."""
        if new_limits:
            raise TypeError("a stream resumes only under its old limits: leave out new_limits")
        if self._hooks.seed() is not None:  # a run goes on with the seed that it began with
            with suppress(LookupError, TypeError):  # a damaged state is refused below
                self._offer_seed(state["options"]["seed"])
        self.restore_progress(state)
        self._stream._seed = int(self._stream._seed)  # no later offer may change it
        self._end_pass()
        self.set_epoch(state["epoch"])

    def __len__(self) -> int:
        raise TypeError("a stream has no len(): schedule by steps")

    def progress(self) -> dict[str, Any]:
        """For a pickle: where the next pass starts."""
        return self._upcoming().save(self._identity())

    def restore_progress(self, progress: Mapping[str, Any]) -> None:
        """Take over what `progress` gave. The stream's own pickle has the epoch."""
        self.restored = LoaderPosition.load(progress, self._identity())
        self._next_mean_count = MeanCount(previous=self.restored.mean_count.previous)

    def records(self, loader: BaseLoader) -> BatchRecords:
        """One pass, with repeats on this rank until the last rank has run out."""
        self._end_pass()
        if self._stream._has_loaded_position:
            raise RuntimeError(
                "a position was loaded into the stream, but the Loader keeps its own: save and "
                "load the Loader's state instead"
            )
        self._hooks.begin_pass(loader)
        start = self._upcoming()
        self._start = start
        self._after.clear()
        self._drawn = 0
        self._is_a_look = True
        self.skips.errors = dict(enumerate(start.skipped))
        self.meter.begin()
        self.meter.skipped = len(start.skipped) if self.skips.limit else None

        self._pass = current = self._read_steps(start)
        try:
            yield from current
        except GeneratorExit:
            if self._pass is current and self._is_a_look:
                self._start = None
            raise
        if self._pass is current:
            self._count_pass()
            if not (self._after and self._after[-1].epoch > start.epoch):
                self._start = None  # its last batch could not tell that it was the last

    def _count_pass(self) -> None:
        """Move on to the next epoch, since the pass is more than a look at its first batch."""
        if self._is_a_look and self._start is not None:  # or another epoch has been selected
            self.restored = None
            self._stream._epochs.take(0, self._worker_count)  # on behalf of all workers
        self._is_a_look = False

    def _read_steps(self, position: LoaderPosition) -> Generator[BatchRecord | Fault, None, None]:
        rank, world_size = self._ranks()
        accumulate = self.accumulate
        processes = self._find_ranks(position)
        if self._workers is None or position.consumed:  # running workers cannot be given a position
            skip = bool(self.skips.limit)
            ranks = (rank, world_size)
            self._workers = Workers(self._stream, ranks, self._count, skip, self.options)
        own_start = position.on(world_size, self._worker_count)[rank]
        loaded = self._workers.read(position.epoch, own_start, accumulate)

        # Other ranks, or a trainer that counts, need a batch even where this rank has no items.
        repeats = world_size > 1 or self._hooks.counts_batches()
        reader = StepReader(loaded, self._hooks, processes, repeats)
        more = True
        while more:
            step = reader.next_step(accumulate - position.consumed % accumulate)
            more = step.more
            faults = (f for each in step.receipts() for _, f in sorted(each.result.bad.items()))
            self.skips.check_room(dict(enumerate(faults, len(self.skips.errors))))
            position = yield from self._records_of(step, position, rank, reader, accumulate)

    def _records_of(
        self, step: Step, position: LoaderPosition, rank: int, reader: StepReader, accumulate: int
    ) -> Generator[BatchRecord | Fault, None, LoaderPosition]:
        given = [n for n, each in enumerate(step.rounds) if _gives(each[rank], reader.can_repeat)]
        for number, receipts in enumerate(step.rounds):
            own = receipts[rank]
            if own and own.result.failure:
                # A state saved on the error still has the batch ahead.
                yield own.result.failure
            self._count_round(receipts, rank, ends_step=number + 1 == len(step.rounds))
            position = position.after(receipts, self._worker_count)
            if number not in given:
                continue

            ends_step = number == given[-1]
            ends_epoch = ends_step and not step.more
            record = BatchRecord(None, 0, 0.0, ends_step, ends_epoch)
            record.any_rank_repeats = not all(each and len(each.lengths) for each in receipts)
            if own and len(own.lengths):
                record.batch = step.batches[number]
                record.size = len(own.lengths)
                record.share = position.mean_count.weight(own.loss_terms) / accumulate
            else:
                record.batch = copy_of(reader.spare)

            if ends_epoch:
                self._next_mean_count = position.mean_count.for_next_epoch()
                self._after.append(self._start_of(position.epoch + 1))
            else:
                self._after.append(position)
            if self._drawn or ends_epoch:
                self._count_pass()
            self._drawn += 1
            yield record
        return position

    def _count_round(self, receipts: list[Receipt | None], own_rank: int, ends_step: bool) -> None:
        self.meter.add_round(receipts, own_rank, ends_step)
        for rank, receipt in enumerate(receipts):
            for _, fault in sorted(receipt.result.bad.items()) if receipt else ():
                self.skips.add(len(self.skips.errors), fault, own=rank == own_rank)
                self.meter.skipped = len(self.skips.errors)

    def _offer_seed(self, seed: int | None) -> None:
        """Give the stream this seed, unless it has its own."""
        if isinstance(seed, int) and isinstance(self._stream._seed, NotGiven):
            self._stream._seed = NotGiven(seed)

    def _end_pass(self) -> None:
        if self._pass:
            self._pass.close()
        self._pass = None

    def _upcoming(self) -> LoaderPosition:
        if self.restored and self.restored.epoch == self.epoch:
            return self.restored
        return self._start_of(self.epoch)

    def _start_of(self, epoch: int) -> LoaderPosition:
        return LoaderPosition(epoch, mean_count=self._next_mean_count)

    def _position(self, consumed: int) -> LoaderPosition:
        """The position after so many batches of the latest pass."""
        if self._start is None:
            return self._upcoming()
        if not consumed:
            return self._start
        behind = self._drawn - consumed
        if not 0 <= behind < len(self._after):
            raise ValueError(
                f"consumed is {consumed}, but this pass has drawn {self._drawn} batches, and a "
                f"stream remembers only the positions after the latest {REMEMBERED_BATCHES}"
            )
        return self._after[-1 - behind]

    def _ranks(self) -> tuple[int, int]:
        return self._hooks.ranks() or (0, 1)

    def _identity(self) -> dict[str, Any]:
        readers = {"world_size": self._ranks()[1], "workers": self._worker_count}
        return self._stream._options() | readers

    @property
    def _worker_count(self) -> int:
        return self.options.get("num_workers") or 1

    def _find_ranks(self, position: LoaderPosition) -> list[int]:
        """One process for each rank. Raises on all of them unless they agree on the pass."""
        rank, world_size = self._ranks()
        if world_size > 1 and not running():
            raise RuntimeError(
                f"the {world_size} ranks of a stream must tell each other when theirs has ended: "
                "call torch.distributed.init_process_group before the first batch"
            )
        own = self._identity() | {"epoch": position.epoch, "consumed": position.consumed}
        own |= {"accumulate": self.accumulate, "skip_bad": self.skips.limit}
        found = self._hooks.exchange((rank, own)) or [(rank, own)]
        for process, (_, other) in enumerate(found):
            sides = differences(found[0][1], other, "{} on process 0", f"{{}} on process {process}")
            if sides:
                raise ValueError(
                    f"the ranks' streams differ ({sides}): give every rank the same options, seed, "
                    "workers and epoch, and load the state on all of them"
                )
        ranks = [rank for rank, _ in found]  # those that split a model share a rank
        return [ranks.index(rank) for rank in range(world_size)]


def _gives(receipt: Receipt | None, can_repeat: bool) -> bool:
    """Whether a rank gives its loop a batch in a round for which it has this receipt."""
    if receipt and receipt.result.failure:
        return False
    return can_repeat or bool(receipt and len(receipt.lengths))
