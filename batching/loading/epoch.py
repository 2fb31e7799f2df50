"""One pass over a sampler's batches, step by step, with what becomes of bad items."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from ..core.sampler import BatchSampler
from ..meter.length_check import LengthCheck
from ..meter.planned import PlanMeter
from .faults import Fault
from .fetch import Entry, LoadResult, copy_of
from .hooks import BatchRecord, BatchRecords, TrainerHooks
from .skips import Skips
from .steps import StepTable

LoadResults = dict[tuple[int, int], LoadResult]  # by round and rank


class Parts(Protocol):
    """What a pass works with. `PlannedBatches` describes each."""

    sampler: BatchSampler
    hooks: TrainerHooks
    meter: PlanMeter
    length_check: LengthCheck
    skips: Skips
    loaded: Iterable[Entry]

    def fetch(self, indices: list[int]) -> Entry: ...
    def waits_for_others(self) -> bool: ...


class EpochIterator:
    """Pairs the loaded batches with the plan's, and moves the sampler and the meter past each."""

    def __init__(self, batches: Parts, table: StepTable, start: int, own: slice) -> None:
        self._batches = batches
        self._table = table
        self._start = start
        self._rank = batches.sampler.rank
        self._world_size = table.plan.world_size
        self._own = range(start, table.rounds)[own]  # the rounds to load
        self._entries: Iterator[Entry] = iter(batches.loaded)
        self._moves = iter(batches.sampler)
        self._waits = batches.waits_for_others()
        # Other ranks, or a trainer that counts, need a batch even where all its items are bad.
        self._repeats = self._waits or batches.hooks.counts_batches()
        self._spare: Any = None  # a copy of a sound batch, to repeat in place of a bad one

    def turns(self) -> BatchRecords:
        """The batches, and in place of one that failed, its error."""
        take_step = self._checked_step if self._batches.skips.limit else self._plain_step
        for rounds in self._table.steps_from(self._start):
            yield from take_step(rounds)
        # Running both to their ends is how each learns that the pass is over.
        if next(self._entries, None) or next(self._moves, None):
            raise RuntimeError("the sampler was moved during the pass: give each loader its own")

    def _plain_step(self, rounds: range) -> BatchRecords:
        """Without ``skip_bad``, each batch goes out as it comes."""
        for round_ in rounds:
            if round_ not in self._own:
                self._move()
                continue
            batch, note = next(self._entries)
            if note.failure:
                yield from self._failed(round_, note.failure)
                continue
            # Counting may stop the run, and a state saved then must have the batch ahead.
            indices = self._planned(round_, self._rank)
            self._count(round_, self._rank, indices, note)
            self._move()
            yield self._record(batch, round_, indices, ends_step=round_ == rounds[-1])

    def _checked_step(self, rounds: range) -> BatchRecords:
        """Load the whole step first: its last batch may be bad, and ranks talk once a step."""
        loaded = {round_: next(self._entries) for round_ in rounds if round_ in self._own}
        notes = self._all_notes({round_: note for round_, (_, note) in loaded.items()})
        if any(note.bad for note in notes.values()):
            self._check_room(notes)
        repeats = self._repeats
        sound = [round_ for round_, (_, note) in loaded.items() if note.has_batch]
        if repeats and sound:
            self._spare = copy_of(loaded[sound[0]][0])
        last = rounds[-1] if repeats or not sound else sound[-1]
        with_repeats = {
            round_ for (round_, _), note in notes.items() if not (note.has_batch or note.failure)
        }

        for round_ in rounds:
            if round_ not in self._own:
                self._move()
                continue
            batch, note = loaded.pop(round_)
            if note.failure:
                yield from self._failed(round_, note.failure)
                continue
            indices = self._count_round(round_, notes, self._planned(round_, self._rank))
            self._move()
            if not (indices or repeats):
                continue
            batch = batch if indices else self._repeat()
            record = self._record(batch, round_, indices, ends_step=round_ == last)
            record.any_rank_repeats = round_ in with_repeats
            yield record

    def _all_notes(self, own: dict[int, LoadResult]) -> LoadResults:
        """The notes of a step's batches, on every rank that can be reached."""
        told = None
        if self._waits:
            told = self._batches.hooks.exchange((self._rank, own))
        notes: LoadResults = {}
        for rank, theirs in told or ():
            for round_, note in theirs.items():
                if notes.setdefault((round_, rank), note).bad.keys() != note.bad.keys():
                    raise RuntimeError(
                        "processes that split one model could not load the same items of "
                        f"{self._planned(round_, rank)}, so their batches differ: resume from a "
                        "checkpoint"
                    )
        return notes | {(round_, self._rank): note for round_, note in own.items()}

    def _check_room(self, notes: LoadResults) -> None:
        """Stop the run if the step has too many bad items."""
        faults: dict[int, Fault] = {}
        for (round_, rank), note in sorted(notes.items()):
            if note.bad:
                planned = self._planned(round_, rank)
                faults |= {planned[place]: fault for place, fault in sorted(note.bad.items())}
        self._batches.skips.check_room(faults)

    def _count_round(self, round_: int, notes: LoadResults, own: list[int]) -> list[int]:
        """Count every rank's batch and its bad items; give this rank's sound ones."""
        for rank in range(self._world_size):
            note = notes.get((round_, rank))
            if note is None:
                continue
            indices = own if rank == self._rank else self._planned(round_, rank)
            if note.bad:
                indices = self._skip(round_, rank, indices, note)
            if note.has_batch:
                self._count(round_, rank, indices, note)
            if rank == self._rank:
                own = indices
        return own

    def _skip(self, round_: int, rank: int, planned: list[int], note: LoadResult) -> list[int]:
        """Record a batch's bad items, and give its sound ones."""
        skips = self._batches.skips
        meter = self._batches.meter
        for place, fault in sorted(note.bad.items()):
            skips.add(planned[place], fault, own=rank == self._rank)
        meter.lose(round_ * self._world_size + rank, [planned[place] for place in note.bad])
        meter.skipped = len(skips.errors)
        return [index for place, index in enumerate(planned) if place not in note.bad]

    def _count(self, round_: int, rank: int, indices: list[int], note: LoadResult) -> None:
        own = rank == self._rank
        if own and note.shapes:
            self._batches.length_check.see(indices, note.shapes)
        self._batches.meter.see(round_ * self._world_size + rank, indices, note.shapes, own)

    def _failed(self, round_: int, failure: Fault) -> BatchRecords:
        # A state saved on the error still has the batch ahead. Only a loop that goes on loses it.
        yield failure
        self._batches.meter.lose(round_ * self._world_size + self._rank, self._move())

    def _repeat(self) -> Any:
        """A sound batch. Before the pass has had one, it is loaded here."""
        if self._spare is not None:
            return copy_of(self._spare)
        for indices in self._table.plan:
            batch, note = self._batches.fetch(indices)
            if note.has_batch:
                return batch
        raise RuntimeError("no item of this epoch can be loaded: loader.skipped has some errors")

    def _planned(self, round_: int, rank: int) -> list[int]:
        return self._table.plan[round_ * self._world_size + rank]

    def _move(self) -> list[int]:
        """Move the sampler and the meter past one round, and give this rank's planned items."""
        self._batches.meter.rounds += 1
        return next(self._moves)

    def _record(self, batch: Any, round_: int, indices: list[int], ends_step: bool) -> BatchRecord:
        share = self._table.share(indices)
        return BatchRecord(
            batch, len(indices), share, ends_step, round_ == self._own[-1], list(indices)
        )
