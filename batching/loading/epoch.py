"""One pass over a sampler's batches: its optimiser steps, its weights and its bad items.

A round is one batch on each rank, and an optimiser step is ``plan.accumulate`` rounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from ..core.arrays import Floats, Indices
from ..core.plan import Plan
from ..core.sampler import BatchSampler
from ..meter.length_check import LengthCheck
from ..meter.planned import PlanMeter
from .bad_items import Fault, Skips
from .fetch import Entry, LoadResult, PrefetchSampler, copy_of
from .hooks import BatchRecord, BatchRecords, TrainerHooks

StepResults = dict[tuple[int, int], LoadResult]  # by round and rank


class Source(Protocol):
    """The members of `PlannedBatches` that a pass works with."""

    sampler: BatchSampler
    upcoming: PrefetchSampler
    loaded: Iterable[Entry]
    fetcher: Any
    counts: Floats | None
    hooks: TrainerHooks
    meter: PlanMeter
    length_check: LengthCheck
    skips: Skips

    def waits_for_others(self) -> bool: ...


class EpochIterator:
    """Pairs the loaded batches with the plan's, and moves the sampler and the meter past each.

    Args:
        source: The loader's parts.
        plan: All ranks' batches, with those before a resume.
        whole_epoch: The same plan, unless part of the epoch ran on other hardware.
        start: The round to start at.
    """

    def __init__(self, source: Source, plan: Plan, whole_epoch: Plan, start: int) -> None:
        self._source = source
        self._plan = plan
        self._rank = source.sampler.rank
        self._rounds = range(start, len(plan) // plan.world_size)
        self._own_rounds = self._rounds[source.upcoming.rounds]
        steps = math.ceil(len(whole_epoch) / (plan.world_size * plan.accumulate))
        self._mean_step_count = self._count(whole_epoch.indices) / (steps * plan.world_size)
        self._entries: Iterator[Entry] = iter(source.loaded)
        self._own_batches = iter(source.sampler.upcoming())
        self._next_batch = next(self._own_batches, [])
        self._positions = iter(source.sampler)
        self._waits = source.waits_for_others()
        # Other ranks, or a trainer that counts, need a batch even where all its items are bad.
        self._repeats = self._waits or source.hooks.counts_batches()
        self._spare: Any = None  # a copy of a sound batch, to repeat in place of a bad batch

    def __iter__(self) -> BatchRecords:
        """Each batch's record, or the fault of a batch that failed."""
        take_step = self._step_with_skips if self._source.skips.limit else self._plain_step
        for rounds in self._steps():
            yield from take_step(rounds)
        # The framework's loader and the sampler learn that the pass is over by being exhausted.
        if next(self._entries, None) or next(self._positions, None):
            raise RuntimeError("the sampler was moved during the pass: give each loader its own")

    def _steps(self) -> Iterator[range]:
        """The rounds of each step. A resume, or the trainer's count, may make the first short."""
        accumulate = self._plan.accumulate
        start, stop = self._rounds.start, self._rounds.stop
        counted_before = self._source.hooks.counted_before(stop, len(self._source.sampler))
        while start < stop:
            end = start + accumulate - (start + counted_before) % accumulate
            yield range(start, min(end, stop))
            start = end

    def _plain_step(self, rounds: range) -> BatchRecords:
        """Without ``skip_bad``, each batch goes out as it comes."""
        for round_ in rounds:
            if round_ not in self._own_rounds:
                self._advance()
                continue
            batch, result = next(self._entries)
            if result.failure:
                yield from self._fail(round_, result.failure)
                continue
            # Measuring may stop the run, and a state saved then must have the batch ahead.
            indices = self._next_batch
            self._measure(round_, self._rank, indices, result)
            self._advance()
            yield self._record(batch, round_, indices, ends_step=round_ == rounds[-1])

    def _step_with_skips(self, rounds: range) -> BatchRecords:
        """Load the whole step first: its last batch may be bad, and ranks talk once a step."""
        loaded = {round_: next(self._entries) for round_ in rounds if round_ in self._own_rounds}
        results = self._exchange({round_: result for round_, (_, result) in loaded.items()})
        self._source.skips.check_room(self._faults(results))
        sound = [round_ for round_, (_, result) in loaded.items() if result.has_batch]
        if self._repeats and sound:
            self._spare = copy_of(loaded[sound[0]][0])
        last = rounds[-1] if self._repeats or not sound else sound[-1]
        with_repeats = {round_ for (round_, _), result in results.items() if result.is_empty}

        for round_ in rounds:
            if round_ not in self._own_rounds:
                self._advance()
                continue
            batch, result = loaded.pop(round_)
            if result.failure:
                yield from self._fail(round_, result.failure)
                continue
            indices = self._settle_round(round_, results)
            self._advance()
            if not (indices or self._repeats):
                continue
            batch = batch if indices else self._batch_to_repeat()
            record = self._record(batch, round_, indices, ends_step=round_ == last)
            record.any_rank_repeats = round_ in with_repeats
            yield record

    def _exchange(self, own: dict[int, LoadResult]) -> StepResults:
        """The results of a step's batches, on every rank that can be reached."""
        everyone = self._source.hooks.exchange((self._rank, own)) if self._waits else None
        results: StepResults = {}
        for rank, by_round in everyone or ():
            for round_, result in by_round.items():
                if results.setdefault((round_, rank), result).bad.keys() != result.bad.keys():
                    raise RuntimeError(
                        "processes that split one model could not load the same items of "
                        f"{self._planned(round_, rank)}, so their batches differ: resume from a "
                        "checkpoint"
                    )
        return results | {(round_, self._rank): result for round_, result in own.items()}

    def _faults(self, results: StepResults) -> dict[int, Fault]:
        """The faults of a step's bad items, by the items' indices."""
        return {
            self._planned(round_, rank)[place]: fault
            for (round_, rank), result in sorted(results.items())
            for place, fault in sorted(result.bad.items())
        }

    def _settle_round(self, round_: int, results: StepResults) -> list[int]:
        """Note every rank's bad items and measure its batch. Give this rank's sound items."""
        sound = {}
        for rank in range(self._plan.world_size):
            result = results.get((round_, rank))
            if result is None:
                continue
            sound[rank] = self._next_batch if rank == self._rank else self._planned(round_, rank)
            if result.bad:
                sound[rank] = self._skip(round_, rank, result.bad)
            if result.has_batch:
                self._measure(round_, rank, sound[rank], result)
        return sound[self._rank]

    def _skip(self, round_: int, rank: int, bad: dict[int, Fault]) -> list[int]:
        """Note a batch's bad items, and give its sound items."""
        skips = self._source.skips
        meter = self._source.meter
        planned = self._planned(round_, rank)
        for place, fault in sorted(bad.items()):
            skips.add(planned[place], fault, own=rank == self._rank)
        meter.lose(self._number(round_, rank), [planned[place] for place in bad])
        meter.skipped = len(skips.errors)
        return [index for place, index in enumerate(planned) if place not in bad]

    def _measure(self, round_: int, rank: int, indices: list[int], result: LoadResult) -> None:
        own = rank == self._rank
        if own and result.shapes:
            self._source.length_check.see(indices, result.shapes)
        self._source.meter.see(self._number(round_, rank), indices, result.shapes, own)

    def _fail(self, round_: int, failure: Fault) -> BatchRecords:
        # A state saved on the error still has the batch ahead. Only a loop that goes on loses it.
        yield failure
        self._source.meter.lose(self._number(round_, self._rank), self._advance())

    def _batch_to_repeat(self) -> Any:
        """A sound batch. If the pass has had none yet, one is loaded in this process."""
        if self._spare is not None:
            return copy_of(self._spare)
        for indices in self._plan:
            batch, result = self._source.fetcher[self._source.upcoming.keys(indices)]
            if result.has_batch:
                return batch
        raise RuntimeError("no item of this epoch can be loaded: loader.skipped has some errors")

    def _advance(self) -> list[int]:
        """Move the sampler and the meter past one round, and give this rank's planned items."""
        self._source.meter.rounds += 1
        self._next_batch = next(self._own_batches, [])
        return next(self._positions)

    def _record(self, batch: Any, round_: int, indices: list[int], ends_step: bool) -> BatchRecord:
        share = self._count(indices) / self._mean_step_count if self._mean_step_count else 0.0
        ends_epoch = round_ == self._own_rounds[-1]
        return BatchRecord(batch, len(indices), share, ends_step, ends_epoch, list(indices))

    def _count(self, indices: Indices | list[int]) -> float:
        """The number of terms in these items' mean loss: the items, or their tokens or frames."""
        counts = self._source.counts
        return len(indices) if counts is None else float(counts[indices].sum())

    def _planned(self, round_: int, rank: int) -> list[int]:
        return self._plan[self._number(round_, rank)]

    def _number(self, round_: int, rank: int) -> int:
        return round_ * self._plan.world_size + rank
